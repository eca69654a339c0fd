"""The result types, and a run on disk."""
