"""Gives each unit a point in the unit square, so that units with like profiles are near each other."""
