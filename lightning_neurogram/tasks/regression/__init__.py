"""Models whose targets are numbers."""
