"""What is shown of a snapshot or a run, and where it goes."""
