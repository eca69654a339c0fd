"""Findings about a model's mistakes: wrong labels, classes too alike, and examples like no class."""

from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np

from lightning_neurogram.analysis.evidence import Evidence, class_means
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding

_FEWEST = 10
_MOST_PAIRS = 50


def findings_about_mistakes(evidence: Evidence) -> Iterator[Finding]:
    """Nothing while the model still gets most classes wrong: its mistakes then say nothing about the data."""
    mistakes = _Mistakes(evidence)
    if evidence.right.sum() < 5 * _FEWEST or not mistakes.has_learned():
        return
    explained: set[frozenset[int]] = set()
    for test in (mistakes.wrong_held_out_labels, mistakes.wrong_training_labels, mistakes.too_alike):
        for label, other in mistakes.suspects:
            if frozenset((label, other)) not in explained and (finding := test(label, other)):
                explained.add(frozenset((label, other)))
                yield finding
    yield from mistakes.like_no_class({label for pair in explained for label in pair})


class _Mistakes:
    """Each test of a pair looks at the examples labelled `label` and at how much they are taken for `other`."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, self.names, self.labels = evidence, evidence.class_names, evidence.labels
        self.own_probability = evidence.probability(self.labels)
        self.probability = cache(evidence.probability)

    def has_learned(self) -> bool:
        typical = [np.median(self.own_probability[self.labels == label]) for label in set(self.labels) - {-1}]
        return bool(np.quantile(typical, 0.6) >= 0.75)

    @cached_property
    def suspects(self) -> list[tuple[int, int]]:
        evidence = self.evidence
        rivals = (evidence.top_classes != self.labels[:, None]) & (evidence.top_probabilities >= 0.1)
        rows, columns = np.nonzero(rivals & (self.labels >= 0)[:, None])
        pairs = Counter(zip(self.labels[rows].tolist(), evidence.top_classes[rows, columns].tolist(), strict=True))
        return [pair for pair, count in pairs.most_common(_MOST_PAIRS) if count >= _FEWEST]

    @cached_property
    def vectors(self) -> np.ndarray:
        return self.evidence.whitened(self.evidence.right)

    def wrong_held_out_labels(self, label: int, other: int) -> Finding | None:
        """Ordinary errors lean towards `other` too, but they are seldom as sure and as near as its own examples."""
        evidence, labelled = self.evidence, self.labels == label
        own, theirs = labelled & evidence.right, (self.labels == other) & evidence.right
        taken = (labelled & (evidence.predicted == other)).sum()
        if min(own.sum(), theirs.sum(), taken) < _FEWEST:
            return None
        if np.median(self.probability(label)[theirs]) > 0.1:  # Even its right predictions are half guesses.
            return None
        odds = self.probability(label) / self.probability(other).clip(min=1e-30)
        typical = (evidence.predicted == other) & (odds <= np.median(odds[theirs]))
        typical &= evidence.confidence >= np.quantile(evidence.confidence[theirs], 0.1)
        if (typical & labelled).sum() < max(_FEWEST, 0.04 * labelled.sum()):  # Before the costly part.
            return None
        towards_own = self._between(theirs, own)
        typical &= towards_own <= np.quantile(towards_own[theirs], 0.9)
        distances = np.linalg.norm(self.vectors - self.vectors[theirs].mean(0), axis=1)
        typical &= distances <= 1.2 * np.quantile(distances[theirs], 0.95)
        count = (typical & labelled).sum()
        expected = taken * typical[theirs].mean()  # If every one of these errors were really of the other class.
        if count < _FEWEST or count < 0.04 * labelled.sum() or count < 0.35 * expected:
            return None
        recall = theirs.sum() / (self.labels == other).sum()
        share = min(taken / recall, (labelled & ~own).sum()) / labelled.sum()
        given, true = self.names[label], self.names[other]
        return Finding(
            "held_out_labels",
            f'Held-out labels may be wrong: about {share:.0%} of the examples labelled "{given}" look like "{true}".',
            f'{taken} of {labelled.sum()} are predicted as "{true}". {count} of those are as confident, and as near '
            f"to its profile, as its typical right predictions are; true examples of it would give {expected:.0f}.",
            f'Look at the held-out examples labelled "{given}" that are predicted as "{true}".',
            evidence.deepest,
            [true, given],
            {"share": float(share), "errors": int(taken), "typical": int(count), "expected": float(expected)},
        )

    def wrong_training_labels(self, label: int, other: int) -> Finding | None:
        """A model that was taught to call some of a class by another name does so a little for all of it, one way."""
        own, theirs = self.labels == label, self.labels == other
        if min(own.sum(), theirs.sum()) < 2 * _FEWEST:
            return None
        given, kept = self.probability(other)[own], self.own_probability[own]
        if (given >= 0.1).mean() < 0.8:
            return None
        back = np.median(self.probability(label)[theirs])
        steady = np.median(given + kept) >= 0.6 and np.median(kept) >= 0.01
        one_way = back <= 0.15 * min(np.median(given), np.median(kept))
        if not (steady and one_way and np.median(self.own_probability[theirs]) >= 0.6):
            return None
        if (apart := self._separation(own, theirs)) < 0.85:
            return None
        share = np.median(given / (given + kept).clip(min=1e-6))
        true, wrong = self.names[label], self.names[other]
        return Finding(
            "training_labels",
            f'Training labels may be wrong: about {share:.0%} of "{true}" seems to be labelled "{wrong}".',
            f'The layer tells the two apart for {apart:.0%} of their examples, yet four in five examples of "{true}" '
            f'give "{wrong}" a probability of at least {np.quantile(given, 0.2):.2f}, '
            f'and "{wrong}" gives {back:.2f} back.',
            f'Look at the training examples labelled "{wrong}". If they are right, "{true}" may be too rare.',
            self.evidence.deepest,
            [true, wrong],
            {"share": float(share), "separation": apart},
        )

    def too_alike(self, label: int, other: int) -> Finding | None:
        own, theirs = self.labels == label, self.labels == other
        if min(own.sum(), theirs.sum()) < _FEWEST:
            return None
        there, back = ((self.evidence.predicted[among] == as_).sum() for among, as_ in ((own, other), (theirs, label)))
        mutual = min(self.probability(other)[own].mean(), self.probability(label)[theirs].mean())
        rate = (there + back) / (own.sum() + theirs.sum())
        if mutual < 0.08 or rate < 0.1 or there + back < 2 * _FEWEST:
            return None
        first, second = self.names[label], self.names[other]
        return Finding(
            "alike_classes",
            f'The model often cannot tell "{first}" from "{second}".',
            f'{there} of {own.sum()} examples of "{first}" are taken for "{second}", and {back} of {theirs.sum()} '
            "the other way round.",
            "Train longer or a larger model; if people confuse them too, merge the classes.",
            self.evidence.deepest,
            [first, second],
            {"error_rate": float(rate)},
        )

    def like_no_class(self, explained: set[int]) -> Iterator[Finding]:
        right, wrong = self.evidence.right, ~self.evidence.right & ~np.isin(self.labels, [-1, *explained])
        known = np.bincount(self.labels[right]) >= _FEWEST
        if wrong.sum() < _FEWEST or not known.any():
            return
        means = class_means(self.vectors[right], self.labels[right])[known]
        distances = (self.vectors**2).sum(1) + ((means**2).sum(1) - 2 * self.vectors @ means.T).min(1)  # Squared.
        strange = wrong & (distances > np.quantile(distances[right], 0.99))
        if strange.sum() < max(_FEWEST, 0.3 * wrong.sum()):
            return
        counts = Counter(self.names[label] for label in self.labels[strange])
        by_label = shortlist((f"{name} ({count})" for name, count in counts.most_common()), 5)
        yield Finding(
            "unfamiliar_examples",
            "Many errors resemble no class: the held-out data may differ from the training data.",
            f"{strange.sum()} of {wrong.sum()} errors are further from every class's profile than 99% of the right "
            f"predictions are. By label: {by_label}.",
            "Compare how the two are collected and preprocessed, and add such examples to training.",
            self.evidence.deepest,
            [name for name, _ in counts.most_common(5)],
            {"strange": int(strange.sum()), "errors": int(wrong.sum())},
        )

    def _between(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """How far each example lies along the line from one set's mean to another's."""
        return self.vectors @ (self.vectors[end].mean(0) - self.vectors[start].mean(0))

    def _separation(self, first: np.ndarray, second: np.ndarray) -> float:
        """The share of both sets that a threshold, fitted on their other half, puts on the right side."""
        halves, scores = np.arange(len(first)) % 2 == 0, []
        for rows in (first, second):
            halves[rows] = np.arange(rows.sum()) % 2 == 0
        for fitting in (halves, ~halves):
            along = self._between(first & fitting, second & fitting)
            threshold = (along[first & fitting].mean() + along[second & fitting].mean()) / 2
            scores += [(along[first & ~fitting] < threshold).mean(), (along[second & ~fitting] > threshold).mean()]
        return float(np.mean(scores))
