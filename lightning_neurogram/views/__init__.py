"""Decides what is shown of a snapshot or a run, and sends it to TensorBoard or to files.

A view is a function that yields `Record`s: pictures, tables and numbers, each with a path and a step (`records.py`).
`live.py` lists the views of each snapshot, and `publish.py` those that are drawn when a run ends. `outputs.py` writes
them. Most other files hold one view each, and use `drawing` to lay it out.
"""
