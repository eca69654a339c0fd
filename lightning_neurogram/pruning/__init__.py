"""Ranks units, shrinks a model, and measures what that costs."""
