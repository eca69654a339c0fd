"""Wrong labels that follow a rule: classes that are swapped, or a part of one class under another's name."""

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
_CORE = 0.4  # The share of a class that is its most typical.
_PRIOR = 50  # Of so few examples, the share in the core is known no better than by its definition.
_LEAST_RATIO, _TIMES_USUAL = 0.08, 3
_SURE = 0.9  # Of the least sure prediction in a core.
_SWAPPED = 0.35  # The least share of a class that is taken for the other.


@dataclass(frozen=True)
class Cores:
    """How the examples of each label fall into the core of each class: among its most typical examples.

    An ordinary error lies at the edge of the class that it is taken for. One with a wrong label is as typical as any.
    """

    counts: Counter[tuple[int, int]]  # By core, then label.
    sizes: np.ndarray

    @classmethod
    def of(cls, cores: np.ndarray, labels: np.ndarray, classes: int) -> "Cores":
        """`cores` has, for each example, the class in whose core it lies, or -1."""
        known = (cores >= 0) & (labels >= 0)
        pairs = zip(cores[known].tolist(), labels[known].tolist(), strict=True)
        return cls(Counter(pairs), np.bincount(labels[labels >= 0], minlength=classes))

    def suspects(self) -> list[tuple[int, int]]:
        return [pair for pair, count in self.counts.most_common() if pair[0] != pair[1] and count >= _FEWEST][
            :_MOST_PAIRS
        ]

    def rate(self, true: int, given: int) -> float:
        return self.counts[true, given] / max(self.sizes[given], 1)

    def share(self, true: int, given: int) -> float:
        """Of the examples with the label `given`, about how many are of `true`."""
        own = (self.counts[true, true] + _CORE * _PRIOR) / (self.sizes[true] + _PRIOR)
        return min(self.rate(true, given) / max(own, _CORE / 2), 1.0)

    def exceeds(
        self, pair: tuple[int, int], other: "Cores", other_pair: tuple[int, int], times: float, z: float
    ) -> bool:
        hits = self.counts[pair], self.sizes[pair[1]], other.counts[other_pair], other.sizes[other_pair[1]]
        return bool(self.rate(*pair) >= times * other.rate(*other_pair) and z_of_shares(*hits) >= z)


def label_errors(case: Case, are_alike: bool) -> Iterator[Finding]:
    """Each class is in one finding at most. `are_alike`: training and held-out inputs are, as far as is known."""
    rows = case.held_out.activations
    if case.held_out.targets != "class" or not rows.top_classes.shape[1] or not (case.is_under_way or case.training):
        return
    taken: set[str] = set()
    scores, found = case.profiles.diagnosis.scores, list(_swapped(case))
    # Augmentation, or knowing the training examples by heart, makes the two sides err otherwise with clean labels.
    is_fair = are_alike and not scores.training_error < min(scores.error / 4, scores.error - 0.1)
    if case.is_under_way:
        found += _held_out_pairs(case, is_fair) if rows.has_probabilities and beats_chance(case) else ()
        found += _training_pairs(case, is_fair)
    for finding in found:
        if taken.isdisjoint(finding.groups):
            taken.update(finding.groups)
            yield finding


def _swapped(case: Case) -> Iterator[Finding]:
    """Classes that are each mostly taken for the next of a cycle, and hardly ever for themselves."""
    outcomes, names = case.held_out.outcomes, case.held_out.class_names
    labelled = outcomes.labels >= 0
    pairs = Counter(zip(outcomes.labels[labelled].tolist(), outcomes.predicted[labelled].tolist(), strict=True))
    sizes, z, taken_for = np.bincount(outcomes.labels[labelled]), needed_z(len(names)), {}
    for (label, other), count in reversed(pairs.most_common()):
        right = pairs[label, label]
        if count >= max(_SWAPPED * sizes[label], 1.5 * right) and count - right >= z * np.sqrt(count + right):
            taken_for[label] = other
    while (
        inner := {one: other for one, other in taken_for.items() if other in taken_for and one in taken_for.values()}
    ) != taken_for:
        taken_for = inner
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


def _held_out_pairs(case: Case, is_fair: bool) -> Iterator[Finding]:
    """The cores are the surest predictions. Those of a hard pair hold each other's examples, but both ways."""
    outcomes, classes = case.held_out.outcomes, len(case.held_out.class_names)
    levels = _levels(outcomes.predicted, -outcomes.rest, classes)
    own = Cores.of(_cores(outcomes.predicted, -outcomes.rest, levels), outcomes.labels, classes)
    usual = None
    if case.training is not None:
        training = case.training.outcomes
        usual = Cores.of(_cores(training.predicted, -training.rest, levels), training.labels, classes)
    for true, given in own.suspects():
        pair, z = (true, given), needed_z(classes) - 1
        is_learnt = own.counts[given, given] >= _FEWEST and 1 + levels[true] >= 0.7
        if not is_learnt or own.share(*pair) < _LEAST_RATIO or not _is_one_way(own, true, given, z):
            continue
        # Only a model that is sure of both classes can by itself tell wrong labels from its own bias.
        is_sure = 1 + min(levels[[true, given]]) >= _SURE and own.share(*pair) >= 1.5 * _LEAST_RATIO
        is_sure = is_sure and is_fair and (usual is None or own.rate(*pair) >= _TIMES_USUAL * usual.rate(*pair))
        stands_out = usual and own.exceeds(pair, usual, pair, _TIMES_USUAL, 2) and _has_moved(own, usual, pair, is_fair)
        if not _is_flat(case, true, given) or not (is_sure or stands_out):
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
    times = _TIMES_USUAL if own.share(given, true) < _LEAST_RATIO else 1.5
    is_lost = own.sizes[true] < 2 * _FEWEST and own.share(true, given) >= 3 * _LEAST_RATIO
    return is_lost or own.exceeds((true, given), own, (given, true), times, z if own.counts[given, true] > 1 else 0)


def _has_moved(own: Cores, other: Cores, pair: tuple[int, int], is_fair: bool) -> bool:
    """Whether this side has fewer of the first class among the two than the other has, as relabelling leaves it."""
    hits = (value for side in (other, own) for value in (side.sizes[pair[0]], side.sizes[list(pair)].sum()))
    return z_of_shares(*hits) >= (2.5 if is_fair else 3.5)


def _is_flat(case: Case, true: int, given: int) -> bool:
    """Whether the label is as common among the surest predictions of `true` as among the next ones."""
    outcomes = case.held_out.outcomes
    rows = np.flatnonzero(outcomes.predicted == true)
    has_label = outcomes.labels[rows[np.argsort(outcomes.rest[rows], kind="stable")]] == given
    core = round(_CORE * len(rows))
    return bool(has_label[:core].mean() >= 0.5 * has_label[core : 2 * core].mean())


def _training_pairs(case: Case, is_fair: bool) -> Iterator[Finding]:
    """The cores are those of the held-out classes in the last layer, which wrong training labels leave pure."""
    if case.training is None or case.deepest not in case.training.activations.sketches:
        return
    rows, training, classes = case.held_out.activations, case.training.activations, len(case.held_out.class_names)
    (nearest, margins), (taught, their_margins) = _nearest_classes(rows, training, classes)
    levels = _levels(nearest, margins, classes)
    usual = Cores.of(cores := _cores(nearest, margins, levels), rows.labels, classes)
    own = Cores.of(_cores(taught, their_margins, levels), training.labels, classes)
    for true, given in own.suspects():
        pair, z = (true, given), needed_z(classes) - 1
        share = min(own.rate(*pair) / max(usual.rate(true, true), _CORE / 2), 1.0)
        if min(usual.sizes[[true, given]]) < 3 * _FEWEST or share < _LEAST_RATIO or usual.share(*pair) > 0.5:
            continue
        is_clean_back = own.rate(given, true) <= max(2 * usual.rate(given, true), own.rate(*pair) / _TIMES_USUAL)
        has_own_kind = own.rate(given, given) >= usual.rate(given, given) / 4  # Or the labels are simply unrelated.
        # Augmentation also pushes examples towards other classes, but it leaves their numbers as they are.
        is_in_training = own.exceeds(pair, usual, pair, 1.25, z) and _has_moved(own, usual, pair, is_fair)
        is_in_both = not is_in_training and _was_taught(rows, cores, usual, true, given)
        if not ((is_in_training or is_in_both) and is_clean_back and has_own_kind):
            continue
        true_name, given_name = (case.held_out.class_names[one] for one in pair)
        moved = (share - usual.share(*pair) * is_in_training) * own.sizes[given]
        outcomes, lost = case.held_out.outcomes, moved / (moved + own.sizes[true])
        yield Finding(
            "training_labels",
            f'Training labels seem wrong: about {lost:.0%} of "{true_name}" is labelled "{given_name}"'
            + ", and so are held-out ones." * is_in_both
            + "." * is_in_training,
            f'Of {own.sizes[given]} training examples labelled "{given_name}", {own.counts[pair]} are as typical of '
            f'"{true_name}" in {case.deepest} as its most typical held-out ones. Of {usual.sizes[given]} held-out '
            f"ones with that label, {usual.counts[pair]} are.",
            f'Look at the training examples labelled "{given_name}". Those listed here are the held-out ones that '
            "suffer most.",
            case.deepest,
            [true_name, given_name],
            {"share": float(lost), "typical": own.counts[pair]},
            "problem",
            case.examples(outcomes.labels == true),
            view="training",
        )


def _was_taught(rows: Activations, cores: np.ndarray, held_out: Cores, true: int, given: int) -> bool:
    """Both sides have the label on typical examples of `true`, and the model gives it to all of those a little."""
    if not rows.has_probabilities or held_out.share(true, given) < 2 * _LEAST_RATIO or not (cores == given).any():
        return False
    taught, back = rows.probability(given)[cores == true], rows.probability(true)[cores == given]
    is_one_way = held_out.exceeds((true, given), held_out, (given, true), 2 * _TIMES_USUAL, 3)
    return is_one_way and bool(np.quantile(taught, 0.2) >= _LEAST_RATIO and np.median(back) <= np.median(taught) / 20)


def _nearest_classes(rows: Activations, training: Activations, classes: int) -> tuple:
    """Each row's nearest class, by the other half's means, and its margin over the next; then the training rows'."""
    narrow, others = rows.narrow(rows.deepest), training.narrow(rows.deepest)
    scores, of_training = np.full((len(rows), classes), -np.inf), np.zeros((len(training), classes))
    for half in (1, -1):
        fitting = (rows.halves == half) & (rows.labels >= 0)
        if not fitting.any():
            continue
        whitening = rows.whitening(fitting)
        means = class_means(narrow[fitting] @ whitening, rows.labels[fitting], classes)
        offsets = np.where(np.bincount(rows.labels[fitting], minlength=classes), (means**2).sum(1) / 2, 1e30)
        scores[rows.halves != half] = narrow[rows.halves != half] @ (whitening @ means.T) - offsets
        of_training += (others @ (whitening @ means.T) - offsets) / 2
    return _best(np.nan_to_num(scores)), _best(of_training)


def _best(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    top = np.partition(scores, -2)[:, -2:]
    return scores.argmax(1), top[:, 1] - top[:, 0]


def _levels(nearest: np.ndarray, sureness: np.ndarray, classes: int) -> np.ndarray:
    """[classes]: how sure an example has to be to lie in the core."""
    order, sizes = np.lexsort((-sureness, nearest)), np.bincount(nearest, minlength=classes)
    places = (sizes.cumsum() - sizes + _CORE * sizes).astype(int).clip(max=len(order) - 1)
    return np.where(sizes > 0, sureness[order[places]], np.inf)


def _cores(nearest: np.ndarray, sureness: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.where(sureness >= levels[nearest], nearest, -1)
