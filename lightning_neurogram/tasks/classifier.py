"""Observes a model that makes one prediction per example."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.capture.data.labels import NO_GROUP, Labels, as_array, read_labels
from lightning_neurogram.capture.data.sample import Design
from lightning_neurogram.capture.data.sizes import WHOLE, Effort
from lightning_neurogram.capture.groups.examples import Examples
from lightning_neurogram.capture.groups.groupings import Label, no_labels
from lightning_neurogram.capture.groups.specs import chain
from lightning_neurogram.capture.model import probe
from lightning_neurogram.capture.model.discovery import Layer
from lightning_neurogram.capture.model.guessing import ADAPTER_HELP
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.capture.model.taps import Taps
from lightning_neurogram.capture.observer import Activity, Observation, Observer
from lightning_neurogram.capture.padding import valid_positions
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.tasks.classification import optional


def class_logits(logits: Tensor, examples: int) -> Tensor:
    """[examples, classes] in float32. One logit becomes two, whose softmax is its sigmoid."""
    if logits.numel() == examples:
        return torch.stack([-logits.reshape(-1), logits.reshape(-1)], 1).float() / 2
    if examples == 1 and logits.ndim == 1:  # The model squeezed its batch axis away.
        logits = logits[None]
    if logits.shape[:1] != (examples,) or sum(size > 1 for size in logits.shape[1:]) != 1:
        raise NeurogramError(
            f"The model's output for {examples} examples has the shape {list(logits.shape)}, not [examples, classes]. "
            f"For one prediction per frame, pass task=Frames(). {ADAPTER_HELP}"
        )
    return logits.reshape(examples, -1).float()


class ClassifierObserver(Observer):
    def design(self) -> Design:
        self.classes = class_logits(self.trial.logits, self.trial.examples).shape[1]
        self._outputs = self.trial.logits.numel() // self.trial.examples
        targets = self.runner.task.targets(self.trial.batch())
        labelled = targets is not None and self._read(as_array(targets)) is not None
        for source in (chain(grouping)[-1] for grouping in self.groupings):
            if isinstance(source, Label) and not labelled:  # Said now, rather than after a scan of all the data.
                raise no_labels(source.name)
        design = self._metadata_design(self._outputs if labelled else None, self.request.examples_per_group)
        return replace(design, tiered=True)

    def settle(self, choose_layers: Callable[[list[Layer]], list[Layer]]) -> list[Layer]:
        labels = self._read(self.sample.targets)
        self._labels = labels or Labels(np.full(len(self.sample), NO_GROUP))
        self.labelled, self.multilabel = labels is not None, self._labels.multilabel
        sizes = self.ranks.together(lambda: probe.sizes_over(self.runner, self.sample.extreme_batches()))
        return choose_layers(
            probe.at_largest(self.trial.layers, [found for share in self.ranks.gather(sizes) for found in share])
        )

    def observe(self, taps: Taps, check: Callable[[], None], effort: Effort = WHOLE) -> Iterator[Observation]:
        on_device = partial(torch.as_tensor, device=device_of(self.runner.model))
        choice, rows = self.sample.choice, self._labels.rows
        weights = on_device(choice.weights_within(effort.turns).astype(np.float32))
        halves = on_device(choice.halves.astype(np.float32))
        labels, targets = on_device(self._labels.numbers), None if rows is None else on_device(rows)
        metadata = {name: on_device(codes) for name, (_, codes) in self.sample.metadata.items()}
        for places, batch in self._prepared_batches(check, effort.turns):
            logits, activity = self._run(taps, batch, len(places), self.sample.has_turn_below(places, effort.mapped))
            at = on_device(places.clip(min=0))
            examples = Examples(
                places=at,
                weights=weights[at] * on_device(places >= 0),
                halves=halves[at],
                probabilities=logits.sigmoid() if self.multilabel else logits.softmax(1),
                labels=labels[at],
                targets=None if targets is None else targets[at],
                multilabel=self.multilabel,
                metadata={name: codes[at] for name, codes in metadata.items()},
                batch=batch,
            )
            yield examples, activity

    def layers_with_saliency(self, taps: Taps) -> set[str]:
        _, activity = self._run(taps, self.trial.batch(), self.trial.examples)
        return {name for name, layer in activity.items() if layer.saliency is not None}

    def _run(self, taps: Taps, batch: Any, examples: int, maps: bool = True) -> tuple[Tensor, dict[str, Activity]]:
        """One forward pass and, if any layer needs saliency, one backward pass."""
        output = taps.run(partial(self.runner.logits, batch), gradients=maps)
        with torch.enable_grad():
            logits = class_logits(output, examples)
            score = logits.gather(1, logits.argmax(1, keepdim=True)).sum()
        saliency = taps.saliency(score)
        lengths = optional(self.runner.task, "lengths")(batch)
        lengths = taps.not_padding if lengths is None else lengths
        activity = {
            name: Activity(values, saliency.get(name), valid_positions(lengths, values, taps.input), adds_to_maps=maps)
            for name, values in taps.activations().items()
        }
        taps.release()
        return logits.detach(), activity

    def _read(self, targets: np.ndarray | None) -> Labels | None:
        return read_labels(targets, self._outputs, getattr(self.runner.task, "multilabel", None))
