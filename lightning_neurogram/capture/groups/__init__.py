"""Ways to sort examples into groups."""
