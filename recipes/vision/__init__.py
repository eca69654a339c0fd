"""Data and models of the image recipes."""
