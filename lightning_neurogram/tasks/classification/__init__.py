"""One prediction per example."""
