"""The criteria that score each unit by itself, which are all but "redundancy"."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from lightning_neurogram.capture.groups.groupings import Label, Predicted
from lightning_neurogram.capture.groups.groups import Groups
from lightning_neurogram.errors import NeurogramError, shortlist
from lightning_neurogram.profiling.replay import replay
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.pruning.resizing import CoupledUnits, in_blocks
from lightning_neurogram.results.profiles import LayerProfile


class Unprofiled(NeurogramError):
    """A prunable layer cannot be profiled, such as a translation model's encoder, whose positions have no labels."""


class UnitScores:
    def __init__(self, ready: SetUp, layers: Sequence[CoupledUnits]) -> None:
        self.ready, self.layers = ready, layers

    def of(self, layer: CoupledUnits, criterion: str) -> np.ndarray:
        """A score for each of the layer's units or heads. Those with the highest are kept."""
        blocks = np.arange(layer.units // layer.block)
        if criterion == "random":
            rng = np.random.default_rng([self.ready.request.options.seed, self.layers.index(layer)])
            return rng.random(len(blocks))
        if criterion == "weight_norm":
            scores = np.zeros(len(blocks))
            for producer in map(self.ready.runner.model.get_submodule, layer.producers):
                norms = producer.get_parameter("weight").detach().float().flatten(1).abs().sum(1).cpu().numpy()
                scores += [norms[layer.rows_of(producer, in_blocks(one, layer.block))].sum() for one in blocks[:, None]]
            return scores
        profile = self._profiles[layer.name]
        scores = np.nansum(profile.values**2, 0) if criterion == "profile" else -np.nan_to_num(profile.entropy)
        return scores.reshape(len(blocks), -1).mean(1)

    @cached_property
    def _profiles(self) -> dict[str, LayerProfile]:
        """By layer, the profile by class of the activation that follows it, or else of its own output."""
        task = self.ready.task
        sites = {site.name: site for site in task.trial.seen.layers(task.has_head)[0] if not task.usable(site)}
        chosen = {layer.name: sites[name] for layer in self.layers for name in layer.maps[::-1] if name in sites}
        if unprofiled := [layer.name for layer in self.layers if layer.name not in chosen]:
            raise Unprofiled(
                f"Entropy and profiles cannot rank the units of {shortlist(unprofiled, 3)}, which cannot be "
                'profiled. Use "redundancy", "weight_norm" or "random".'
            )
        task = task.for_layers(list(chosen.values()), self.ready.sample)
        groups = Groups([Label() if task.labelled else Predicted()], self.ready.groups.info)
        plans = [task.plan(site, False, False).without_maps() for site in chosen.values()]
        profiles = replay(replace(self.ready, task=task, groups=groups, layers=plans, columns={})).profiles
        assert profiles is not None
        return {name: profiles[site.name] for name, site in chosen.items()}
