"""Observes a model on held-out batches, and sums its layers' activations by group.

`observer.py` takes the activations, logits and labels from one batch. `plan.py` says what is to be summed, `sums.py`
and `map_sums.py` hold the sums, and `averaging.py` turns them into profiles. `data/` reads and samples the data,
`model/` traces and copies the model, and `groups/` sorts the examples into groups.
"""
