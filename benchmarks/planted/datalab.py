"""What cleanlab's Datalab makes of a fit, scored in its favour.

It gets the training and the held-out rows as one data set, in that order, with the last model's probabilities and
penultimate features, the labels, and the metadata field as its clusters. (Its checks of image files need CleanVision,
and are not run.) Each issue type that corresponds to a fault becomes a signal between 0 and 1: the share of the
training or held-out rows that it flags, the shortfall of its worst group's score, or its non-IID verdict.

Datalab names a fault if any corresponding signal is clearly above that of the same pair's plain healthy fit: half as
large again, and larger by `MARGINS`. It need not rank that issue first, nor name the classes, and its other issues are
not held against it. No issue type corresponds to collapse, a frozen layer or overfitting.

That rule also raises issues on healthy fits. A second count takes only signals above those of all the healthy fits of
the pair, which is the best that thresholds without a false alarm could do.
"""

import contextlib
import io
import warnings

import numpy as np

from benchmarks.planted.fitting import Fit, Outputs

Signals = dict[str, float]

RATIO = 1.5
MARGINS = {
    "training label": 0.005,
    "held-out label": 0.01,
    "near_duplicate": 0.01,
    "outlier": 0.01,
    "non_iid": 0.5,
    "underperforming_group": 0.05,
}
CORRESPONDING = {
    "not_learning": ("training label",),
    "shortcut": ("outlier", "non_iid"),
    "input_shift": ("outlier", "non_iid"),
    "duplicates": ("near_duplicate",),
    "weak_group": ("underperforming_group",),
    "suspect_examples": ("held-out label",),
    "held_out_labels": ("held-out label",),
    "training_labels": ("training label",),
}
_NON_IID_LEVEL = 0.05


def signals(fit: Fit) -> Signals:
    from cleanlab import Datalab

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(fit.training, name), getattr(fit.held_out, name)])

    wanted = {name: {} for name in ("outlier", "near_duplicate", "non_iid")}
    # Its own pool of processes works only if they are forked, which a spawned worker's are not.
    wanted["label"] = {"clean_learning_kwargs": {"find_label_issues_kwargs": {"n_jobs": 1}}}
    wanted["underperforming_group"] = {"cluster_ids": joined("sources")}
    # It prints its progress, and any check that fails, as on the features of a collapsed model.
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        lab = Datalab({"label": joined("labels")}, label_name="label", verbosity=0)
        lab.find_issues(pred_probs=joined("probabilities"), features=joined("features"), issue_types=wanted)
    scores = dict(zip(lab.issue_summary["issue_type"], lab.issue_summary["score"], strict=True))
    if "label" not in scores and np.isfinite(joined("probabilities")).all():
        raise RuntimeError(f"Datalab's check of labels failed on {fit.case}, and would count against it.")
    training, held_out = slice(len(fit.training.labels)), slice(len(fit.training.labels), None)

    def flagged(issue: str, rows: slice) -> float:
        return float(lab.issues[f"is_{issue}_issue"].to_numpy()[rows].mean()) if issue in scores else 0.0

    return {
        "training label": flagged("label", training),
        "held-out label": flagged("label", held_out),
        "near_duplicate": flagged("near_duplicate", held_out),
        "outlier": flagged("outlier", held_out),
        "non_iid": float(scores.get("non_iid", 1) < _NON_IID_LEVEL),
        "underperforming_group": float(1 - scores.get("underperforming_group", 1)),
    }


def raised(found: Signals, healthy: Signals) -> set[str]:
    return {
        name for name, margin in MARGINS.items() if found[name] > max(RATIO * healthy[name], healthy[name] + margin)
    }


def names(fault: str, found: Signals, healthy: Signals) -> bool:
    return not raised(found, healthy).isdisjoint(CORRESPONDING.get(fault, ()))


def names_alone(fault: str, found: Signals, healthy: list[Signals]) -> bool:
    return any(found[name] > max(one[name] for one in healthy) for name in CORRESPONDING.get(fault, ()))


def label_doubt(outputs: Outputs) -> np.ndarray:
    """cleanlab's default score, turned so that higher means likelier wrong."""
    from cleanlab.rank import get_label_quality_scores

    return -get_label_quality_scores(outputs.labels, outputs.probabilities)
