"""Picks the layers to profile: the user's, or a few spread over the depth."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
from torch import nn

from lightning_neurogram.capture.model.discovery import Layer
from lightning_neurogram.errors import NeurogramError, unknown
from lightning_neurogram.results.profiles import INPUT

AUTO = "auto"
_MOST_LAYERS = 8

LayerSpec = str | type[nn.Module] | Sequence[str | type[nn.Module]] | None


def select(layers: Sequence[Layer], spec: LayerSpec) -> list[Layer]:
    """The layers that `spec` names, by name, glob, module type or type name, in the order in which they run."""
    patterns = [AUTO] if spec is None else spec if isinstance(spec, list | tuple) else [spec]
    if not patterns:
        raise NeurogramError("layers is empty. Name at least one, or leave it out to have them picked.")
    chosen = {layer.name for pattern in patterns for layer in _matching(layers, pattern)}
    return [layer for layer in layers if layer.name in chosen]


def _matching(layers: Sequence[Layer], pattern: object) -> list[Layer]:
    if isinstance(pattern, type):
        found = [layer for layer in layers if isinstance(layer.module, pattern)]
        if not found:
            types = {type(layer.module).__name__ for layer in layers if layer.module is not None}
            raise unknown("module type", pattern.__name__, sorted(types))
        return found
    if not isinstance(pattern, str | int):  # YAML reads a Sequential's layer 3 as a number.
        raise NeurogramError(f"A layer is given by its name, a glob or a module type, not by {pattern!r}.")
    text = str(pattern)
    found = (
        [layer for layer in layers if text in (layer.name, layer.name.partition("#")[0])]
        or [layer for layer in layers if fnmatchcase(layer.name, text) and layer.name != INPUT]
        or [layer for layer in layers if text in _type_names(layer.module)]
        or (_spread(layers) if text == AUTO else [])
    )
    if not found:
        raise unknown("layer", text, [layer.name for layer in layers])
    return found


def _type_names(module: nn.Module | None) -> set[str]:
    classes = type(module).__mro__ if module is not None else ()
    prefixes = ("", "nn.", "torch.nn.")
    return {f"{prefix}{cls.__name__}" for cls in classes for prefix in (*prefixes, f"{cls.__module__}.")}


def _spread(layers: Sequence[Layer]) -> list[Layer]:
    candidates = [layer for layer in layers if layer.natural]
    if not candidates:  # No nonlinearity that we know of: the modules with weights are the next best.
        weighted = [layer for layer in layers if layer.module and list(layer.module.parameters(recurse=False))]
        candidates = weighted[:-1] or weighted
    if not candidates:
        raise NeurogramError("Found no layer to profile. TorchScript hides its layers: use the eager model.")
    picks = np.linspace(len(candidates) - 1, 0, min(len(candidates), _MOST_LAYERS)).round().astype(int)
    return [candidates[pick] for pick in picks]
