"""Turns a snapshot's sums into profiles: averages, subtracts the baseline, masks, and reduces to a value per unit."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lightning_neurogram.capture.map_sums import LayerMaps, MapSums
from lightning_neurogram.capture.plan import GroupingPlan, LayerPlan
from lightning_neurogram.capture.sums import UnitSums
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.options import Options
from lightning_neurogram.results.fading import noise_of_one_example, relative_error
from lightning_neurogram.results.groups import GroupTable
from lightning_neurogram.results.profiles import LayerProfile

_CONSTANT = 1e-6  # A range this small, relative to the value, is rounding.
_FLAT_SALIENCY = 1e-4  # Saliency that varies by less than this share of its maximum masks nothing.
# A unit is rare if it fires for less than the first share of all examples, and less than the second of each group's.
_RARE_OVERALL, _RARE_IN_GROUP = 0.01, 0.5


class NotFinite(NeurogramError):
    """The model gave NaN or infinite values, from `layer` on if that is known."""

    def __init__(self, message: str, layer: str | None = None) -> None:
        super().__init__(message)
        self.layer = layer


def averages(
    sums: UnitSums, map_sums: MapSums | None, left_out: Collection[str], pictures: Mapping[tuple[str, str], np.ndarray]
) -> list[dict[str, LayerProfile]]:
    """For each grouping, each layer's profile.

    Args:
        sums: The sums of the units' means.
        map_sums: The sums of the feature maps, if any were taken.
        left_out: The layers to skip.
        pictures: A thumbnail of one input for each (grouping, group); empty if none were asked for.

    Raises:
        NotFinite: If the activations, gradients or outputs had NaN or infinite values.
    """
    plan = sums.plan
    groupings: list[dict[str, LayerProfile]] = []
    layers = [(layer, sums.columns[layer.name]) for layer in plan.layers if layer.name not in left_out]
    ranges = _host(sums.ranges)
    for layer, columns in layers:
        if not np.isfinite(ranges[..., columns]).all():
            raise NotFinite(f"The layer {layer.name!r} has NaN or infinite activations", layer.name)
    for number, grouping in enumerate(plan.groupings):
        table, signed_weights = _table(grouping, _host(sums.groups[number]))
        if pictures:
            shown = [pictures[grouping.name, name] for name in np.array(table.names)[table.filled]]
            table = replace(table, examples=np.array(shown, np.uint8))
        maps = {} if map_sums is None else map_sums.layers[number]
        if maps and map_sums and (counts := _host(map_sums.counts[number]).astype(int)).sum() < table.counts.sum():
            table = replace(table, map_counts=counts)
        statistics = _host(sums.units[number]) / _or_nan(table.weights)[:, None, None]
        profiles: dict[str, LayerProfile] = {}
        for layer, columns in layers:
            profiles[layer.name] = _layer_profile(
                layer,
                table,
                statistics[..., columns].copy(),
                signed_weights,
                maps.get(layer.name),
                ranges[..., columns],
                groupings[0][layer.name] if groupings else None,
                plan.options,
            )
        groupings.append(profiles)
    return groupings


def _table(grouping: GroupingPlan, totals: np.ndarray) -> tuple[GroupTable, np.ndarray]:
    """From one of `UnitSums.groups`. Also returns each group's weight in the first half less that in the second."""
    if not np.isfinite(totals).all():
        raise NotFinite("The model's output has NaN or infinite values")
    counts, weights, squared, signed, predicted, confidence, right, labelled, error, measured = totals.T
    accuracy, confidence = right / _or_nan(labelled), confidence / _or_nan(predicted)
    table = GroupTable(grouping.name, grouping.axes, counts.round().astype(int), weights, squared, accuracy, confidence)
    return replace(table, mean_error=error / _or_nan(measured) if measured.any() else None), signed


def _layer_profile(
    layer: LayerPlan,
    table: GroupTable,
    statistics: np.ndarray,
    signed_weights: np.ndarray,
    map_sums: LayerMaps | None,
    extremes: np.ndarray,
    first: LayerProfile | None,
    options: Options,
) -> LayerProfile:
    """One layer's profile under one grouping.

    Args:
        statistics: [groups, 2 or 4, units], the averages of `UnitSums.units`.
        extremes: The layer's columns of `UnitSums.ranges`.
        first: The layer's profile under the first grouping; None if this is that grouping.
    """
    mean, positive = statistics[:, 0], statistics[:, 1]
    highest, lowest = extremes[0], -extremes[1]
    dead = (highest - lowest <= _CONSTANT * np.maximum(abs(highest), abs(lowest))).all(0)
    # A unit that is never positive gets the size of its negative part.
    activity = np.where(highest[1] > 0, positive, positive - mean)
    summed = options.sensitivity == "sum"
    if statistics.shape[1] == 2 and first is not None:
        # A grouping with values only takes the first one's baseline and noise, so that their maps can be compared.
        values, noise = mean - first.baseline, noise_of_one_example(first.values, first.error, first.table.counts)
        error = relative_error(noise / np.sqrt(table.counts.clip(min=1)), values).astype(np.float32)
        return LayerProfile(layer.name, table, values, activity, first.baseline, dead, first.rare, error, None, summed)
    baseline = _baseline(mean, table, options.normalise)
    values, maps, map_error = mean - baseline, None, None
    error = _split_half_error(mean, statistics[:, 3], signed_weights / _or_nan(table.weights), baseline)
    fired = np.nan_to_num(statistics[:, 2])
    rare = (_baseline(fired, table, "examples") < _RARE_OVERALL) & (fired.max(0) < _RARE_IN_GROUP)
    if map_sums is not None:
        maps, map_error = _feature_maps(layer, table, map_sums, options.normalise)
        if layer.masked or options.aggregate != "mean":
            values = _one_value_per_unit(maps, options)
    rare &= ~dead & (highest[1] > 0) & table.filled.any()  # A CTC model may predict nothing but blanks.
    maps = maps if layer.canvas.size else None
    return LayerProfile(
        layer.name, table, values, activity, baseline, dead, rare, error, maps, summed, layer.spectrogram,
        aligned=maps is not None and any(layer.canvas.moving), map_error=None if maps is None else map_error,
    )  # fmt: skip


def _baseline_shares(table: GroupTable, normalise: str) -> np.ndarray:
    """[groups]: each group's weight in the baseline. They add up to 1, or are all 0 if there is no baseline."""
    shares = table.weights if normalise == "examples" else table.filled * np.float32(normalise == "groups")
    return shares / (shares.sum() or 1)


def _baseline(averages: np.ndarray, table: GroupTable, normalise: str) -> np.ndarray:
    return _baseline_shares(table, normalise)[table.filled] @ averages[table.filled]


def _split_half_error(mean: np.ndarray, signed: np.ndarray, imbalance: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """[groups]: each profile's relative sampling error, estimated as half the distance between its two halves.

    `signed` is the mean with each example signed by its half, and `imbalance` the mean of those signs.
    """
    spread = np.linalg.norm(signed - imbalance[:, None] * mean, axis=1) / np.sqrt(_or_nan(1 - imbalance**2))
    return spread / _or_nan(np.linalg.norm(mean - baseline, axis=1))


def _feature_maps(
    layer: LayerPlan, table: GroupTable, sums: LayerMaps, normalise: str
) -> tuple[np.ndarray, np.ndarray | None]:
    """The mean feature maps less their baseline, and their relative error if it is known.

    It overwrites the sums, on their device, because they may take hundreds of megabytes.
    """
    groups, canvas = len(table.counts), layer.canvas
    maps = sums.values[..., :-1]
    coverage = sums.coverage * canvas.areas().to(maps) if any(canvas.moving) else sums.coverage[..., :-1]
    reached = (coverage > 0).to(maps)
    scale = torch.where(coverage > 0, 1 / coverage, 0)
    shares = maps.new_tensor(_baseline_shares(table, normalise))
    maps *= scale
    spread = None if sums.squares is None else (sums.squares[..., :-1] * scale - maps.square()).clamp(min=0).sum((1, 2))
    baseline = torch.tensordot(shares, sums.values, 1)[:, :-1] / torch.tensordot(shares, reached, 1).clamp(min=1e-30)
    maps.addcmul_(reached, baseline, value=-1)
    error = None
    if spread is not None:
        standard_error = np.sqrt(_host(spread) / _or_nan(table.counts_in_maps - 1))
        error = relative_error(standard_error, _host(maps.flatten(1))).astype(np.float32)
    if sums.saliency is not None:
        saliency = sums.saliency[..., :-1].mul_(scale)
        low, high = saliency.amin((1, 2), keepdim=True), saliency.amax((1, 2), keepdim=True)
        maps *= saliency.sub_(low).div_(high - low).masked_fill_(high - low <= _FLAT_SALIENCY * high, 1)
    if not maps.sum().isfinite():
        raise NotFinite(f"The layer {layer.name!r} has NaN or infinite activations or gradients")
    whole = _host(maps.contiguous()).reshape(groups, layer.units, *canvas.shape)
    whole[~table.filled] = np.nan
    return whole, error


def _one_value_per_unit(maps: np.ndarray, options: Options) -> np.ndarray:
    flat = maps.reshape(*maps.shape[:2], -1)
    if options.aggregate == "centre":
        return maps[(..., *(size // 2 for size in maps.shape[2:]))].copy()
    if options.aggregate == "random":
        return flat[..., np.random.default_rng(options.seed).integers(flat.shape[2])].copy()
    return flat.max(2) if options.aggregate == "max" else flat.mean(2)


def _or_nan(denominator: np.ndarray) -> np.ndarray:
    return np.where(denominator > 0, denominator, np.float32(np.nan))


def _host(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
