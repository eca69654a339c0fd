"""The calls by which a step scores its predictions: losses, `argmax`, and the comparison with the labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

LossKind = Literal["classes", "binary", "ctc", "regression"]

_LOSSES: dict[str, LossKind] = {
    **dict.fromkeys(("cross_entropy", "nll_loss", "multi_margin_loss"), "classes"),
    **dict.fromkeys(("binary_cross_entropy", "binary_cross_entropy_with_logits"), "binary"),
    **dict.fromkeys(("soft_margin_loss", "multilabel_soft_margin_loss"), "binary"),
    **dict.fromkeys(("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"), "regression"),
    **dict.fromkeys(("poisson_nll_loss", "gaussian_nll_loss"), "regression"),
    "ctc_loss": "ctc",
}
SQUASHING = ("softmax", "log_softmax", "sigmoid")
RANKING = ("argmax", "max", "topk")
FLATTENING = ("view", "reshape", "flatten", "ravel")
_PAIRS: dict[str, "_Kind"] = {"eq": "comparison", "sub": "difference", "mul": "product"}
_WATCHED = frozenset({*_LOSSES, *SQUASHING, *RANKING, *FLATTENING, *_PAIRS, "one_hot", "gather", "getitem"})
_Kind = Literal["loss", "argmax", "comparison", "difference", "product", "one_hot"]


@dataclass(frozen=True)
class Location:
    """Where a tensor appears in a pass: in the nth call of a kind, in a model's nth "output", or at a named "site"."""

    kind: _Kind | Literal["site", "output"]
    key: int | str = 0


RETURNED = Location("output", "returned")  # What the whole call returns.


@dataclass(frozen=True, eq=False)
class ScoringCall:
    """One call that scores predictions, with its arguments.

    For a comparison, a product, a difference or a regression loss, `predictions` and `targets` are just the first and
    the second argument, so they may be the other way round.

    Attributes:
        predictions: The logits, if the call's argument came straight from a softmax or a sigmoid.
        targets: Negative where the call ignores them; NaN in a regression.
        blank: The `blank` of a CTC loss.
        frames: Its `input_lengths`.
        target_lengths: Its `target_lengths`.
        grid: The shape that the targets had, if they were flattened for the loss.
        classes_last: The predictions have their classes on the last axis, and not on the second.
        ignored: The loss's `ignore_index`.
        is_logarithm: The predictions are logarithms, as for a Poisson loss.
    """

    location: Location
    predictions: Tensor
    targets: Tensor | None = None
    loss: LossKind | None = None
    function: str = ""
    blank: int = 0
    frames: Any = None
    target_lengths: Any = None
    grid: tuple[int, ...] | None = None
    classes_last: bool = False
    ignored: int = -1
    is_logarithm: bool = False


class ScoringCalls:
    """Recognises the scoring calls among the torch functions of one pass."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._squashed: tuple[Tensor, Tensor] | None = None
        self.has_looked_back = False  # `logits_behind` has used a softmax's input, maybe from inside the model.
        self._grids: dict[int, tuple[int, ...]] = {}
        self._masked: list[tuple[Tensor, Tensor, Tensor]] = []

    def recognise(
        self, function: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any, in_step: bool
    ) -> ScoringCall | None:
        """Returns the call if it scores predictions, and notes the softmaxes, reshapes and masks that may lead to one.

        `in_step` is true in the step's own code. Inside the model, only losses count; an `argmax` there does not.
        """
        if not args or not isinstance(first := args[0], Tensor):
            return None
        second = args[1] if len(args) > 1 else None
        if function in SQUASHING and result is not first:
            self._squashed = first, result
        elif function in FLATTENING:
            if result.ndim == 1 < first.ndim:
                self._grids[len(result)] = tuple(first.shape)
        elif function in _LOSSES and isinstance(second, Tensor):
            return self._loss(function, args, kwargs)
        elif function == "getitem" and isinstance(second, Tensor) and second.dtype == torch.bool:
            self._masked = [*self._masked[-3:], (result, first, second)]
        elif not in_step:
            return None
        elif function == "gather" and self.logits_behind(first) is not first and result.numel() == len(first):
            targets = args[2] if len(args) > 2 else kwargs["index"]  # Cross-entropy written with `gather`.
            return ScoringCall(self._next("loss"), self.logits_behind(first), targets, "classes", "gather")
        elif function in RANKING and first.is_floating_point() and first.ndim > 1:
            if function == "topk" or isinstance(second, int) or {"dim", "axis"} & kwargs.keys():
                return ScoringCall(self._next("argmax"), self.logits_behind(first), function=function)
        elif function == "one_hot":
            return ScoringCall(self._next("one_hot"), first, first)
        elif function in _PAIRS and isinstance(second, Tensor) and first.ndim and second.ndim:
            is_broadcast = function == "sub" and first.shape[:-1] == second.shape[:-1] and first.ndim > 1
            if first.numel() == second.numel() or is_broadcast:
                return ScoringCall(self._next(_PAIRS[function]), first, second)
        return None

    @staticmethod
    def may_concern(function: str) -> bool:
        return function in _WATCHED

    @staticmethod
    def is_loss(function: str) -> bool:
        return function in _LOSSES

    def logits_behind(self, tensor: Tensor) -> Tensor:
        """For a view of the last softmax's or sigmoid's output, the same view of its input. Otherwise the tensor."""
        if self._squashed is None:
            return tensor
        logits, squashed = self._squashed
        if tensor.numel() != squashed.numel() or tensor.data_ptr() != squashed.data_ptr():
            return tensor
        self.has_looked_back = True
        if tensor.shape == squashed.shape and tensor.stride() == squashed.stride():
            return logits
        return logits.contiguous().as_strided(tensor.shape, tensor.stride()) if squashed.is_contiguous() else tensor

    def _loss(self, function: str, args: Sequence[Any], kwargs: dict[str, Any]) -> ScoringCall:
        """Reads a loss's arguments. If the step picked some rows by a mask, it restores the full predictions."""
        kind, (predictions, targets) = _LOSSES[function], args[:2]
        location = self._next("loss")
        if kind == "ctc":
            blank = args[4] if len(args) > 4 else kwargs.get("blank", 0)
            return ScoringCall(location, self.logits_behind(predictions), targets, kind, function, blank, *args[2:4])
        if (ignored := kwargs.get("ignore_index", -1)) >= 0 and not targets.is_floating_point():
            targets = targets.long().masked_fill(targets == ignored, -1)
        if function == "soft_margin_loss":
            targets = (targets > 0).to(targets)
        classes_last = False
        for subset, whole, mask in self._masked:
            if subset is predictions and len(targets) == len(subset):  # The step left some out by a mask.
                missing = torch.nan if kind == "regression" else -1
                kept = targets.float() if kind == "regression" else targets
                targets = kept.new_full((*mask.shape, *kept.shape[1:]), missing).index_put_((mask,), kept)
                predictions, classes_last = whole, True
        predictions = predictions if kind == "regression" else self.logits_behind(predictions)
        grid = self._grids.get(len(targets)) if targets.ndim == 1 else None
        return ScoringCall(
            location,
            predictions,
            targets,
            kind,
            function,
            grid=grid,
            classes_last=classes_last,
            ignored=ignored,
            is_logarithm=function == "poisson_nll_loss" and kwargs.get("log_input", True),
        )

    def _next(self, kind: _Kind) -> Location:
        self._counts[kind] += 1
        return Location(kind, self._counts[kind] - 1)
