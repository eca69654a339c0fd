"""EEG-like maps of what goes on inside a network while it trains.

Names are imported on first use: TensorBoard and the command line should not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_neurogram.callbacks.neurogram import Neurogram as Neurogram
    from lightning_neurogram.capture.groupings import Metadata as Metadata
    from lightning_neurogram.capture.groupings import Only as Only
    from lightning_neurogram.capture.groupings import Random as Random
    from lightning_neurogram.capture.profiler import compute_profiles as compute_profiles
    from lightning_neurogram.capture.tasks import Classification as Classification
    from lightning_neurogram.errors import NeurogramError as NeurogramError
    from lightning_neurogram.errors import NeurogramWarning as NeurogramWarning
    from lightning_neurogram.layouts.methods import compute_layout as compute_layout
    from lightning_neurogram.options import Options as Options
    from lightning_neurogram.options import Views as Views
    from lightning_neurogram.profiles.results import LayerProfile as LayerProfile
    from lightning_neurogram.profiles.results import Profiles as Profiles
    from lightning_neurogram.profiles.run import Run as Run
    from lightning_neurogram.profiles.run import load_run as load_run

_NAMES = {
    "callbacks.neurogram": ["Neurogram"],
    "capture.groupings": ["Metadata", "Only", "Random"],
    "capture.profiler": ["compute_profiles"],
    "capture.tasks": ["Classification"],
    "errors": ["NeurogramError", "NeurogramWarning"],
    "layouts.methods": ["compute_layout"],
    "options": ["Options", "Views"],
    "profiles.results": ["LayerProfile", "Profiles"],
    "profiles.run": ["Run", "load_run"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
