"""From a model and held-out data to profiles: by watching a validation, or by replaying a sample."""
