"""Reads the user's data, and draws the sample that snapshots replay.

`batches.py`, `labels.py` and `datasets.py` interpret what the user gives. `source.py` reads it, `sampling.py` draws the
sample, `choice.py` and `sample.py` hold it, and `sizes.py` defines its subsamples. `training_batches.py` keeps some
training data, and `previews.py` makes pictures of inputs.
"""
