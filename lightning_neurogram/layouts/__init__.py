"""Layouts: each unit gets a point in the unit square, near the units that have similar profiles.

`methods.py` chooses a method by its name. The default is in `disc.py`, which uses `sites.py` and `assignment.py`; those
of Krug's thesis are in `embeddings.py` and `swarm.py`. `interpolation.py` turns a layout and values into a picture.
"""
