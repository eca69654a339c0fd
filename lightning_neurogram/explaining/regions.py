"""What a set of units responds to: the examples that drive it most, where in them, and an input made to drive it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.geometry import strides_and_fields
from lightning_neurogram.capture.groups.groupings import Random
from lightning_neurogram.capture.model.isolation import seed_host_generators
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.capture.model.selection import INPUT_IF_ANY
from lightning_neurogram.capture.model.tracing import ModuleTree, Site, StepFinished, Tracer
from lightning_neurogram.capture.padding import valid_positions
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError, check_count
from lightning_neurogram.explaining.tokens import explain_by_tokens
from lightning_neurogram.options import Options
from lightning_neurogram.profiling.compute import set_up_alone
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.results.explanation import Explanation
from lightning_neurogram.results.profiles import INPUT
from lightning_neurogram.tasks.protocol import Task

_STEP, _SMOOTHNESS, _DECAY = 0.05, 2.0, 0.5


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
    request = Request([INPUT_IF_ANY, layer], Random(1), None, align=False, options=options or Options())
    with set_up_alone(model, data, task, request) as ready:
        _check_region(ready, layer, np.asarray(units))
        if ready.layers[0].name != INPUT:
            return explain_by_tokens(ready, layer, np.asarray(units), count)
        region = _Region(ready, layer, np.asarray(units))
        drives, indices, inputs, saliency = map(np.array, zip(*region.strongest(count), strict=True))
        seed_host_generators(request.options.seed)
        optimised = region.optimised(steps)
    return Explanation(layer, np.asarray(units), indices, drives, inputs, saliency, *optimised, region.spectrogram)


def _check_region(ready: SetUp, name: str, units: np.ndarray) -> None:
    hidden = {plan.name: plan.units for plan in ready.layers if plan.name != INPUT}
    if name not in hidden:
        raise NeurogramError(f"Name exactly one hidden layer; {name!r} stands for {list(hidden)}.")
    if units.ndim != 1 or units.dtype.kind not in "iu" or not len(units) or set(units) - {*range(hidden[name])}:
        raise NeurogramError(f"units must be a list of numbers from 0 to {hidden[name] - 1}, not {units.tolist()}.")


class _Drive(Tracer):
    """One pass, as far as the layer, from an input that has a gradient and may be another than the batch's own."""

    def __init__(self, model: nn.Module, layer: Layer, substitute: Tensor | None) -> None:
        super().__init__(ModuleTree(model), needs_gradients=True)
        self._layer, self._substitute = layer, substitute

    def visit(self, site: Site, tensor: Tensor) -> Tensor:
        if site.name == INPUT:
            self.leaf = (tensor if self._substitute is None else self._substitute).detach().requires_grad_()
            return self.leaf.clone()
        if site.name == self._layer.name:
            self.activations = site.dense(tensor)
            raise StepFinished
        return tensor


class _Region:
    def __init__(self, ready: SetUp, name: str, units: np.ndarray) -> None:
        layers = {plan.name: plan for plan in ready.layers}
        self.ready, self.source, self.layer = ready, layers[INPUT].layer, layers[name].layer
        self.units, self.spectrogram = units.tolist(), layers[INPUT].spectrogram
        self._substitute: Tensor | None = None
        self._ranges: list[Any] = []
        self._tracks = getattr(ready.task, "tracks", None)
        if self._tracks:
            self._width = strides_and_fields(self._tracks, self._tracks[INPUT])[name][1] or self._tracks[INPUT].width

    def strongest(self, count: int) -> list[tuple]:
        """Each one's drive, dataset index, input and saliency."""
        found: list[tuple] = []

        def search(batch: Batch) -> None:
            drives, moments, gradient = self._run(batch)
            self._ranges.append(self._arranged(self._input.detach()).float().transpose(0, 1).flatten(1).aminmax(dim=1))
            counts = self.ready.sample.choice.locate(batch.indices) >= 0
            for row in [row for row in drives.argsort(descending=True).tolist() if counts[row]][:count]:
                shown = (self._shown(tensor, row, moments) for tensor in (self._input, gradient.abs()))
                found.append((float(drives[row]), int(batch.indices[row]), *shown))
            found[:] = sorted(found, key=lambda one: -one[0])[:count]

        self.ready.sample.map(search)
        shape = np.max([one[2].shape for one in found], 0)
        pad = lambda array: np.pad(array, [(0, full - own) for full, own in zip(shape, array.shape, strict=True)])  # noqa: E731
        return [(drive, index, pad(pixels), pad(saliency)) for drive, index, pixels, saliency in found]

    def optimised(self, steps: int) -> tuple[np.ndarray, float]:
        """Gradient ascent from a plain input, kept smooth and within the range of the real ones."""
        source, trial = self.ready.sample.source, self.ready.task.trial
        batch = trial.batch if source is None else source.trial_batch(1)
        self._run(batch)
        low, high = (
            pick(torch.stack([pair[end] for pair in self._ranges]), 0)
            for end, pick in enumerate((torch.amin, torch.amax))
        )
        self._substitute = self._input.detach().clone()
        view = self._arranged(self._substitute)
        low, high = (end.view(-1, *[1] * (view.ndim - 2)).to(view) for end in (low, high))
        plain = view.mean((0, *range(2, view.ndim)), keepdim=True) if view.ndim > 2 else view.clone()
        view.copy_(plain + 0.1 * (high - low) * torch.randn_like(view))
        for step in range(steps):
            ascent = self._arranged(self._run(batch, middle=True)[2])
            ascent = (
                ascent if ascent[0].any() else torch.randn_like(ascent)
            )  # Where all ReLUs are off, try any direction.
            ascent = ascent / ascent.square().mean().sqrt().clamp(min=1e-30) * (high - low)
            view += (1 - step / steps) * _STEP * (3 * ascent + _SMOOTHNESS * _curvature(view) + _DECAY * (plain - view))
            view.clamp_(low, high)
        drives, moments, _ = self._run(batch, middle=True)
        return self._shown(self._input, 0, moments), float(drives[0])

    def _run(self, batch: Batch, middle: bool = False) -> tuple[Tensor, Tensor | None, Tensor]:
        """Each example's drive; for frames, the layer's step at which that is taken; and the input's gradient."""
        read_lengths, moments, self._examples = self.ready.task.readout.lengths, None, len(batch.indices)

        def trace(private: PrivateModel) -> tuple[_Drive, Any]:
            content, tracer = private.prepare(batch), _Drive(private.model, self.layer, self._substitute)
            lengths = read_lengths and read_lengths(content)
            tracer.trace(partial(private.call, content))
            return tracer, lengths

        tracer, lengths = self.ready.runner.privately(trace)
        self._input = tracer.leaf
        with torch.enable_grad():
            drive = self._arranged(tracer.activations, self.layer)[:, self.units].float().mean(1)
            valid = valid_positions(lengths, drive[:, None], tracer.input)
            valid = torch.ones_like(drive, dtype=torch.bool) if valid is None else valid
            if self._tracks is None:
                drives = (drive * valid).reshape(len(drive), -1).sum(1) / valid.reshape(len(drive), -1).sum(1)
            else:
                axis = 1 + self._tracks[self.layer.name].axis
                drive, valid = (
                    tensor.movedim(axis, 1).reshape(len(drive), drive.shape[axis], -1) for tensor in (drive, valid)
                )
                over_time = drive.mean(2).masked_fill(~valid.all(2), -torch.inf)
                moments = valid.all(2).sum(1) // 2 if middle else over_time.argmax(1)
                drives = over_time.gather(1, moments[:, None])[:, 0]
        gradient = None
        if drives.requires_grad:
            gradient = torch.autograd.grad(drives, self._input, torch.ones_like(drives), allow_unused=True)[0]
        if gradient is None:
            raise NeurogramError(f"No gradient leads from {self.layer.name!r} back to the model's input.")
        return drives.detach(), moments, gradient

    def _arranged(self, tensor: Tensor, layer: Layer | None = None) -> Tensor:
        """As the layer, or else as the input."""
        if (arranged := (layer or self.source).arrange(tensor, self._examples)) is None:
            raise NeurogramError(f"Not every example reaches {(layer or self.source).name!r}.")
        return arranged

    def _shown(self, tensor: Tensor, row: int, moments: Tensor | None) -> np.ndarray:
        """[channels, *positions]; for frames, the receptive field of that step of the layer."""
        example = self._arranged(tensor.detach())[row].float()
        if self._tracks is not None and moments is not None:
            own, of_input = self._tracks[self.layer.name], self._tracks[INPUT]
            frame = (int(moments[row]) - own.start - (own.width - 1) / 2) / own.rate
            start = round(frame * of_input.rate + of_input.start + (of_input.width - self._width) / 2) + self._width
            example = F.pad(example.movedim(1 + of_input.axis, -1), (self._width, 2 * self._width))[
                ..., start : start + self._width
            ]
        return example.cpu().numpy()


def _curvature(inputs: Tensor) -> Tensor:
    """How far each value lies below its neighbours along the positions."""
    return sum(
        (inputs.roll(1, axis) + inputs.roll(-1, axis) - 2 * inputs for axis in range(2, inputs.ndim)), 0 * inputs
    )
