"""Checks for systematic label errors: classes that are swapped, or a part of one class that has another's label.

A class's *core* is its most typical 40% of examples. An ordinary mistake lies at the edge of the class that it is taken
for, but an example with a wrong label is as typical of its true class as any. So a foreign label in a core suggests a
label error. A pair of classes is written (true, given): the examples' real class, and the label that they were given.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lightning_neurogram.analysis.evidence import Activations, class_means
from lightning_neurogram.diagnosis.case import Case
from lightning_neurogram.diagnosis.chance import beats_chance
from lightning_neurogram.diagnosis.sampling_error import needed_z, z_of_shares
from lightning_neurogram.diagnosis.wording import quoted
from lightning_neurogram.errors import shortlist
from lightning_neurogram.results.finding import Finding

_FEWEST, _MOST_PAIRS = 8, 50
_FEWEST_IN_REFERENCE = 3 * _FEWEST  # Held-out examples of a class, for its training labels to be checked.
_CORE = 0.4  # The share of a class that is in its core.
_PRIOR = 50  # The measured share of a class in its core is pulled towards `_CORE`, with the weight of so many examples.
_LEAST_SHARE = 0.08  # Of a label's examples, that have to be wrong for a report.
_CLEAR_RATIO = 3  # A rate stands out if it is this many times another.
_SURE = 0.9  # The model is sure of a class if every prediction in its core has this confidence.
_SWAPPED = 0.35  # A class may be swapped if at least this share of it is predicted as one other class.
_SCORES_AT_ONCE = 2**18  # All rows by all classes would take gigabytes with 10,000 classes.


@dataclass(frozen=True)
class Cores:
    """How many examples of each label lie in the core of each class.

    Attributes:
        counts: By (core, label).
        sizes: [classes]: the number of examples with each label.
    """

    counts: Counter[tuple[int, int]]
    sizes: np.ndarray

    @classmethod
    def of(cls, cores: np.ndarray, labels: np.ndarray, classes: int) -> "Cores":
        """`cores` has, for each example, the class in whose core it lies, or -1."""
        known = (cores >= 0) & (labels >= 0)
        pairs = zip(cores[known].tolist(), labels[known].tolist(), strict=True)
        return cls(Counter(pairs), np.bincount(labels[labels >= 0], minlength=classes))

    def suspects(self) -> list[tuple[int, int]]:
        """The (true, given) pairs that have enough examples to test, the most first."""
        return [pair for pair, count in self.counts.most_common() if pair[0] != pair[1] and count >= _FEWEST][
            :_MOST_PAIRS
        ]

    def rate(self, true: int, given: int) -> float:
        """The share of the examples labelled `given` that lie in the core of `true`."""
        return self.counts[true, given] / max(self.sizes[given], 1)

    def share(self, true: int, given: int) -> float:
        """Estimates the share of the examples labelled `given` that are of class `true`, in its core or not."""
        own = (self.counts[true, true] + _CORE * _PRIOR) / (self.sizes[true] + _PRIOR)
        return min(self.rate(true, given) / max(own, _CORE / 2), 1.0)

    def exceeds(
        self, pair: tuple[int, int], other: "Cores", other_pair: tuple[int, int], times: float, z: float
    ) -> bool:
        """Whether the pair's rate is at least `times` that of the other pair, and `z` standard errors above it."""
        hits = self.counts[pair], self.sizes[pair[1]], other.counts[other_pair], other.sizes[other_pair[1]]
        return bool(self.rate(*pair) >= times * other.rate(*other_pair) and z_of_shares(*hits) >= z)


def label_errors(case: Case, are_alike: bool) -> Iterator[Finding]:
    """Yields label errors of the held-out and of the training data. Each class is in one finding at most.

    Args:
        are_alike: The training and the held-out inputs are not known to differ, even by augmentation.
    """
    rows = case.held_out.activations
    predicts_classes = case.held_out.targets == "class" and rows.top_classes.shape[1]
    if not predicts_classes or not (case.is_past_first_steps or case.training):
        return
    taken: set[str] = set()
    scores, found = case.profiles.diagnosis.scores, list(_swapped(case))
    # With augmentation or memorisation, training and held-out mistakes differ even if all labels are right.
    is_comparable = are_alike and not scores.training_error < min(scores.error / 4, scores.error - 0.1)
    if case.is_past_first_steps:
        found += _held_out_pairs(case, is_comparable) if rows.has_probabilities and beats_chance(case) else ()
        found += _training_pairs(case, is_comparable)
    for finding in found:
        if taken.isdisjoint(finding.groups):
            taken.update(finding.groups)
            yield finding


def _swapped(case: Case) -> Iterator[Finding]:
    """Reports classes whose predictions form a cycle: each is mostly predicted as the next, and seldom as itself."""
    outcomes, names = case.held_out.outcomes, case.held_out.class_names
    labelled = outcomes.labels >= 0
    pairs = Counter(zip(outcomes.labels[labelled].tolist(), outcomes.predicted[labelled].tolist(), strict=True))
    sizes, z, taken_for = np.bincount(outcomes.labels[labelled]), needed_z(len(names)), {}
    for (label, other), count in reversed(pairs.most_common()):
        right = pairs[label, label]
        if count >= max(_SWAPPED * sizes[label], 1.5 * right) and count - right >= z * np.sqrt(count + right):
            taken_for[label] = other
    taken_for = _cycles_of(taken_for)
    training = case.training and case.training.outcomes
    if not taken_for or (training and training.mean(training.error, np.isin(training.labels, list(taken_for))) > 0.5):
        return
    if training is None and outcomes.mean(outcomes.confidence, np.isin(outcomes.labels, list(taken_for))) < 0.6:
        return
    labels = sorted(taken_for)
    shown = (
        f'"{names[one]}" as "{names[taken_for[one]]}" ({pairs[one, taken_for[one]] / sizes[one]:.0%})' for one in labels
    )
    which = " and ".join(quoted([names[one] for one in labels])) if len(labels) == 2 else f"{len(labels)} classes"
    is_swapped = (
        np.array([taken_for.get(label, -2) for label in range(len(sizes))] + [-2])[outcomes.labels]
        == outcomes.predicted
    )
    yield Finding(
        "held_out_labels",
        f"The labels of {which} are swapped between the training and the held-out data.",
        f"The model predicts {shortlist(shown, 4)}, and seldom the label itself.",
        "Look at a few examples of each side to see which is wrong, and number the classes from one list for both.",
        case.deepest,
        [names[one] for one in labels],
        {"share": float(is_swapped.sum() / sizes[labels].sum())},
        "problem",
        case.examples(is_swapped, by=outcomes.confidence),
        grouping=case.grouping_for_classes(),
    )


def _cycles_of(successors: dict[int, int]) -> dict[int, int]:
    """The entries that lie on a cycle."""
    while True:
        inner = {one: other for one, other in successors.items() if other in successors and one in successors.values()}
        if inner == successors:
            return inner
        successors = inner


def _held_out_pairs(case: Case, is_comparable: bool) -> Iterator[Finding]:
    """Reports held-out examples of one class that have another's label.

    Here a core is the most confident predictions of a class, so 1 plus its threshold is a confidence. Two classes that
    are merely hard to tell apart have examples in each other's cores too, but in both directions. The training
    examples, if there are any, are the reference.
    """
    outcomes, classes = case.held_out.outcomes, len(case.held_out.class_names)
    thresholds = _core_thresholds(outcomes.predicted, -outcomes.rest, classes)
    own = Cores.of(_cores(outcomes.predicted, -outcomes.rest, thresholds), outcomes.labels, classes)
    reference = None
    if case.training is not None:
        training = case.training.outcomes
        reference = Cores.of(_cores(training.predicted, -training.rest, thresholds), training.labels, classes)
    for true, given in own.suspects():
        pair, z = (true, given), needed_z(classes) - 1
        is_learnt = own.counts[given, given] >= _FEWEST and 1 + thresholds[true] >= 0.7
        if not is_learnt or own.share(*pair) < _LEAST_SHARE or not _is_one_way(own, true, given, z):
            continue
        # Unless the model is sure of both classes, it takes the training examples to rule out a biased model.
        is_sure = 1 + min(thresholds[[true, given]]) >= _SURE and own.share(*pair) >= 1.5 * _LEAST_SHARE
        is_rarer_in_training = reference is None or own.rate(*pair) >= _CLEAR_RATIO * reference.rate(*pair)
        is_sure = is_sure and is_comparable and is_rarer_in_training
        stands_out = (
            reference
            and own.exceeds(pair, reference, pair, _CLEAR_RATIO, 2)
            and _has_lost_examples(own, reference, pair, is_comparable)
        )
        if not _is_as_common_in_core(case, true, given) or not (is_sure or stands_out):
            continue
        true_name, given_name = (case.held_out.class_names[one] for one in pair)
        members = (outcomes.labels == given) & (outcomes.predicted == true)
        yield Finding(
            "held_out_labels",
            f'Held-out labels seem wrong: about {own.share(*pair):.0%} of the examples labelled "{given_name}" are '
            f'"{true_name}".',
            f'{members.sum()} of {own.sizes[given]} are predicted as "{true_name}", {own.counts[pair]} of them as '
            f"surely as its most typical examples; the other way round, {own.counts[given, true]} are.",
            "Look at these examples, and correct their labels.",
            case.deepest,
            [true_name, given_name],
            {"share": own.share(*pair), "errors": int(members.sum()), "typical": own.counts[pair]},
            "problem",
            case.examples(members, by=case.doubt),
            grouping=case.grouping_for_classes(),
        )


def _is_one_way(own: Cores, true: int, given: int, z: float) -> bool:
    """Whether the label `given` is clearly more common in the core of `true` than the other way round."""
    times = _CLEAR_RATIO if own.share(given, true) < _LEAST_SHARE else 1.5
    is_nearly_all_relabelled = own.sizes[true] < 2 * _FEWEST and own.share(true, given) >= 3 * _LEAST_SHARE
    z = z if own.counts[given, true] > 1 else 0
    return is_nearly_all_relabelled or own.exceeds((true, given), own, (given, true), times, z)


def _has_lost_examples(own: Cores, other: Cores, pair: tuple[int, int], is_comparable: bool) -> bool:
    """Whether the true class makes up less of the pair in `own` than in `other`, as it would after relabelling."""
    hits = (value for side in (other, own) for value in (side.sizes[pair[0]], side.sizes[list(pair)].sum()))
    return z_of_shares(*hits) >= (2.5 if is_comparable else 3.5)


def _is_as_common_in_core(case: Case, true: int, given: int) -> bool:
    """Whether the label `given` is at least half as common in the core of `true` as in its next most confident 40%."""
    outcomes = case.held_out.outcomes
    rows = np.flatnonzero(outcomes.predicted == true)
    has_label = outcomes.labels[rows[np.argsort(outcomes.rest[rows], kind="stable")]] == given
    core = round(_CORE * len(rows))
    return bool(has_label[:core].mean() >= 0.5 * has_label[core : 2 * core].mean())


def _training_pairs(case: Case, is_comparable: bool) -> Iterator[Finding]:
    """Reports training examples of one class that have another's label.

    The model has learnt those labels, so its predictions are no guide. Here the cores come from the held-out classes in
    the last layer, and the held-out examples are the reference.
    """
    if case.training is None or case.deepest not in case.training.activations.sketches:
        return
    rows, training, classes = case.held_out.activations, case.training.activations, len(case.held_out.class_names)
    if (np.bincount(rows.labels[rows.labels >= 0]) >= _FEWEST_IN_REFERENCE).sum() < 2:
        return
    (nearest, margins), (training_nearest, training_margins) = _nearest_classes(rows, training, classes)
    thresholds = _core_thresholds(nearest, margins, classes)
    reference = Cores.of(cores := _cores(nearest, margins, thresholds), rows.labels, classes)
    own = Cores.of(_cores(training_nearest, training_margins, thresholds), training.labels, classes)
    for true, given in own.suspects():
        pair, z = (true, given), needed_z(classes) - 1
        share = min(own.rate(*pair) / max(reference.rate(true, true), _CORE / 2), 1.0)
        if (
            min(reference.sizes[[true, given]]) < _FEWEST_IN_REFERENCE
            or share < _LEAST_SHARE
            or reference.share(*pair) > 0.5
        ):
            continue
        is_clean_back = own.rate(given, true) <= max(2 * reference.rate(given, true), own.rate(*pair) / _CLEAR_RATIO)
        has_right_labels_too = own.rate(given, given) >= reference.rate(given, given) / 4  # Else all are random.
        # Augmentation also moves examples towards other classes, but it does not change the classes' sizes.
        stands_out = own.exceeds(pair, reference, pair, 1.25, z)
        is_in_training = stands_out and _has_lost_examples(own, reference, pair, is_comparable)
        is_in_both = not is_in_training and _is_wrong_on_both_sides(rows, cores, reference, true, given)
        if not ((is_in_training or is_in_both) and is_clean_back and has_right_labels_too):
            continue
        true_name, given_name = (case.held_out.class_names[one] for one in pair)
        moved = (share - reference.share(*pair) * is_in_training) * own.sizes[given]
        outcomes, lost = case.held_out.outcomes, moved / (moved + own.sizes[true])
        yield Finding(
            "training_labels",
            f'Training labels seem wrong: about {lost:.0%} of "{true_name}" is labelled "{given_name}"'
            + ", and so are held-out ones." * is_in_both
            + "." * is_in_training,
            f'Of {own.sizes[given]} training examples labelled "{given_name}", {own.counts[pair]} are as typical of '
            f'"{true_name}" in {case.deepest} as its most typical held-out ones. Of {reference.sizes[given]} held-out '
            f"ones with that label, {reference.counts[pair]} are.",
            f'Look at the training examples labelled "{given_name}". Those listed here are the held-out ones that '
            "suffer most.",
            case.deepest,
            [true_name, given_name],
            {"share": float(lost), "typical": own.counts[pair]},
            "problem",
            case.examples(outcomes.labels == true),
            view="training",
        )


def _is_wrong_on_both_sides(rows: Activations, cores: np.ndarray, held_out: Cores, true: int, given: int) -> bool:
    """Whether held-out examples in the core of `true` have the label `given` too, and the model has learnt that.

    It then gives most examples of `true` some probability of `given`, and not the other way round.
    """
    if not rows.has_probabilities or held_out.share(true, given) < 2 * _LEAST_SHARE or not (cores == given).any():
        return False
    there, back = rows.probability(given)[cores == true], rows.probability(true)[cores == given]
    is_one_way = held_out.exceeds((true, given), held_out, (given, true), 2 * _CLEAR_RATIO, 3)
    return is_one_way and bool(np.quantile(there, 0.2) >= _LEAST_SHARE and np.median(back) <= np.median(there) / 20)


def _nearest_classes(rows: Activations, training: Activations, classes: int) -> tuple:
    """Classifies by a linear discriminant of the held-out examples in the last layer.

    Each half of the held-out rows is classified by the other half's class means, and the training rows by both.

    Returns:
        For the held-out rows and then for the training rows: each one's nearest class, and its margin over the next.
    """
    narrow, others = rows.narrow(rows.deepest), training.narrow(rows.deepest)
    nearest, margins = np.zeros(len(rows), int), np.zeros(len(rows))
    mean_weights, mean_offsets = np.zeros((narrow.shape[1], classes)), np.zeros(classes)
    for half in (1, -1):
        fitting, tested = (rows.halves == half) & (rows.labels >= 0), rows.halves != half
        if not fitting.any():
            continue
        whitening = rows.whitening(fitting)
        means = class_means(narrow[fitting] @ whitening, rows.labels[fitting], classes)
        weights = whitening @ means.T
        offsets = np.where(np.bincount(rows.labels[fitting], minlength=classes), (means**2).sum(1) / 2, 1e30)
        nearest[tested], margins[tested] = _best(narrow[tested], weights, offsets)
        mean_weights += weights / 2
        mean_offsets += offsets / 2
    return (nearest, margins), _best(others, mean_weights, mean_offsets)


def _best(vectors: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each vector's highest-scoring class, and its margin over the second."""
    best, margins = np.zeros(len(vectors), int), np.zeros(len(vectors))
    at_once = max(_SCORES_AT_ONCE // len(offsets), 1)
    for start in range(0, len(vectors), at_once):
        part = slice(start, start + at_once)
        scores = np.nan_to_num(vectors[part] @ weights - offsets, copy=False)
        best[part], top = scores.argmax(1), np.partition(scores, -2)[:, -2:]
        margins[part] = top[:, 1] - top[:, 0]
    return best, margins


def _core_thresholds(nearest: np.ndarray, typicality: np.ndarray, classes: int) -> np.ndarray:
    """[classes]: the typicality from which an example that is nearest to a class lies in its core."""
    order, sizes = np.lexsort((-typicality, nearest)), np.bincount(nearest, minlength=classes)
    places = (sizes.cumsum() - sizes + _CORE * sizes).astype(int).clip(max=len(order) - 1)
    return np.where(sizes > 0, typicality[order[places]], np.inf)


def _cores(nearest: np.ndarray, typicality: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """For each example, the class in whose core it lies, or -1."""
    return np.where(typicality >= thresholds[nearest], nearest, -1)
