"""All that decides a fit: its examples and its habits. Faults are changes to it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from benchmarks.planted.corpora import Corpus, Split
from benchmarks.planted.habits import Habit
from benchmarks.planted.pairs import Pair

SOURCES = 6


@dataclass
class Examples:
    inputs: Tensor
    labels: Tensor
    sources: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def first(self, count: int) -> "Examples":
        return Examples(self.inputs[:count], self.labels[:count], self.sources[:count])


@dataclass
class Setup:
    pair: Pair
    habit: Habit
    classes: int
    training: Examples
    held_out: Examples
    raw_training: Tensor
    raw_held_out: Tensor
    rate: float
    epochs: int
    batch_size: int
    epochs_between_validations: int = 1
    left_out_of_optimizer: tuple[str, ...] = ()
    stray_detach: bool = False


def healthy_setup(pair: Pair, corpus: Corpus, habit: Habit) -> Setup:
    """Draws from torch's generator."""
    shares = habit.imbalance ** -torch.linspace(0, 1, corpus.classes)[torch.randperm(corpus.classes)]
    training = _sample(corpus.training, pair.training_size, shares)
    held_out = _sample(corpus.held_out, pair.held_out_size, shares)
    epochs = pair.sgd_epochs if habit.sgd else pair.epochs

    def examples(split: Split) -> Examples:
        inputs = pair.modality.preprocessed(split.inputs, training.inputs)
        return Examples(inputs.clone(), split.labels, torch.randint(SOURCES, split.labels.shape))

    return Setup(
        pair,
        habit,
        corpus.classes,
        examples(training),
        examples(held_out),
        training.inputs,
        held_out.inputs,
        rate=(pair.sgd_rate if habit.sgd else pair.adam_rate) * habit.rate_factor,
        # Imbalance can leave too few examples, and then more epochs make up the steps.
        epochs=habit.epochs or round(epochs * pair.training_size / len(training.labels)),
        batch_size=round(pair.batch_size * habit.batch_factor),
    )


def _sample(split: Split, count: int, class_shares: Tensor) -> Split:
    order = torch.randperm(len(split.labels))
    kept = order[torch.rand(len(order)) < class_shares[split.labels[order]]][:count]
    return Split(split.inputs[kept], split.labels[kept])
