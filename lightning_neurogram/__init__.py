"""EEG-like maps of what goes on inside a network while it trains.

Names are imported on first use: TensorBoard and the command line should not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_neurogram.analysis.history import settled_steps as settled_steps
    from lightning_neurogram.analysis.regions import largest_region as largest_region
    from lightning_neurogram.analysis.shared_space import shared_space as shared_space
    from lightning_neurogram.analysis.similarity import group_clusters as group_clusters
    from lightning_neurogram.analysis.similarity import group_distances as group_distances
    from lightning_neurogram.analysis.similarity import silhouettes as silhouettes
    from lightning_neurogram.callbacks.neurogram import Neurogram as Neurogram
    from lightning_neurogram.capture.alignment_evaluation import evaluate_alignment as evaluate_alignment
    from lightning_neurogram.capture.explaining import explain as explain
    from lightning_neurogram.capture.frames_task import Frames as Frames
    from lightning_neurogram.capture.grouping_specs import Only as Only
    from lightning_neurogram.capture.groupings import Metadata as Metadata
    from lightning_neurogram.capture.groupings import Random as Random
    from lightning_neurogram.capture.groupings import Weighted as Weighted
    from lightning_neurogram.capture.profiler import compute_profiles as compute_profiles
    from lightning_neurogram.capture.subgroups import Subgroups as Subgroups
    from lightning_neurogram.capture.tasks import Classification as Classification
    from lightning_neurogram.capture.utterance import utterance_activity as utterance_activity
    from lightning_neurogram.errors import NeurogramError as NeurogramError
    from lightning_neurogram.errors import NeurogramWarning as NeurogramWarning
    from lightning_neurogram.layouts.matching import match_layout as match_layout
    from lightning_neurogram.layouts.methods import compute_layout as compute_layout
    from lightning_neurogram.layouts.quality import map_quality as map_quality
    from lightning_neurogram.options import Options as Options
    from lightning_neurogram.options import Views as Views
    from lightning_neurogram.profiles.finding import Finding as Finding
    from lightning_neurogram.profiles.results import LayerProfile as LayerProfile
    from lightning_neurogram.profiles.results import Profiles as Profiles
    from lightning_neurogram.profiles.run import Run as Run
    from lightning_neurogram.profiles.run import load_run as load_run
    from lightning_neurogram.pruning.comparison import compare_pruning as compare_pruning
    from lightning_neurogram.pruning.prune import load_pruned as load_pruned
    from lightning_neurogram.pruning.prune import prune as prune
    from lightning_neurogram.views.notebook import plot_side_by_side as plot_side_by_side

_NAMES = {
    "analysis.history": ["settled_steps"],
    "analysis.similarity": ["group_clusters", "group_distances", "silhouettes"],
    "callbacks.neurogram": ["Neurogram"],
    "capture.alignment_evaluation": ["evaluate_alignment"],
    "capture.frames_task": ["Frames"],
    "capture.grouping_specs": ["Only"],
    "capture.subgroups": ["Subgroups"],
    "capture.groupings": ["Metadata", "Random", "Weighted"],
    "capture.profiler": ["compute_profiles"],
    "capture.tasks": ["Classification"],
    "errors": ["NeurogramError", "NeurogramWarning"],
    "layouts.matching": ["match_layout"],
    "layouts.methods": ["compute_layout"],
    "layouts.quality": ["map_quality"],
    "options": ["Options", "Views"],
    "profiles.finding": ["Finding"],
    "profiles.results": ["LayerProfile", "Profiles"],
    "profiles.run": ["Run", "load_run"],
    "analysis.shared_space": ["shared_space"],
    "capture.utterance": ["utterance_activity"],
    "pruning.comparison": ["compare_pruning"],
    "pruning.prune": ["load_pruned", "prune"],
    "analysis.regions": ["largest_region"],
    "capture.explaining": ["explain"],
    "views.notebook": ["plot_side_by_side"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
