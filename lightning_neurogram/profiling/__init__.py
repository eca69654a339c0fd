"""Computes profiles from a model and held-out data.

`set_up.py` works out once what to profile. A snapshot then comes from `watch.py`, which hooks into the user's own
validation, or from `replay.py`, which runs a sample on a copy of the model. Both feed an `Accumulator`.
"""
