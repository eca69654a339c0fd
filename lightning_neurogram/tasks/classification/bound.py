"""Profiles and scores a classifier. It also serves a model whose output cannot be confirmed to be logits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from lightning_neurogram.analysis.evidence import Targets
from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.datasets import listed_class_names
from lightning_neurogram.capture.data.labels import NO_GROUP, LabelForm, as_array, label_form
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.data.sampling import Drawn, SamplingSpec
from lightning_neurogram.capture.groups.examples import Examples, Members, SampleInfo
from lightning_neurogram.capture.groups.groupings import Grouping, Label, Metadata, Random, Weighted, no_labels
from lightning_neurogram.capture.groups.specs import chain
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.observer import Focus, Observer, replayed
from lightning_neurogram.capture.plan import LayerPlan
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import ADAPTER_HELP, NeurogramError
from lightning_neurogram.tasks.bound import BoundTask
from lightning_neurogram.tasks.class_names import class_names_for
from lightning_neurogram.tasks.classification.reading import read_classifier, width_of
from lightning_neurogram.tasks.logits import standard_logits
from lightning_neurogram.tasks.observed import Columns, Observed
from lightning_neurogram.tasks.subsample import smallest_tier
from lightning_neurogram.tasks.trial import OtherTrials, Trial, are_equal

_EXAMPLES_TO_CONFIRM, _SIGNIFICANCE = 25, 1e-4  # For `_beats_chance`: examples per class, and the highest p-value.
_ANY_CLASS = 2**62  # A number of classes that no label exceeds.
_MOST_CLASSES_WITHOUT_LOGITS = 100_000


@dataclass(frozen=True, eq=False)
class BoundClassification(BoundTask):
    """One label, or one row of labels, per example.

    Attributes:
        width: The number of the model's outputs per example; 0 if no output has a classifier's shape.
        form: How the labels are written.
        trial_targets: The labels of the trial's batch.
        has_probabilities: The outputs are the logits of the labels' classes. This can be false even with predictions,
            if the step makes those by a rule of its own.
        has_all_classes: No batch can bring a new class, so the labels need not be copied to the host to look for one.
        is_activation: The output comes from a ReLU or the like, so it is more likely a hidden layer than logits.
    """

    width: int = 0
    form: LabelForm = LabelForm()  # noqa: RUF009
    class_names: Sequence[str] = ()
    trial_targets: np.ndarray | None = None
    has_probabilities: bool = True
    has_all_classes: bool = True
    is_activation: bool = False

    @classmethod
    def bind(cls, trial: Trial, task: Any, others: OtherTrials) -> Self:
        reading = read_classifier(trial, task, others)
        readout, logits = reading.readout, reading.logits
        observer = trial.repeated(Focus(readout))
        facts = None if logits is None else trial.seen.provenance[logits]
        if facts and facts.probabilities and observer.logits is not None and logits is not None:
            # The two differ if the observer could take the logits from before the softmax.
            readout = replace(readout, are_probabilities=are_equal(observer.logits, logits))
        width = 0 if logits is None else width_of(logits, trial.examples) or 0
        targets = None if observer.targets is None else _per_example(as_array(observer.targets), observer.examples)
        bound = cls(trial, trial.task_with_keys(task), readout, trial_logits=logits, width=width, trial_targets=targets)
        is_activation = bool(facts and facts.never_negative and not facts.probabilities)
        return replace(bound, labelled=bound._form_of(targets) is not None, is_activation=is_activation)

    @property
    def has_head(self) -> bool:
        return bool(self.width) and (self.readout.is_confirmed or not self.is_activation)

    @property
    def depends_on_data(self) -> bool:
        return self.labelled and self.has_all_classes and not self.has_probabilities

    def reason_not_to_score(self) -> str | None:
        if not self.labelled or self.has_predictions:
            return super().reason_not_to_score()
        return f"the model makes no predictions that could be scored ({self.remarks()[0]})"

    def sampling(self, request: Request, groupings: Sequence[Grouping]) -> SamplingSpec:
        for source in (chain(grouping)[-1] for grouping in groupings):
            if isinstance(source, Label) and not self.labelled:  # Raise now, and not after a scan of all the data.
                raise no_labels(source.name)
        return replace(
            self.basic_sampling(request.options.max_examples, groupings),
            per_group=request.sampled_per_group,
            labels=self.readout.labels if self.labelled else None,
            classes=max(self.width, 2) if self.labelled and self.readout.labels is None else None,
            is_binary=self.width == 1,
        )

    def fitted(self, drawn: Drawn, request: Request, groupings: Sequence[Grouping], dataset: Any) -> Self:
        targets = drawn.targets if drawn.targets is not None else self.trial_targets
        form = self._form_of(targets) if self.labelled else None
        labels = _classes_of(targets) if form and targets is not None else 0
        dataset, outputs = dataset if drawn.trusts_dataset else None, max(self.width, 2)
        bound = replace(self, labelled=form is not None, form=form or LabelForm(), classes=outputs)
        is_asked = asks_for_predictions(groupings) or (request.trusts_output and form is None)
        is_confirmed = bool(self.width) and (self.readout.is_confirmed or is_asked)
        has_predictions = is_confirmed or bound._looks_like_logits(labels, request, dataset, drawn.sample)
        is_plain_head = self._could_be_logits and self.trial.route == "forward" and not self.is_activation
        if labels > outputs and self.readout.targets is None and (has_predictions or is_plain_head):
            raise NeurogramError(
                f"The held-out data has the label {labels - 1}, but the model has {self.width} outputs, "
                f"for the labels 0 to {self.width - 1}. If they are an embedding, pass task=Features(). "
                f"{ADAPTER_HELP}"
            )
        # A rule of the step's own, such as a lookup, may number the classes otherwise than the outputs do.
        same_classes = labels <= outputs and (self.width == 1 or (labels == outputs and self.readout.loss == "classes"))
        has_probabilities = has_predictions and (not self.readout.has_decisions or same_classes)
        classes = outputs if has_probabilities else max(labels, len(request.class_names or ()))
        has_all_classes = has_probabilities or (
            drawn.has_all_labels and not has_predictions and not self.readout.targets
        )
        bound = replace(bound, has_probabilities=has_probabilities, has_all_classes=has_all_classes)
        if classes > _MOST_CLASSES_WITHOUT_LOGITS and not has_predictions:
            raise NeurogramError(f"{self.readout.labels} goes up to {labels - 1}, so it is no label. {ADAPTER_HELP}")
        names = class_names_for(request, dataset, self.runner.model, classes)
        readout = self.readout if has_predictions or not form or self.width == 1 else replace(self.readout, logits=None)
        return replace(bound, readout=readout, has_predictions=has_predictions, classes=classes, class_names=names)

    def info(self, general: SampleInfo) -> SampleInfo:
        return replace(
            general,
            class_names=list(self.class_names),
            multilabel=self.form.multilabel,
            has_probabilities=self.has_probabilities,
        )

    def plan(self, layer: Layer, align: bool | str, mask: bool) -> LayerPlan:
        has_target = self.readout.logits is not None
        return LayerPlan.of(layer, has_target and align, has_target and mask)

    def classes_in(self, observer: Observer) -> int:
        if self.has_all_classes or not self.labelled or observer.targets is None:
            return 0
        columns = (column for column in (observer.targets, observer.decisions) if column is not None)
        return max(_classes_of(_per_example(as_array(column), observer.examples)) for column in columns)

    @property
    def targets(self) -> Targets:
        return (
            "none" if not (self.labelled and self.has_predictions) else "classes" if self.form.multilabel else "class"
        )

    def observe(self, observer: Observer, columns: Columns) -> Observed:
        examples = self._examples(observer, columns)
        return Observed([(examples, self.with_saliency(observer))], examples.scores())

    def saliency(self, observer: Observer) -> dict[str, Tensor]:
        with torch.enable_grad():
            logits = self._logits(observer)
            score = (logits * torch.zeros_like(logits).scatter_(1, logits.argmax(1, keepdim=True), 1)).sum()
        return observer.saliency(score)

    def tally(self, observer: Observer, columns: Columns) -> Tensor:
        examples = self._examples(observer, columns)
        _, right, labelled = examples.score_predictions(Members.of(examples.predicted))
        if examples.multilabel and examples.targets is not None and examples.probabilities is not None:
            known = examples.targets >= 0
            right = (((examples.probabilities > 0.5) == (examples.targets > 0.5)) & known).float().mean(1)
            labelled = known.float().mean(1)
        return torch.stack([(examples.weights * right).sum(), (examples.weights * labelled).sum()])

    def meaning_of_scores(self) -> str:
        if self.targets != "classes":
            return ""
        return "That is of each yes or no for each label. By label, it is the share of its examples that get it."

    def remarks(self) -> list[str]:
        if self.has_predictions and not self.has_probabilities:
            return ["the step's own rule gives the predictions, so there is no confidence"]
        if self.has_predictions or not self.labelled:
            return []
        doubt = f"nothing confirms that the model's {self.width} outputs are the logits of the {self.classes} labels"
        if not self.width or self.readout.loss == "regression":
            return ["the model gives no logits for these labels, so there is no alignment, accuracy or confidence"]
        return [f"{doubt}, so there is no alignment, accuracy or confidence (task=Classification() confirms it)"]

    def _examples(self, observer: Observer, columns: Columns) -> Examples:
        probabilities, labels, rows = None, torch.full_like(columns.indices, NO_GROUP), None
        if self.has_probabilities:
            logits = self._logits(observer).detach()
            probabilities = logits.sigmoid() if self._has_a_sigmoid_per_class else logits.softmax(1)
        if self.labelled:
            if observer.targets is None:
                raise NeurogramError("The step did not get to the labels that it had in the first batch")
            targets = torch.as_tensor(observer.targets).to(labels.device).reshape(observer.examples, -1)
            labels, rows = self.form.read(targets, self.classes if self.has_all_classes else _ANY_CLASS)
        classes = len(columns.groups.info.class_names) if columns.groups else self.classes
        decisions, weights = observer.decisions, columns.weights_of_those_run(observer)
        if decisions is not None:
            decisions = self.form.read(decisions.reshape(-1, 1).to(labels.device), _ANY_CLASS)[0].clamp(0, classes - 1)
        return Examples(
            columns.indices, weights, columns.halves, probabilities, labels, rows, self.form.multilabel,
            columns.metadata, observer.batch, decisions=decisions, class_count=classes,
        )  # fmt: skip

    def _logits(self, observer: Observer) -> Tensor:
        """[examples, classes], whatever form the model's output has."""
        logits = observer.logits
        if logits is None or logits.numel() != observer.examples * self.width:
            found = "no logits" if logits is None else f"logits of the shape {list(logits.shape)}"
            raise NeurogramError(f"The model gave {found} for {observer.examples} examples of {self.width} outputs")
        has_sigmoids = self.width == 1 or self._has_a_sigmoid_per_class
        return standard_logits(logits.reshape(observer.examples, -1), self.readout.are_probabilities, has_sigmoids)

    @property
    def _has_a_sigmoid_per_class(self) -> bool:
        return self.form.multilabel or (self.readout.loss == "binary" and self.width > 1)

    @property
    def _could_be_logits(self) -> bool:
        return self.width > 0 and self.readout.loss != "regression"

    def _looks_like_logits(self, labels: int, request: Request, dataset: Any, sample: Sample) -> bool:
        """Whether an output that nothing confirms has an entry per label or per class name, or is mostly right."""
        outputs = max(self.width, 2)
        if not self._could_be_logits or labels > outputs:
            return False
        return (
            (labels == outputs and not self.is_activation)
            or len(request.class_names or listed_class_names(dataset, self.runner.model, outputs) or ()) == outputs
            or (self.labelled and self._beats_chance(sample))
        )

    def _form_of(self, targets: np.ndarray | None) -> LabelForm | None:
        """How `targets` are written; None if they cannot be this model's class labels."""
        form = label_form(targets, getattr(self.task, "multilabel", None), self.readout.loss == "binary")
        if self.width == 1 and targets is not None and targets.ndim == 1:
            form = label_form(targets, binary=True) if form else None
            is_count = np.nanmax(targets) > 1 and self.readout.targets is None
            return None if is_count else form
        is_misfit = targets is not None and targets.ndim == 2 and self.readout.is_confirmed
        return None if is_misfit and targets is not None and targets.shape[1] != self.width else form

    def _beats_chance(self, sample: Sample) -> bool:
        """Whether the output's `argmax` is right significantly often, and more than halfway from chance to always."""

        def pairs(batch: Batch) -> np.ndarray:
            observer = replayed(self.runner, Focus(self.readout), batch)
            examples = self._examples(observer, self.columns_of(sample, batch))
            return torch.stack([examples.labels, examples.predicted], 1)[examples.weights > 0].cpu().numpy()

        own = sample.map(pairs, smallest_tier(sample, _EXAMPLES_TO_CONFIRM))
        labels, predicted = np.concatenate([part for parts in sample.ranks.gather(own) for part in parts]).T
        labels, predicted = labels[labels >= 0], predicted[labels >= 0]
        shares = [np.bincount(column, minlength=self.classes) / max(len(column), 1) for column in (labels, predicted)]
        chance, right = float(shares[0] @ shares[1]), int((labels == predicted).sum())
        return right > len(labels) * (1 + chance) / 2 and stats.binom.sf(right - 1, len(labels), chance) < _SIGNIFICANCE


def asks_for_predictions(groupings: Sequence[Grouping]) -> bool:
    """Whether any grouping may need predictions. A user who asks for one confirms that the output is logits."""
    return not all(isinstance(chain(grouping)[-1], Label | Metadata | Random | Weighted) for grouping in groupings)


def _per_example(targets: np.ndarray, examples: int) -> np.ndarray:
    """Reshapes the targets to [examples] or [examples, classes], if their size allows."""
    fits = targets.size and targets.size % examples == 0 and (len(targets) == examples or examples == 1)
    is_flat = targets.ndim <= 2 or targets.size == examples
    return as_array(targets.reshape(examples, -1)) if fits and is_flat else targets


def _classes_of(targets: np.ndarray) -> int:
    """The number of classes that the targets imply; at least two for class numbers."""
    return targets.shape[1] if targets.ndim == 2 else int(np.nanmax(targets.astype(float).round(), initial=1)) + 1
