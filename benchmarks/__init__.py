"""Timings and quality figures. Each timing is a ratio to a baseline from the same run."""
