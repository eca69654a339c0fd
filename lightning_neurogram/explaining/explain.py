"""`explain`: what a set of units responds to. `gradients.py` and `tokens.py` do the work for each kind of input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from lightning_neurogram.capture.groups.groupings import Random
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError, check_count
from lightning_neurogram.explaining.gradients import explain_by_gradients
from lightning_neurogram.explaining.tokens import explain_by_tokens
from lightning_neurogram.options import Options
from lightning_neurogram.profiling.compute import set_up_alone
from lightning_neurogram.profiling.layers import usable_layers
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.results.explanation import Explanation
from lightning_neurogram.results.profiles import INPUT
from lightning_neurogram.tasks.protocol import Task


def explain(
    model: nn.Module,
    data: Any,
    layer: str,
    units: Sequence[int] | np.ndarray,
    *,
    count: int = 6,
    steps: int = 100,
    task: Task | None = None,
    options: Options | None = None,
) -> Explanation:
    """Shows what some units of a layer respond to, such as those of one region of a map.

    An example's drive is the mean activation of these units. This finds the examples with the highest drive, takes its
    gradient with respect to their inputs, and optimises an input for it by gradient ascent. For a model that reads
    tokens, it finds the passages around the tokens with the highest drive, and optimises nothing.

    Args:
        model: Any module. It is left as it was.
        data: The held-out DataLoader, Dataset or DataModule.
        layer: The name of one hidden layer, as in `Profiles`.
        units: Indices into the layer's units, for instance from `largest_region`.
        count: How many examples to return.
        steps: How many steps of gradient ascent to take.
        task: As for `compute_profiles`. With `Frames`, an example is the receptive field of the frame of an utterance
            that has the highest drive.
        options: Its `max_examples` is how many examples are searched, and its `seed` picks them.

    Returns:
        An `Explanation` with the examples, highest drive first. Its `plot()` draws them.

    Raises:
        NeurogramError: If `layer` is not exactly one hidden layer, it lacks one of the `units`, or no gradient leads
            from it to the input.

    Example:
        The five units that respond most to the digit 0 are driven by images of it.

        >>> from lightning_neurogram import compute_profiles, demo, explain
        >>> model, held_out = demo.trained()
        >>> units = compute_profiles(model, held_out)["dense.relu"].values[0].argsort()[-5:]
        >>> explanation = explain(model, held_out, "dense.relu", units, count=3, steps=20)
        >>> [int(held_out[index][1]) for index in explanation.indices]
        [0, 0, 0]
        >>> explanation.saliency.shape, explanation.optimised.shape
        ((3, 1, 8, 8), (1, 8, 8))
    """
    check_count("count", count)
    check_count("steps", steps, least=0)
    # One random group draws a sample that needs no labels.
    request = Request([layer], Random(1), None, align=False, options=options or Options())
    with set_up_alone(model, data, task, request) as ready:
        units = np.asarray(units)
        hidden = _checked_layer(ready, layer, units)
        input_layer = next((one for one in usable_layers(ready.task)[0] if one.name == INPUT), None)
        if input_layer is None:  # An input of tokens is no layer.
            return explain_by_tokens(ready, hidden, units, count)
        return explain_by_gradients(ready, input_layer, hidden, units, count, steps)


def _checked_layer(ready: SetUp, name: str, units: np.ndarray) -> Layer:
    hidden = {plan.name: plan.layer for plan in ready.layers if plan.name != INPUT}
    if name not in hidden:
        raise NeurogramError(f"Name exactly one hidden layer; {name!r} stands for {list(hidden)}.")
    count = hidden[name].units
    if units.ndim != 1 or units.dtype.kind not in "iu" or not len(units) or set(units) - {*range(count)}:
        raise NeurogramError(f"units must be a list of numbers from 0 to {count - 1}, not {units.tolist()}.")
    return hidden[name]
