"""Removes hidden units from a model, and measures what that costs.

A layer's *producers* are the modules that compute its units, and its *readers* are those that take them as input.

1. What can be removed: `graph.py` records a pass, `structure.py` finds the units that must go together, and `proof.py`
   tries each removal.
2. Which units to keep: `statistics.py` measures them, `criteria.py` and `unit_scores.py` rank them, and `allocation.py`
   divides the removal among the layers.
3. The smaller model: `resizing.py` cuts the tensors; `refitting.py` and `distillation.py` make up for the loss.

`Pruner` runs those steps on one sample, and `Trials` scores the results on another. The public functions are in
`prune.py`, `advice.py`, `comparison.py` and `loading.py`.
"""
