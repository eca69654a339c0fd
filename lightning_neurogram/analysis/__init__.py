"""Computations on profiles and stored runs: similarity between groups, calibration, regions and change over time.

`evidence.py` has the per-example tables from which `diagnosis/` draws its findings.
"""
