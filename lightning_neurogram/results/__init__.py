"""The types that users receive."""
