"""Turns the batches of a classifier's sample into examples and their activity."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.capture.examples import Examples
from lightning_neurogram.capture.isolation import device_of, seed_host_generators
from lightning_neurogram.capture.labels import NO_GROUP, Labels
from lightning_neurogram.capture.padding import valid_positions
from lightning_neurogram.capture.runner import Runner
from lightning_neurogram.capture.sample import Sample
from lightning_neurogram.capture.taps import Taps
from lightning_neurogram.capture.tasks import ADAPTER_HELP, optional
from lightning_neurogram.errors import NeurogramError


@dataclass(frozen=True)
class Activity:
    """One layer's part in one batch: [examples, units, *positions], and [examples, *positions] for `valid`."""

    values: Tensor
    saliency: Tensor | None = None
    valid: Tensor | None = None

    def rows(self, rows: Tensor) -> "Activity":
        saliency, valid = (None if tensor is None else tensor[rows] for tensor in (self.saliency, self.valid))
        return Activity(self.values[rows], saliency, valid)


Observation = tuple[Examples, dict[str, Activity]]


def class_logits(logits: Tensor, examples: int) -> Tensor:
    """[examples, classes] in float32. One logit becomes two, whose softmax is its sigmoid."""
    if logits.numel() == examples:
        return torch.stack([-logits.reshape(-1), logits.reshape(-1)], 1).float() / 2
    if examples == 1 and logits.ndim == 1:  # The model squeezed its batch axis away.
        logits = logits[None]
    if len(logits) != examples or sum(size > 1 for size in logits.shape[1:]) != 1:
        raise NeurogramError(
            f"The model's output for {examples} examples has the shape {list(logits.shape)}, not [examples, classes]. "
            f"{ADAPTER_HELP}"
        )
    return logits.reshape(examples, -1).float()


class Observer:
    def __init__(self, runner: Runner, sample: Sample, labels: Labels | None) -> None:
        self.runner, self.sample, self.labels = runner, sample, labels

    def observe(self, taps: Taps, check: Callable[[], None]) -> Iterator[Observation]:
        """This rank's share of the sample. `check` is called before each batch, and may raise."""
        device = device_of(self.runner.model)
        columns = self._columns(device)
        metadata = {name: torch.as_tensor(codes, device=device) for name, (_, codes) in self.sample.metadata.items()}
        multilabel = self.labels is not None and self.labels.multilabel
        for places, raw in self.sample.batches():
            check()
            seed_host_generators(self.sample.options.seed + int(places.max()))
            batch = self.runner.prepare(raw)
            logits, activity = self.run(taps, batch, len(places))
            if (places < 0).any():
                rows = torch.as_tensor(np.flatnonzero(places >= 0), device=device)
                logits, activity = logits[rows], {name: layer.rows(rows) for name, layer in activity.items()}
            at = torch.as_tensor(places[places >= 0], device=device)
            weights, halves, labels, targets = (None if column is None else column[at] for column in columns)
            probabilities = logits.sigmoid() if multilabel else logits.softmax(1)
            codes = {name: column[at] for name, column in metadata.items()}
            yield Examples(at, weights, halves, probabilities, labels, targets, multilabel, codes, batch), activity  # type: ignore[arg-type]

    def run(self, taps: Taps, batch: Any, examples: int) -> tuple[Tensor, dict[str, Activity]]:
        """One forward pass and, if any layer needs saliency, one backward pass."""
        output = taps.run(partial(self.runner.logits, batch))
        with torch.enable_grad():
            logits = class_logits(output, examples)
            score = logits.gather(1, logits.argmax(1, keepdim=True)).sum()
        saliency: Mapping[str, Tensor] = taps.saliency(score)
        lengths = optional(self.runner.task, "lengths")(batch)
        lengths = taps.not_padding if lengths is None else lengths
        activity = {
            name: Activity(values, saliency.get(name), valid_positions(lengths, values, taps.input))
            for name, values in taps.activations().items()
        }
        return logits.detach(), activity

    def _columns(self, device: torch.device) -> list[Tensor | None]:
        choice, labels = self.sample.choice, self.labels or Labels(np.full(len(self.sample), NO_GROUP))
        arrays = [choice.weights.astype(np.float32), choice.halves.astype(np.float32), labels.numbers, labels.rows]
        return [None if array is None else torch.as_tensor(array, device=device) for array in arrays]
