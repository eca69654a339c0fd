"""Finds what is wrong with a run, from the per-example tables of its snapshots.

A *check* is a function that takes a `Case` (`case.py`) and yields `Finding`s. Each module that is named after a fault
holds the checks for it. `findings.py` lists the checks and ranks their findings, and `diagnostician.py` keeps what is
needed from one snapshot to the next.

The checks share `chance.py`, `differences.py`, `read_out.py`, `sampling_error.py` and `wording.py`. Their thresholds
were tuned on the faults that `benchmarks/planted/` injects, so run that benchmark after changing one.
"""
