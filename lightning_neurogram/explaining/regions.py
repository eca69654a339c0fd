"""What a set of units responds to: the examples that drive it most, where in them, and an input made to drive it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_neurogram.capture.geometry import strides_and_fields
from lightning_neurogram.capture.model.isolation import isolated, seed_host_generators
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.model.tracing import Site, Tracer
from lightning_neurogram.capture.padding import valid_positions
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError, check_count
from lightning_neurogram.options import Options
from lightning_neurogram.profiling.profiler import Profiler
from lightning_neurogram.results.explanation import Explanation
from lightning_neurogram.results.profiles import INPUT
from lightning_neurogram.tasks.classification import Classification, Task, optional
from lightning_neurogram.tasks.frames.bound import FrameObserver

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
    """Explain a region of a map, or any other set of a layer's units. Its drive is their mean activation.

    Args:
        model: Its input must be images or spectrograms. It is left as it was.
        data: Held-out data, of which `options.max_examples` are searched.
        layer: The layer's name.
        units: Their numbers.
        count: How many examples to return.
        steps: Of gradient ascent on the input.
        task: As for `Neurogram`. With `Frames`, an example is the receptive field of an utterance's strongest frame.
        options: The sample's size and seed.
    """
    check_count("count", count)
    check_count("steps", steps, least=0)
    request = Request([INPUT, layer], "predicted", None, align=False, options=options or Options())
    profiler = Profiler(Runner(model, task or Classification()), data, request, Ranks())
    with isolated(model, data, Ranks()):
        seed_host_generators(request.options.seed)
        region = _Region(profiler, layer, np.asarray(units))
        with region.attached():
            found = region.strongest(count)
            drives, indices, inputs, saliency = map(np.array, zip(*found, strict=True))
            optimised = region.optimised(steps)
    return Explanation(layer, np.asarray(units), indices, drives, inputs, saliency, *optimised, region.spectrogram)


class _Region(Tracer):
    """Runs the model on an input that has a gradient, and may be another than the batch's own."""

    def __init__(self, profiler: Profiler, name: str, units: np.ndarray) -> None:
        super().__init__(profiler.model)
        layers = {plan.name: plan for plan in profiler.plan.layers}
        if name not in layers or name == INPUT:
            raise NeurogramError(f"Name exactly one hidden layer; {name!r} stands for {list(layers)[1:]}.")
        self.observer, self.source, self.layer = profiler.observer, layers[INPUT].layer, layers[name].layer
        if units.ndim != 1 or units.dtype.kind not in "iu" or not len(units) or set(units) - {*range(self.layer.units)}:
            raise NeurogramError(
                f"units must be a list of numbers from 0 to {self.layer.units - 1}, not {units.tolist()}."
            )
        self.units, self.spectrogram, self.keeps_gradients = units.tolist(), layers[INPUT].spectrogram, True
        self._substitute: Tensor | None = None
        self._tracks = self.observer.tracks if isinstance(self.observer, FrameObserver) else None
        if self._tracks:
            self._width = strides_and_fields(self._tracks, self._tracks[INPUT])[name][1] or self._tracks[INPUT].width

    def visit(self, site: Site, tensor: Tensor) -> Tensor:
        if site.name == INPUT:
            self._input = (tensor if self._substitute is None else self._substitute).detach().requires_grad_()
            return self._input.clone()
        if site.name == self.layer.name:
            self._drive = self.layer.arrange(site.dense(tensor))[:, self.units].float().mean(1)
        return tensor

    def strongest(self, count: int) -> list[tuple]:
        """Each one's drive, dataset index, input and saliency."""
        found: list[tuple] = []
        self._ranges = []
        for places, batch in self.observer.sample.batches():
            drives, moments, gradient = self._run(batch)
            self._ranges.append(
                self.source.arrange(self._input.detach()).float().transpose(0, 1).flatten(1).aminmax(dim=1)
            )
            for row in (row for row in drives.argsort(descending=True)[:count].tolist() if places[row] >= 0):
                index = int(self.observer.sample.choice.indices[places[row]])
                found.append(
                    (float(drives[row]), index, *(self._shown(t, row, moments) for t in (self._input, gradient.abs())))
                )
            found = sorted(found, key=lambda one: -one[0])[:count]
        shape = np.max([one[2].shape for one in found], 0)
        pad = lambda array: np.pad(array, [(0, full - own) for full, own in zip(shape, array.shape, strict=True)])  # noqa: E731
        return [(drive, index, pad(pixels), pad(saliency)) for drive, index, pixels, saliency in found]

    def optimised(self, steps: int) -> tuple[np.ndarray, float]:
        """Gradient ascent from a plain input, kept smooth and within the range of the real ones."""
        batch = self.observer.sample.source.first_batch(1)[1]
        self._run(batch)
        low, high = (
            pick(torch.stack([pair[end] for pair in self._ranges]), 0)
            for end, pick in enumerate((torch.amin, torch.amax))
        )
        self._substitute = self._input.detach().clone()
        view = self.source.arrange(self._substitute)
        low, high = (end.view(-1, *[1] * (view.ndim - 2)).to(view) for end in (low, high))
        plain = view.mean((0, *range(2, view.ndim)), keepdim=True) if view.ndim > 2 else view.clone()
        view.copy_(plain + 0.1 * (high - low) * torch.randn_like(view))
        for step in range(steps):
            ascent = self.source.arrange(self._run(batch, middle=True)[2])
            ascent = ascent if ascent.any() else torch.randn_like(ascent)  # Silent ReLUs show no way: wander.
            ascent = ascent / ascent.square().mean().sqrt().clamp(min=1e-30) * (high - low)
            view += (1 - step / steps) * _STEP * (3 * ascent + _SMOOTHNESS * _curvature(view) + _DECAY * (plain - view))
            view.clamp_(low, high)
        drives, moments, _ = self._run(batch, middle=True)
        return self._shown(self._input, 0, moments), float(drives[0])

    def _run(self, raw_batch: Any, middle: bool = False) -> tuple[Tensor, Tensor | None, Tensor]:
        """Each example's drive; for frames, the layer's step at which that is taken; and the input's gradient."""
        runner, moments = self.observer.runner, None
        batch = runner.prepare(raw_batch)
        with torch.enable_grad():
            self.trace(partial(runner.logits, batch))
            drive = self._drive
            valid = valid_positions(optional(runner.task, "lengths")(batch), drive[:, None], self.input)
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

    def _shown(self, tensor: Tensor, row: int, moments: Tensor | None) -> np.ndarray:
        """[channels, *positions]; for frames, the receptive field of that step of the layer."""
        example = self.source.arrange(tensor.detach())[row].float()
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
