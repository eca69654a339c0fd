"""Models that predict a class, or several, for each example."""
