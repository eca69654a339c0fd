"""Picks the layers to profile: the user's, or a few spread over the depth."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Final

import numpy as np
from torch import nn

from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.model.tracing import base_name
from lightning_neurogram.errors import NeurogramError, shortlist, unknown
from lightning_neurogram.results.profiles import INPUT

AUTO: Final = "auto"
INPUT_IF_ANY = "input?"  # The input if it can be profiled, and no error if it cannot, as with token ids.
_MOST_LAYERS = 8

LayerSpec = str | type[nn.Module] | Sequence[str | type[nn.Module]] | None


def patterns_in(spec: LayerSpec) -> list[str | type[nn.Module]]:
    patterns = [AUTO] if spec is None else list(spec) if isinstance(spec, list | tuple) else [spec]
    if not patterns:
        raise NeurogramError("layers is empty. Name at least one, or leave it out to have them picked.")
    return patterns  # type: ignore[return-value]


def select(
    layers: Sequence[Layer], unusable: Mapping[str, str], spec: LayerSpec, strict: bool = True
) -> tuple[list[Layer], dict[str, str]]:
    """Finds the layers that `spec` names.

    Args:
        layers: The layers that can be profiled.
        unusable: For each other module or site, why it cannot.
        spec: Names, globs, module types or type names.
        strict: Raise for a pattern that matches no usable layer.

    Returns:
        The chosen layers, in the order in which they run; and the reason for each named one that was left out.
    """
    chosen: set[str] = set()
    left_out: dict[str, str] = {}
    for pattern in patterns_in(spec):
        if pattern == INPUT_IF_ANY:
            chosen |= {layer.name for layer in layers if layer.name == INPUT}
            continue
        reasons = {name: why for name, why in unusable.items() if fnmatchcase(name, str(pattern))}
        left_out |= reasons
        try:
            chosen |= {layer.name for layer in _matching(layers, pattern)}
        except NeurogramError:
            if pattern == AUTO:
                why = shortlist((f"{name}: {reason}" for name, reason in unusable.items()), 3)
                hint = "If the model is TorchScript, which hides its layers, use the eager one."
                raise NeurogramError(f"Found no layer to profile ({why}). {hint}") from None
            if strict and reasons:
                name = next(iter(reasons))
                raise NeurogramError(f"The layer {name!r} cannot be profiled: {reasons[name]}.") from None
            if strict:
                raise
            left_out |= reasons or {str(pattern): "the model no longer has it"}
    if not chosen:
        raise NeurogramError("None of the layers that were asked for runs any more.")
    return [layer for layer in layers if layer.name in chosen], left_out


def _matching(layers: Sequence[Layer], pattern: object) -> list[Layer]:
    """Tries the pattern as a name, then as a glob, then as a type's name, and last as "auto"."""
    if isinstance(pattern, type):
        found = [layer for layer in layers if layer.kind and issubclass(layer.kind, pattern)]
        if not found:
            types = {layer.kind.__name__ for layer in layers if layer.kind}
            raise unknown("module type", pattern.__name__, sorted(types))
        return found
    if not isinstance(pattern, str | int):  # YAML reads a Sequential's layer 3 as a number.
        raise NeurogramError(f"A layer is given by its name, a glob or a module type, not by {pattern!r}.")
    text = str(pattern)
    found = (
        [layer for layer in layers if text in (layer.name, base_name(layer.name))]
        or [layer for layer in layers if fnmatchcase(layer.name, text) and layer.name != INPUT]
        or [layer for layer in layers if text in _type_names(layer.kind)]
        or (_spread(layers) if text == AUTO else [])
    )
    if not found:
        raise unknown("layer", text, [layer.name for layer in layers])
    return found


def _type_names(kind: type | None) -> set[str]:
    classes = kind.__mro__ if kind else ()
    prefixes = ("", "nn.", "torch.nn.")
    return {f"{prefix}{cls.__name__}" for cls in classes for prefix in (*prefixes, f"{cls.__module__}.")}


def _spread(layers: Sequence[Layer]) -> list[Layer]:
    """The default choice: a few `natural` layers, evenly spaced over the depth and including the last."""
    candidates = [layer for layer in layers if layer.natural]
    if not candidates:  # No nonlinearity that we know of: the modules with weights are the next best.
        weighted = [layer for layer in layers if layer.has_weights]
        candidates = weighted[:-1] or weighted
    if not candidates:
        return []
    picks = np.linspace(len(candidates) - 1, 0, min(len(candidates), _MOST_LAYERS)).round().astype(int)
    return [candidates[pick] for pick in picks]
