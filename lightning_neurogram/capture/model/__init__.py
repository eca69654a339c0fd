"""Traces the user's model, finds its layers, and runs it without changing it.

`tracing.py` names the sites of a forward pass. `discovery.py` runs a trial pass to find the layers, with the help of
`provenance.py`, `scoring_calls.py` and `row_order.py`; `selection.py` picks among them. `runner.py` runs the model on
copies made by `copying.py`. `recording.py` records a plain loop for replay, and `weights.py` tracks weight changes.
"""
