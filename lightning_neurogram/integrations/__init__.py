"""The code that depends on the details of other libraries.

`callback.py` and `plain_loop.py` are the two ways to start a run: `Neurogram` and `Monitor`. `host.py`, `trainer.py`
and `loggers.py` connect the callback to a Trainer. `lightning_module.py` runs a LightningModule's steps without one.
The `*_internals.py` files wrap the private names of torch and TensorBoard, which a new version may change.
"""
