"""One prediction per frame."""
