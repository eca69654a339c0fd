"""Sets a model up for snapshots, and takes them."""
