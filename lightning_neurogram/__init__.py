"""EEG-like maps of what goes on inside a network while it trains.

The public names are in `__init__.pyi`. Each is imported on first use: TensorBoard and the command line should not wait
for torch.
"""

from importlib.metadata import version

import lazy_loader

__version__ = version("lightning-neurogram")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
