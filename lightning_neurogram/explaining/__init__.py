"""Looks at single examples: those that drive some units most, those that findings name, and single utterances."""
