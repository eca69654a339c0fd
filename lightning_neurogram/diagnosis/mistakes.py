"""Checks that need only held-out predictions: wrong training labels, classes that are alike, and outliers."""

from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np

from lightning_neurogram.analysis.evidence import class_means
from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding

_FEWEST = 10
_MOST_PAIRS = 50


def mistakes(case: Case) -> Iterator[Finding]:
    """Yields nothing while the model still gets most classes wrong: its mistakes then say little about the data."""
    rows = case.held_out.activations
    if case.held_out.targets != "class" or not rows.has_probabilities or rows.right.sum() < 5 * _FEWEST:
        return
    if not (found := _Mistakes(case)).has_learned():
        return
    explained: set[frozenset[int]] = set()
    # `label_errors` does better if there are training examples. A model that is still learning would pass this test.
    may_blame_labels = case.training is None and (case.has_plateaued or case.is_last)
    for test in [found.wrong_training_labels] * may_blame_labels + [found.too_alike]:
        for label, other in found.suspects:
            if frozenset((label, other)) not in explained and (finding := test(label, other)):
                explained.add(frozenset((label, other)))
                yield finding
    yield from found.unfamiliar_examples({label for pair in explained for label in pair})


class _Mistakes:
    """Each test of a pair looks at the examples labelled `label` and at how much they are taken for `other`."""

    def __init__(self, case: Case) -> None:
        self.case, self.evidence, self.names = case, case.held_out.activations, case.held_out.class_names
        self.labels = self.evidence.labels
        self.own_probability = self.evidence.probability(self.labels)
        self.probability = cache(self.evidence.probability)

    def has_learned(self) -> bool:
        """Whether, in about 40% of the classes or more, the median example gives its label a probability of 0.75."""
        typical = [np.median(self.own_probability[self.labels == label]) for label in set(self.labels) - {-1}]
        return bool(np.quantile(typical, 0.6) >= 0.75)

    @cached_property
    def suspects(self) -> list[tuple[int, int]]:
        """The (label, other) pairs in which many examples give the other class a probability of 0.1, the most first."""
        evidence = self.evidence
        rivals = (evidence.top_classes != self.labels[:, None]) & (evidence.top_probabilities >= 0.1)
        rows, columns = np.nonzero(rivals & (self.labels >= 0)[:, None])
        pairs = Counter(zip(self.labels[rows].tolist(), evidence.top_classes[rows, columns].tolist(), strict=True))
        return [pair for pair, count in pairs.most_common(_MOST_PAIRS) if count >= _FEWEST]

    @cached_property
    def vectors(self) -> np.ndarray:
        """The last layer's sketch, whitened by the correctly predicted examples."""
        return self.evidence.narrow(self.evidence.deepest) @ self.evidence.whitening(self.evidence.right)

    def wrong_training_labels(self, label: int, other: int) -> Finding | None:
        """Tests whether a part of the class `label` has the label `other` in the training data.

        A model that was trained so gives nearly all examples of that class some probability of `other`, but not the
        other way round, although its last layer tells the two apart.
        """
        own, theirs = self.labels == label, self.labels == other
        if min(own.sum(), theirs.sum()) < 2 * _FEWEST:
            return None
        given, kept = self.probability(other)[own], self.own_probability[own]
        if (given >= 0.1).mean() < 0.8:
            return None
        back = np.median(self.probability(label)[theirs])
        steady = np.median(given + kept) >= 0.6 and np.median(kept) >= 0.01
        one_way = back <= 0.15 * min(np.median(given), np.median(kept))
        if not (steady and one_way and np.median(self.own_probability[theirs]) >= 0.85):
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
            "problem",
            self.case.examples(self.case.held_out.outcomes.labels == label),
            grouping=self.case.grouping_for_classes(),
        )

    def too_alike(self, label: int, other: int) -> Finding | None:
        """Tests whether the two classes are often confused, in both directions."""
        own, theirs = self.labels == label, self.labels == other
        if min(own.sum(), theirs.sum()) < _FEWEST:
            return None
        there, back = ((self.evidence.predicted[among] == as_).sum() for among, as_ in ((own, other), (theirs, label)))
        mutual = min(self.probability(other)[own].mean(), self.probability(label)[theirs].mean())
        rate = (there + back) / (own.sum() + theirs.sum())
        if mutual < 0.08 or rate < 0.1 or there + back < 2 * _FEWEST:
            return None
        first, second, outcomes = self.names[label], self.names[other], self.case.held_out.outcomes
        confused = np.isin(outcomes.labels, (label, other)) & (outcomes.labels + outcomes.predicted == label + other)
        return Finding(
            "alike_classes",
            f'The model often cannot tell "{first}" from "{second}".',
            f'{there} of {own.sum()} examples of "{first}" are taken for "{second}", and {back} of {theirs.sum()} '
            "the other way round.",
            "Train longer or a larger model; if people confuse them too, merge the classes.",
            self.evidence.deepest,
            [first, second],
            {"error_rate": float(rate)},
            examples=self.case.examples(confused),
            grouping=self.case.grouping_for_classes(),
        )

    def unfamiliar_examples(self, explained: set[int]) -> Iterator[Finding]:
        """Tests whether many errors lie far from every class's mean. Those with an `explained` label are left out."""
        right, wrong = self.evidence.right, ~self.evidence.right & ~np.isin(self.labels, [-1, *explained])
        known = np.bincount(self.labels[right]) >= _FEWEST
        if wrong.sum() < _FEWEST or not known.any():
            return
        means = class_means(self.vectors[right], self.labels[right])[known]
        distances = (self.vectors**2).sum(1) + ((means**2).sum(1) - 2 * self.vectors @ means.T).min(1)  # Squared.
        is_outlier = wrong & (distances > np.quantile(distances[right], 0.99))
        if is_outlier.sum() < max(_FEWEST, 0.3 * wrong.sum()):
            return
        counts = Counter(self.names[label] for label in self.labels[is_outlier])
        by_label = shortlist((f"{name} ({count})" for name, count in counts.most_common()), 5)
        yield Finding(
            "unfamiliar_examples",
            "Many errors resemble no class: the held-out data may differ from the training data.",
            f"{is_outlier.sum()} of {wrong.sum()} errors are further from every class's profile than 99% of the right "
            f"predictions are. By label: {by_label}.",
            "Compare how the two are collected and preprocessed, and add such examples to training.",
            self.evidence.deepest,
            [name for name, _ in counts.most_common(5)],
            {"strange": int(is_outlier.sum()), "errors": int(wrong.sum())},
            examples=self.case.examples(np.isin(self.case.held_out.outcomes.keys, self.evidence.keys[is_outlier])),
        )

    def _between(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """How far each example lies along the line from one set's mean to another's."""
        return self.vectors @ (self.vectors[end].mean(0) - self.vectors[start].mean(0))

    def _separation(self, first: np.ndarray, second: np.ndarray) -> float:
        """The balanced accuracy of a threshold between the two sets' means, fitted on each half for the other."""
        halves, scores = np.arange(len(first)) % 2 == 0, []
        for rows in (first, second):
            halves[rows] = np.arange(rows.sum()) % 2 == 0
        for fitting in (halves, ~halves):
            along = self._between(first & fitting, second & fitting)
            threshold = (along[first & fitting].mean() + along[second & fitting].mean()) / 2
            scores += [(along[first & ~fitting] < threshold).mean(), (along[second & ~fitting] > threshold).mean()]
        return float(np.mean(scores))
