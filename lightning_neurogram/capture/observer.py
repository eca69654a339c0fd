"""What turns a sample's batches into examples and their activity. Each kind of task has its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from lightning_neurogram.capture.data.datasets import listed_class_names
from lightning_neurogram.capture.data.sample import Design, Sample
from lightning_neurogram.capture.data.sizes import WHOLE, Effort
from lightning_neurogram.capture.data.source import Source
from lightning_neurogram.capture.groups.examples import Examples, SampleInfo
from lightning_neurogram.capture.groups.groupings import Grouping, Metadata
from lightning_neurogram.capture.groups.specs import BUILT_IN, chain
from lightning_neurogram.capture.model import probe
from lightning_neurogram.capture.model.discovery import Layer
from lightning_neurogram.capture.model.isolation import seed_host_generators
from lightning_neurogram.capture.model.taps import Taps
from lightning_neurogram.capture.plan import LayerPlan, affordable_groups
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError, unknown
from lightning_neurogram.tasks.classification import optional


@dataclass(frozen=True)
class Activity:
    """One layer's part in one batch: [examples, units, *positions], and [examples, *positions] for `valid`.

    For a window around a frame, `at_frame` is the frame itself, from which sensitivity is taken.
    """

    values: Tensor
    saliency: Tensor | None = None
    valid: Tensor | None = None
    at_frame: Tensor | None = None
    adds_to_maps: bool = True


Observation = tuple[Examples, dict[str, Activity]]


class Observer(ABC):
    """Every rank makes one, and calls `draw_sample` and then `settle`, together."""

    sample: Sample
    classes: int
    labelled = False
    multilabel = False

    def __init__(self, trial: probe.Trial, request: Request, groupings: Sequence[Grouping], ranks: Ranks) -> None:
        self.trial, self.runner, self.request = trial, trial.runner, request
        self.groupings, self.ranks = groupings, ranks

    @abstractmethod
    def design(self) -> Design:
        """What to sample, from the trial batch alone."""

    @abstractmethod
    def settle(self, choose_layers: Callable[[list[Layer]], list[Layer]]) -> list[Layer]:
        """Read the sample's annotations, and return the layers chosen from those that can be profiled."""

    @abstractmethod
    def observe(self, taps: Taps, check: Callable[[], None], effort: Effort = WHOLE) -> Iterator[Observation]:
        """This rank's share of the sample. `check` is called before each batch, and may raise."""

    @abstractmethod
    def layers_with_saliency(self, taps: Taps) -> set[str]:
        """Found out on the trial batch."""

    def draw_sample(self, source: Source, saved: dict | None) -> None:
        design = self.ranks.together(self.design)
        self.sample = Sample(source, self.runner, design, self.request.options, self.ranks, saved)

    def prepare(self, check: Callable[[], None]) -> None:  # noqa: B027
        """Called on all ranks together before each snapshot."""

    def remarks(self) -> list[str]:
        return []

    def plan(self, layer: Layer, align: bool | str, mask: bool) -> LayerPlan:
        return LayerPlan.of(layer, align, mask)

    def info(self, layers: Sequence[Layer]) -> SampleInfo:
        return SampleInfo(
            size=len(self.sample),
            class_names=self._class_names(),
            labelled=self.labelled,
            multilabel=self.multilabel,
            metadata={name: values for name, (values, _) in self.sample.metadata.items()},
            layers=[layer.name for layer in layers],
            affordable_groups=affordable_groups(layers, self.request.options),
            seed=self.request.options.seed,
        )

    def _prepared_batches(self, check: Callable[[], None], turns: float = np.inf) -> Iterator[tuple[np.ndarray, Any]]:
        for places, batch in self.sample.batches(turns):
            check()
            seed_host_generators(self.request.options.seed + int(places.max()))
            yield places, self.runner.prepare(batch)

    def _metadata_design(self, classes: int | None, per_group: int | None, own_fields: Collection[str] = ()) -> Design:
        sources = [chain(grouping)[-1] for grouping in self.groupings]
        columns = {
            source.name: self._reader(source)
            for source in sources
            if isinstance(source, Metadata) and source.name not in own_fields
        }
        by_column = sources[0].name if sources[0].name in columns else None
        return Design(columns, by_column, classes, per_group, self.request.options.max_examples, self.trial.batch_size)

    def _reader(self, grouping: Metadata) -> Callable[[Any], Any]:
        if grouping.function is not None:
            return grouping.function
        metadata = optional(self.runner.task, "metadata")
        if grouping.name not in (fields := metadata(self.trial.batch()) or {}):
            raise unknown("grouping", grouping.name, [*BUILT_IN, *fields])
        return lambda batch: metadata(batch)[grouping.name]

    def _class_names(self) -> list[str]:
        given = self.request.class_names
        if given is not None and len(given) != self.classes:
            raise NeurogramError(f"class_names has {len(given)} names, but the model has {self.classes} classes.")
        dataset = self.sample.source.dataset if self.sample.trusts_dataset else None
        names = listed_class_names(dataset, self.runner.model, self.classes) if given is None else given
        return [str(name) for name in (range(self.classes) if names is None else names)]
