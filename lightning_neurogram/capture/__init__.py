"""Runs the model on held-out data and sums what its layers do."""
