"""Speech models, which make one prediction per frame."""
