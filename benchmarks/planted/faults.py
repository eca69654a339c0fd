"""Each fault changes a healthy setup in place, drawing from torch's generator, and says what it planted."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from benchmarks.planted.modalities import Place
from benchmarks.planted.setups import SOURCES, Examples, Setup

DOUBT_SHARE = 0.05


@dataclass(frozen=True)
class Planted:
    """What a finding should point at.

    Args:
        groups: Classes, the true one first; or a metadata field and its value.
        examples: The changed examples: of the training set for shortcuts and training labels, or else held-out.
        place: The mark, as an index into one input.
        layers: Those that never change.
    """

    groups: tuple[str, ...] = ()
    examples: tuple[int, ...] = ()
    place: Place | None = None
    layers: tuple[str, ...] = ()


def collapse(setup: Setup, strong: bool) -> Planted:
    setup.rate = setup.pair.deadly_rates[strong]
    return Planted()


def not_learning(setup: Setup, strong: bool) -> Planted:
    if strong:
        setup.training.labels = setup.training.labels[torch.randperm(len(setup.training))]
    else:
        setup.rate *= 1e-4
    return Planted()


def frozen_layer(setup: Setup, strong: bool) -> Planted:
    if setup.pair.pretrained:  # Its first layers, if they never changed, would be a backbone.
        setup.left_out_of_optimizer = ("layer2", "layer3") if strong else ("layer3",)
    elif strong:
        setup.stray_detach = True
    else:
        setup.left_out_of_optimizer = ("hidden",)
    return Planted(layers=tuple(f"network.{name}" for name in setup.left_out_of_optimizer or setup.pair.backbone))


def shortcut(setup: Setup, strong: bool) -> Planted:
    label, _ = _two_classes(setup)
    marked = _some(setup.training.labels == label, 1.0 if strong else 0.8)
    setup.training.inputs[marked], place = setup.pair.modality.marked(setup.training.inputs[marked])
    return Planted((str(label),), tuple(marked.tolist()), place)


def input_shift(setup: Setup, strong: bool) -> Planted:
    setup.held_out.inputs = setup.pair.modality.preprocessed_otherwise(setup.raw_held_out, setup.raw_training, strong)
    return Planted()


def duplicates(setup: Setup, strong: bool) -> Planted:
    training, held_out = setup.training, setup.held_out
    copies = _some(torch.ones(len(held_out)), 0.3 if strong else 0.05)
    originals = torch.randperm(len(training))[: len(copies)]
    held_out.inputs[copies] = training.inputs[originals]
    held_out.labels[copies] = training.labels[originals]
    held_out.sources[copies] = training.sources[originals]
    return Planted(examples=tuple(copies.tolist()))


def overfitting(setup: Setup, strong: bool) -> Planted:
    setup.training = setup.training.first(setup.pair.small_training_sizes[strong])
    if setup.pair.pretrained:  # At its usual rate, it does not settle in so few steps.
        setup.rate /= 4
    validations, steps_per_epoch = 6, math.ceil(len(setup.training) / setup.batch_size)
    setup.epochs_between_validations = math.ceil(setup.pair.steps_to_memorise / steps_per_epoch / validations)
    setup.epochs = validations * setup.epochs_between_validations
    return Planted()


def weak_group(setup: Setup, strong: bool) -> Planted:
    source = int(torch.randint(SOURCES, ()))
    for examples in (setup.training, setup.held_out):
        weak = examples.sources == source
        examples.inputs[weak] = setup.pair.modality.degraded(examples.inputs[weak], strong)
    return Planted(("source", str(source)))


def suspect_examples(setup: Setup, strong: bool) -> Planted:
    """With two classes, wrong labels on both sides are the same as a harder task, so they are held out only."""
    shares = (0.15, 0.25) if setup.classes == 2 else (0.05, 0.15)
    return scatter_wrong_labels(setup, shares[strong], also_in_training=strong and setup.classes > 2)


def scatter_wrong_labels(setup: Setup, share: float, also_in_training: bool) -> Planted:
    for labels in [setup.training.labels] * also_in_training + [setup.held_out.labels]:
        wrong = _some(torch.ones(len(labels)), share)
        labels[wrong] = (labels[wrong] + torch.randint(1, setup.classes, wrong.shape)) % setup.classes
    return Planted(examples=tuple(wrong.tolist()))


def held_out_labels(setup: Setup, strong: bool) -> Planted:
    first, second = _two_classes(setup)
    if not strong:
        return _relabel(setup.held_out, first, second, 0.3)
    labels = setup.held_out.labels
    swapped = _some((labels == first) | (labels == second), 1.0)
    labels[swapped] = first + second - labels[swapped]
    return Planted((str(first), str(second)), tuple(swapped.tolist()))


def training_labels(setup: Setup, strong: bool) -> Planted:
    shares = (0.3, 0.5) if setup.classes == 2 else (0.3, 0.9)
    return _relabel(setup.training, *_two_classes(setup), shares[strong])


def _relabel(examples: Examples, true: int, given: int, share: float) -> Planted:
    wrong = _some(examples.labels == true, share)
    examples.labels[wrong] = given
    return Planted((str(true), str(given)), tuple(wrong.tolist()))


def _two_classes(setup: Setup) -> list[int]:
    return torch.randperm(setup.classes)[:2].tolist()


def _some(eligible: Tensor, share: float) -> Tensor:
    indices = eligible.nonzero()[:, 0]
    return indices[torch.randperm(len(indices))[: round(share * len(indices))]].sort().values


FAULTS: dict[str, Callable[[Setup, bool], Planted]] = {
    fault.__name__: fault
    for fault in (
        collapse,
        not_learning,
        frozen_layer,
        shortcut,
        input_shift,
        duplicates,
        overfitting,
        weak_group,
        suspect_examples,
        held_out_labels,
        training_labels,
    )
}
