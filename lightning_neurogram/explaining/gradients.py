"""Explains units of a model whose input has a gradient, such as an image or a spectrogram.

An example's drive is the mean activation of the units over its positions. For a speech model it is that at one step of
the layer, and only that step's receptive field of the input is shown.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.geometry import strides_and_fields
from lightning_neurogram.capture.model.isolation import seed_host_generators
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.capture.model.tracing import ModuleTree, Site, StepFinished, Tracer
from lightning_neurogram.capture.padding import valid_positions
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.results.explanation import Explanation
from lightning_neurogram.results.profiles import INPUT
from lightning_neurogram.tasks.frames.bound import BoundFrames

# Gradient ascent: the first step's size, and the weights of the gradient, of smoothing and of the pull to the mean.
_STEP, _ASCENT, _SMOOTHNESS, _DECAY = 0.05, 3, 2.0, 0.5


def explain_by_gradients(
    ready: SetUp, input_layer: Layer, layer: Layer, units: np.ndarray, count: int, steps: int
) -> Explanation:
    """Finds the `count` examples with the highest drive, and optimises an input for so many `steps`."""
    spectrogram = ready.task.plan(input_layer, align=False, mask=False).spectrogram
    explainer = _Explainer(ready, input_layer, layer, units.tolist())
    examples, input_range = explainer.strongest(count)
    drives, indices, inputs, saliency = map(np.array, zip(*examples, strict=True))
    seed_host_generators(ready.request.options.seed)
    optimised, its_drive = explainer.optimised(steps, *input_range)
    return Explanation(layer.name, units, indices, drives, inputs, saliency, optimised, its_drive, spectrogram)


class _Example(NamedTuple):
    drive: float
    dataset_index: int
    input: np.ndarray
    saliency: np.ndarray


class _Pass(NamedTuple):
    """One batch, run forwards to the layer and backwards to the input.

    Attributes:
        input: Detached, with its axes as the model takes them.
        gradient: That of the drives, in the shape of `input`.
        drives: [examples].
        steps: For a speech model, the layer's step at which each drive was taken.
    """

    input: Tensor
    gradient: Tensor
    drives: Tensor
    steps: Tensor | None


class _UntilTheLayer(Tracer):
    """Makes the input, or a `substitute` for it, require a gradient, and ends the step at the layer."""

    def __init__(self, model: nn.Module, layer: Layer, substitute: Tensor | None) -> None:
        super().__init__(ModuleTree(model), needs_gradients=True)
        self._layer, self._substitute = layer, substitute

    def visit(self, site: Site, tensor: Tensor) -> Tensor:
        if site.name == INPUT:
            self.leaf = (tensor if self._substitute is None else self._substitute).detach().requires_grad_()
            return self.leaf.clone()  # The model may change its input in place, which autograd forbids for a leaf.
        if site.name == self._layer.name:
            self.activations = site.dense(tensor)
            raise StepFinished
        return tensor


class _Explainer:
    def __init__(self, ready: SetUp, input_layer: Layer, layer: Layer, units: list[int]) -> None:
        self._ready, self._input_layer, self._layer, self._units = ready, input_layer, layer, units
        self._tracks = ready.task.tracks if isinstance(ready.task, BoundFrames) else None

    def strongest(self, count: int) -> tuple[list[_Example], tuple[Tensor, Tensor]]:
        """The examples with the highest drive, padded to one shape; and each input channel's minimum and maximum."""
        found: list[_Example] = []

        def search(batch: Batch) -> tuple[Tensor, Tensor]:
            run = self._run(batch)
            saliency = run.gradient.abs()
            is_sampled = self._ready.sample.choice.locate(batch.indices) >= 0
            for row in [row for row in run.drives.argsort(descending=True).tolist() if is_sampled[row]][:count]:
                shown = (self._shown(tensor, run, row) for tensor in (run.input, saliency))
                found.append(_Example(float(run.drives[row]), int(batch.indices[row]), *shown))
            found[:] = sorted(found, key=lambda one: -one.drive)[:count]
            inputs = _arranged(self._input_layer, run.input, len(batch.indices))
            return inputs.float().transpose(0, 1).flatten(1).aminmax(dim=1)

        lows, highs = map(torch.stack, zip(*self._ready.sample.map(search), strict=True))
        shape = np.max([one.input.shape for one in found], 0)
        padded = [one._replace(input=_padded(one.input, shape), saliency=_padded(one.saliency, shape)) for one in found]
        return padded, (lows.amin(0), highs.amax(0))

    def optimised(self, steps: int, low: Tensor, high: Tensor) -> tuple[np.ndarray, float]:
        """An input and its drive, by gradient ascent from a noisy mean. It is kept smooth, and in [low, high]."""
        source = self._ready.sample.source
        batch = self._ready.task.trial.batch if source is None else source.trial_batch(1)
        substitute, examples = self._run(batch).input.clone(), len(batch.indices)
        view = _arranged(self._input_layer, substitute, examples)  # Writing to this changes `substitute`.
        low, high = (end.view(-1, *[1] * (view.ndim - 2)).to(view) for end in (low, high))
        mean = view.mean((0, *range(2, view.ndim)), keepdim=True) if view.ndim > 2 else view.clone()
        view.copy_(mean + 0.1 * (high - low) * torch.randn_like(view))
        for step in range(steps):
            ascent = _arranged(self._input_layer, self._run(batch, substitute).gradient, examples)
            if not ascent[0].any():  # All ReLUs are off, so try a random direction.
                ascent = torch.randn_like(ascent)
            ascent = ascent / ascent.square().mean().sqrt().clamp(min=1e-30) * (high - low)
            change = _ASCENT * ascent + _SMOOTHNESS * _laplacian(view) + _DECAY * (mean - view)
            view += (1 - step / steps) * _STEP * change
            view.clamp_(low, high)
        run = self._run(batch, substitute)
        return self._shown(run.input, run, 0), float(run.drives[0])

    def _run(self, batch: Batch, substitute: Tensor | None = None) -> _Pass:
        """A speech model's drive is taken at its strongest step; or with a `substitute` input, at its middle step."""
        read_lengths, steps = self._ready.task.readout.lengths, None

        def trace(private: PrivateModel) -> tuple[_UntilTheLayer, Any]:
            content, tracer = private.prepare(batch), _UntilTheLayer(private.model, self._layer, substitute)
            lengths = read_lengths and read_lengths(content)
            tracer.trace(partial(private.call, content))
            return tracer, lengths

        tracer, lengths = self._ready.runner.privately(trace)
        examples = len(batch.indices)
        with torch.enable_grad():
            drive = _arranged(self._layer, tracer.activations, examples)[:, self._units].float().mean(1)
            valid = valid_positions(lengths, drive[:, None], tracer.input)
            valid = torch.ones_like(drive, dtype=torch.bool) if valid is None else valid
            if self._tracks is None:
                drives = (drive * valid).reshape(examples, -1).sum(1) / valid.reshape(examples, -1).sum(1)
            else:
                axis = 1 + self._tracks[self._layer.name].axis
                drive, valid = (one.movedim(axis, 1).reshape(examples, drive.shape[axis], -1) for one in (drive, valid))
                over_time = drive.mean(2).masked_fill(~valid.all(2), -torch.inf)
                steps = over_time.argmax(1) if substitute is None else valid.all(2).sum(1) // 2
                drives = over_time.gather(1, steps[:, None])[:, 0]
        gradient = None
        if drives.requires_grad:
            gradient = torch.autograd.grad(drives, tracer.leaf, torch.ones_like(drives), allow_unused=True)[0]
        if gradient is None:
            raise NeurogramError(f"No gradient leads from {self._layer.name!r} back to the model's input.")
        return _Pass(tracer.leaf.detach(), gradient, drives.detach(), steps)

    def _shown(self, tensor: Tensor, run: _Pass, row: int) -> np.ndarray:
        """One example of a tensor in the input's shape, as [channels, *positions]; for speech, one receptive field."""
        example = _arranged(self._input_layer, tensor, len(run.drives))[row].float()
        if self._tracks is not None and run.steps is not None:
            own, of_input = self._tracks[self._layer.name], self._tracks[INPUT]
            width = strides_and_fields(self._tracks, of_input)[self._layer.name][1] or of_input.width
            frame = (int(run.steps[row]) - own.start - (own.width - 1) / 2) / own.rate
            start = round(frame * of_input.rate + of_input.start + (of_input.width - width) / 2)
            # The field may reach past either end of the utterance.
            padded = F.pad(example.movedim(1 + of_input.axis, -1), (width, 2 * width))
            example = padded[..., start + width : start + 2 * width]
        return example.cpu().numpy()


def _arranged(layer: Layer, tensor: Tensor, examples: int) -> Tensor:
    """A view of the layer's tensor as [examples, units, *positions]."""
    if (arranged := layer.arrange(tensor, examples)) is None:
        raise NeurogramError(f"Not every example reaches {layer.name!r}.")
    return arranged


def _padded(array: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return np.pad(array, [(0, full - own) for full, own in zip(shape, array.shape, strict=True)])


def _laplacian(inputs: Tensor) -> Tensor:
    """How far each value lies below its neighbours, summed over the axes of positions. Adding it smooths the input."""
    return sum(
        (inputs.roll(1, axis) + inputs.roll(-1, axis) - 2 * inputs for axis in range(2, inputs.ndim)), 0 * inputs
    )
