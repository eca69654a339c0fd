"""Everything that happens during one fit, validation or test, whatever drives the training loop.

`RunMonitor` in `run.py` receives the loop's events, and reaches the model and the data through a `Host`. For each
snapshot it asks `Schedule` whether one is due and `Sizing` how large it may be. Then `Snapshots` computes the profiles,
`Examiner` adds the findings, and `Recorder` stores and draws the result.

A snapshot is either watched, which means that hooks read the user's own validation as it runs, or replayed, which
means that a copy of the model is run on a sample of the held-out data.
"""
