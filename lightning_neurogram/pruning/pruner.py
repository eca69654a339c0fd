"""Makes smaller copies of one model, choosing on one sample."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import nn

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.groups.groupings import Label, Predicted
from lightning_neurogram.capture.groups.groups import Groups
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.errors import NeurogramError, shortlist
from lightning_neurogram.profiling.replay import replay
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.progress import with_progress
from lightning_neurogram.pruning import criteria, refitting
from lightning_neurogram.pruning.moments import Moments, inputs_and_outputs, output_rows, patch_rows, unit_rows
from lightning_neurogram.pruning.structure import Hidden, copy_of, find_hidden, shrink
from lightning_neurogram.results.profiles import LayerProfile

MOST_UNITS = 8192  # Choosing among them takes their square in memory, and their cube in time.
_MOST_FEATURES = (
    6000  # With more inputs or outputs, a reader keeps the first refit alone: the second needs their square.
)
_ROWS_PER_FEATURE = 40  # Beyond that, more rows cost time and change nothing.


class Pruner:
    """Use inside `isolated`. The set-up's model must come from `copy_of`, so that its paths are those of the copies."""

    def __init__(self, ready: SetUp, check: Callable[[], None] = lambda: None, most_units: int = MOST_UNITS) -> None:
        self.ready, self.runner, self.sample, self.options = ready, ready.runner, ready.sample, ready.request.options
        self._check = check
        self.layers, self.left_alone = find_hidden(ready.task, check, most_units)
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
        if max(features, len(reader.get_parameter("weight"))) > _MOST_FEATURES:
            return

        def add(batch: Batch) -> None:
            inputs, outputs = inputs_and_outputs(self.runner.on(model), batch, [path])[path]
            wanted = output_rows(reader, inputs_and_outputs(self.runner, batch, [path])[path][1])
            errors = (wanted if kept_outputs is None else wanted[:, kept_outputs]) - output_rows(reader, outputs)
            # Thinned evenly, rather than cut off, since the sample may be sorted by class.
            per_example = len(errors) / len(inputs)
            share = _ROWS_PER_FEATURE * features / (per_example * len(self.sample))
            rows = torch.randperm(len(errors), device=errors.device)[: max(round(share * len(errors)), 1)]
            moments.add(torch.cat([patch_rows(reader, inputs)[rows], errors[rows]], 1))

        self.sample.map(add)
        refitting.correct(reader, moments)

    def _best(self, criterion: str, layer: Hidden, count: int) -> np.ndarray:
        if criterion == "redundancy":
            self._check()
            if layer.name not in self._orders:
                self._orders[layer.name] = [], self._by_redundancy(layer)
            order, rest = self._orders[layer.name]
            order += with_progress(itertools.islice(rest, max(count - len(order), 0)), f"ranking {layer.name}")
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

        def add(batch: Batch) -> None:
            self._check()
            seen = inputs_and_outputs(self.runner, batch, {path for _, path in moments})
            for layer in self.layers:
                for path in layer.readers:
                    rows = unit_rows(self.runner.model.get_submodule(path), seen[path][0], layer.units)
                    moments[layer.name, path].add(rows)

        self.sample.map(add)
        return moments

    @cached_property
    def unprofiled(self) -> list[str]:
        """The layers that can shrink and have no profile, such as a translator's encoder."""
        return [layer.name for layer in self.layers if layer.name not in {site.name for site in self._sites}]

    @cached_property
    def _sites(self) -> list[Layer]:
        task = self.ready.task
        return [site for site in task.trial.seen.layers(task.has_head)[0] if not task.usable(site)]

    @cached_property
    def _profiles(self) -> dict[str, LayerProfile]:
        """Of the activation that follows each layer, or else of the layer itself."""
        if self.unprofiled:
            raise NeurogramError(
                f"Entropy and profiles cannot rank the units of {shortlist(self.unprofiled, 3)}, which cannot be "
                'profiled. Use "redundancy", "weight_norm" or "random".'
            )
        task, info, sites = self.ready.task, self.ready.groups.info, self._sites
        chosen = {}
        for layer in self.layers:
            start = [site.name for site in sites].index(layer.name)
            following = itertools.takewhile(lambda site, layer=layer: site.name not in layer.readers, sites[start:])  # type: ignore[misc]
            activations = (site for site in following if site.activation and site.units == layer.units)
            chosen[layer.name] = next(activations, sites[start])
        task = task.for_layers(list(chosen.values()), self.sample)
        groups = Groups([Label() if task.labelled else Predicted()], info)
        plans = [task.plan(site, False, False).without_maps() for site in chosen.values()]
        profiles = replay(replace(self.ready, task=task, groups=groups, layers=plans, columns={})).profiles
        assert profiles is not None
        return {name: profiles[site.name] for name, site in chosen.items()}
