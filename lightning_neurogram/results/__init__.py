"""The types that users receive: profiles, findings, the table of examples and pruning results.

They hold NumPy arrays and plain values, so that a stored run can be read without torch.
"""
