"""A run on disk, in the format that docs/stored-format.md describes. Nothing here imports torch.

`store.py` writes a run and `run.py` reads it, both through `folder.py`. `resuming.py` finds the run that a checkpoint
belongs to. `snapshot.py`, `examples.py` and `pruning.py` each encode and decode one kind of file.
"""
