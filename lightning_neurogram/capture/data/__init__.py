"""Reading and sampling held-out data, and what its labels mean."""
