"""What profiles say: similarity, calibration, change over time and findings."""
