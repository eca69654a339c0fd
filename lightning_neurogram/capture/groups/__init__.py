"""Groupings, which sort examples into the groups whose activations are averaged.

`groupings.py`, `specs.py` and `subgroups.py` define them, and `examples.py` what they are given. `groups.py` holds a
run's groupings, `membership.py` adds a batch to the groups' sums, and `member_lists.py` lists each group's examples.
"""
