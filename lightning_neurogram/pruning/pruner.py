"""Makes smaller copies of one model, choosing on one sample."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.observer import Observer
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError, shortlist
from lightning_neurogram.options import Options
from lightning_neurogram.profiling.profiler import Profiler
from lightning_neurogram.pruning import criteria, refitting
from lightning_neurogram.pruning.moments import Moments, inputs_and_outputs, output_rows, patch_rows, unit_rows
from lightning_neurogram.pruning.structure import Hidden, copy_of, find_hidden, shrink
from lightning_neurogram.results.profiles import LayerProfile
from lightning_neurogram.tasks.frames.task import Frames

_MOST_FEATURES = 6000  # A reader with more keeps the first refit alone: the second needs their square in memory.
_ROWS_PER_FEATURE = 40  # Beyond that, more rows cost time and change nothing.


def sampled(runner: Runner, data: Any, options: Options) -> Observer:
    """As many examples as the options allow, even over the labels if there are any."""
    if isinstance(runner.task, Frames):
        runner = replace(runner, task=replace(runner.task, windows=False))
    return Profiler(runner, data, Request(None, "predicted", None, align=False, options=options), Ranks()).observer


class Pruner:
    """Use inside `isolated`. `runner.model` must come from `copy_of`, so that its paths are those of the copies."""

    def __init__(self, runner: Runner, data: Any, options: Options, check: Callable[[], None] = lambda: None) -> None:
        self._data, self.options = data, options
        self._observer = sampled(runner, data, options)
        self.runner = self._observer.runner

        def batch() -> Any:
            check()
            return self._observer.trial.batch()

        self.layers, self.left_alone = find_hidden(self.runner, batch)
        if not self.layers:
            reasons = shortlist((f"{name}: {reason}" for name, reason in self.left_alone.items()), 5)
            raise NeurogramError(f"No layer of this model can be pruned safely ({reasons}).")
        self._orders: dict[str, tuple[list[int], Iterator[int]]] = {}

    def kept(self, criterion: str, amount: float) -> dict[str, np.ndarray]:
        """By layer, the units that stay."""
        if criterion == "entropy":
            return criteria.lowest_over_all_layers(
                {name: np.nan_to_num(p.entropy) for name, p in self._profiles.items()}, amount
            )
        counts = criteria.counts_to_keep([layer.units for layer in self.layers], amount)
        return {
            layer.name: np.sort(self._best(criterion, layer, n)) for layer, n in zip(self.layers, counts, strict=True)
        }

    def smaller(self, kept: dict[str, np.ndarray], refit: bool, thorough: bool = True) -> nn.Module:
        """`thorough` adds a second refit, against the original's outputs, for a pass over the sample per layer."""
        model, shrinking = copy_of(self.runner.model), [one for one in self.layers if len(kept[one.name]) < one.units]
        for layer in shrinking if refit else ():
            for path in layer.readers:
                refitting.predict_removed(model.get_submodule(path), self._moments[layer.name, path], kept[layer.name])
        for layer in shrinking:
            shrink(model, layer, kept[layer.name])
        for layer in shrinking if refit and thorough else ():
            for path in layer.readers:
                self._correct(model, path, kept.get(path))
        return model

    def _correct(self, model: nn.Module, path: str, kept_outputs: np.ndarray | None) -> None:
        """Earlier layers are already corrected, so this one also makes up for what they still get wrong."""
        reader, moments = model.get_submodule(path), Moments()
        features = reader.get_parameter("weight")[0].numel()
        if features > _MOST_FEATURES:
            return
        for _, batch in self._observer.sample.batches():
            inputs, outputs = inputs_and_outputs(replace(self.runner, model=model), batch, [path])[path]
            wanted = output_rows(reader, inputs_and_outputs(self.runner, batch, [path])[path][1])
            errors = (wanted if kept_outputs is None else wanted[:, kept_outputs]) - output_rows(reader, outputs)
            # Thinned evenly, rather than cut off, since the sample may be sorted by class.
            per_example = len(errors) / len(inputs)
            share = _ROWS_PER_FEATURE * features / (per_example * len(self._observer.sample))
            rows = torch.randperm(len(errors), device=errors.device)[: max(round(share * len(errors)), 1)]
            moments.add(torch.cat([patch_rows(reader, inputs)[rows], errors[rows]], 1))
        refitting.correct(reader, moments)

    def _best(self, criterion: str, layer: Hidden, count: int) -> np.ndarray:
        if criterion == "redundancy":
            if layer.name not in self._orders:
                self._orders[layer.name] = [], self._by_redundancy(layer)
            order, rest = self._orders[layer.name]
            order += itertools.islice(rest, max(count - len(order), 0))
            return np.array(order[:count])
        if criterion == "random":
            scores = np.random.default_rng([self.options.seed, self.layers.index(layer)]).random(layer.units)
        elif criterion == "weight_norm":
            weight = self.runner.model.get_parameter(f"{layer.name}.weight")
            scores = weight.detach().float().flatten(1).abs().sum(1).cpu().numpy()
        elif criterion == "profile":
            scores = np.nansum(self._profiles[layer.name].values ** 2, 0)
        else:
            scores = -self._profiles[layer.name].entropy
        return np.argsort(-scores, kind="stable")[:count]

    def _by_redundancy(self, layer: Hidden) -> Iterator[int]:
        weights = [self.runner.model.get_parameter(f"{path}.weight").detach().cpu().double() for path in layer.readers]
        outgoing = torch.cat([w.reshape(len(w), layer.units, -1).transpose(0, 1).flatten(1) for w in weights], 1)
        return criteria.by_redundancy(self._moments[layer.name, layer.readers[0]].covariance, outgoing)

    @cached_property
    def _moments(self) -> dict[tuple[str, str], Moments]:
        moments = {(layer.name, path): Moments() for layer in self.layers for path in layer.readers}
        for _, batch in self._observer.sample.batches():
            seen = inputs_and_outputs(self.runner, batch, [path for _, path in moments])
            for layer in self.layers:
                for path in layer.readers:
                    rows = unit_rows(self.runner.model.get_submodule(path), seen[path][0], layer.units)
                    moments[layer.name, path].add(rows)
        return moments

    @cached_property
    def _profiles(self) -> dict[str, LayerProfile]:
        """Of the activation that follows each layer, or else of the layer itself."""
        sites = self._observer.trial.layers
        names = {}
        for layer in self.layers:
            start = [site.module for site in sites].index(self.runner.model.get_submodule(layer.name))
            following = itertools.takewhile(lambda site, layer=layer: site.name not in layer.readers, sites[start:])  # type: ignore[misc]
            activations = (site for site in following if site.activation and site.units == layer.units)
            names[layer.name] = next(activations, sites[start]).name
        grouping = "label" if self._observer.labelled else "predicted"
        request = Request(list(names.values()), grouping, None, align=False, options=self.options)
        profiles = Profiler(self.runner, self._data, request, Ranks()).snapshot()
        assert profiles is not None
        return {name: profiles[site] for name, site in names.items()}
