"""The `Observer` takes activations, logits and labels from any code that runs the model on a batch.

It serves both a real validation step that is watched, and a step that is replayed on a copy of the model.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn.utils.rnn import pad_packed_sequence

from lightning_neurogram.capture.activity import Activity
from lightning_neurogram.capture.data.batches import Batch, map_tensors
from lightning_neurogram.capture.model.copying import copied
from lightning_neurogram.capture.model.layers import Layer, Owners
from lightning_neurogram.capture.model.row_order import RowOrder, in_batch_order
from lightning_neurogram.capture.model.runner import PrivateModel, Runner
from lightning_neurogram.capture.model.scoring_calls import RETURNED, Location, ScoringCall, ScoringCalls
from lightning_neurogram.capture.model.tracing import ModuleTree, Needs, Site, StepFinished, Tracer, base_name
from lightning_neurogram.capture.padding import padding_in_call, valid_positions
from lightning_neurogram.capture.readout import Reader, Readout, logits_in
from lightning_neurogram.integrations.torch_internals import is_distributed
from lightning_neurogram.results.profiles import INPUT


@dataclass(frozen=True)
class Focus:
    """What an `Observer` should record.

    Attributes:
        readout: Where to find the logits and the labels.
        layers: The layers whose activations are wanted.
        salient: The layers that need gradients. They are attached to the autograd graph even if they are frozen.
        pools: Average each layer over its positions at once, so that its full activations can be freed.
        attached: Attach the logits to the autograd graph even if no layer is salient.
        fingerprints: Computes a batch's fingerprints. It is called before the step, which may change the batch.
    """

    readout: Readout
    layers: Sequence[Layer] = ()
    salient: Collection[str] = ()
    pools: bool = False
    attached: bool = False
    fingerprints: Reader | None = None


@dataclass(frozen=True)
class _Call:
    """One call of a layer, on all of the examples or on a chunk of them."""

    site: Site
    examples: int
    order: Tensor | None
    values: Tensor | None
    edge: GradientEdge | None


class Observer(Tracer):
    """Records one batch. All results have their rows in the batch's order, even if the step sorts the examples.

    The batch's labels and lengths are read at once, because the step may change the batch or take keys out of it.

    Args:
        ends_early: Stop the step as soon as everything has been recorded. Only for a private copy of the model.
        is_whole: False if the batch holds only the model's inputs so far; `complete` then supplies the rest.
        needs: From `needs_like_this` of an earlier batch, so that fewer hooks are set.

    Attributes:
        activity: By layer, the activations, without saliency.
        left_out: For each layer that has no activity, the reason.
        logits: Attached to the autograd graph if any layer is salient. None if the step did not reach them.
        summary: The result of `Readout.summarise`, which is kept in place of the logits.
        runs: How many calls of the model had finished when the logits were taken.
        loss: The call that the targets were taken from, if any.
        decisions: The step's own predictions, if `Readout.has_decisions`.
        kept: The rows of the batch that the model was run on, if the step sorted them or left some out.
        failure: An error in observing a real step. It is stored and not raised, so that the step can go on.
    """

    def __init__(
        self,
        tree: ModuleTree,
        focus: Focus,
        batch: Any,
        ends_early: bool = False,
        is_whole: bool = True,
        needs: Needs | None = None,
    ) -> None:
        super().__init__(tree, needs_gradients=focus.attached or bool(focus.salient), needs=needs)
        readout = focus.readout
        self.focus, self.examples, self._ends_early = focus, readout.count(batch), ends_early
        self.batch = map_tensors(batch, lambda tensor: tensor)
        self.targets = copied(readout.labels(batch)) if readout.labels and not readout.targets and is_whole else None
        self.lengths = readout.lengths(batch) if readout.lengths else None
        self.fingerprints = focus.fingerprints(batch) if focus.fingerprints else None
        self.activity: dict[str, Activity] = {}
        self.left_out = {layer.name: "it does not run for every batch" for layer in focus.layers}
        self.logits: Tensor | None = None
        self.summary: tuple[Tensor, ...] | None = None
        self._logits_awaiting_targets: Tensor | None = None
        self._is_visiting = False  # The observer's own torch calls must not be taken for the step's.
        # What `needs_like_this` reports. The dict is an ordered set.
        self._used_function_site = False
        self._used_modules: dict[nn.Module, None] = {}
        self._used_functions_in_model = readout.reorders
        self.runs = self._outputs = 0
        self.loss: ScoringCall | None = None
        self.decisions: Tensor | None = None
        self.kept: Tensor | None = None
        self.failure: Exception | None = None
        self._layers = {layer.name: layer for layer in focus.layers}
        self._owners = {fold: fold.field(batch) for layer in focus.layers if isinstance(fold := layer.fold, Owners)}
        self._awaited = {readout.logits, readout.targets, *(Location("site", name) for name in self._layers)} - {None}
        self._scoring = ScoringCalls()
        self._rows = RowOrder(batch, self.examples) if readout.reorders else None
        self._layer_calls: dict[str, list[_Call]] = defaultdict(list)
        self._padding_is_given = self.lengths is not None

    def observe(self, call: Callable[[], Any]) -> Any:
        """Runs `call` under observation, and returns its result."""
        output = self.trace(call)
        if self.focus.readout.logits == RETURNED:
            self._take_logits(logits_in(output, self.focus.readout.position))
        self._used_functions_in_model |= self._scoring.has_looked_back
        self._scoring, self._rows = ScoringCalls(), None
        return output

    def needs_like_this(self) -> Needs | None:
        """The hooks that are enough for later batches like this one. None if they must be traced in full."""
        if self._used_function_site or self._awaited or self.left_out or self.failure or self.input is None:
            return None
        return Needs(self._used_modules, self._used_functions_in_model)

    def complete(self, batch: Any) -> None:
        """Supplies the whole batch, with its labels, to an observer that was made with `is_whole=False`."""
        readout, self.batch = self.focus.readout, batch
        if readout.labels and not readout.targets:
            self.targets = readout.labels(batch)
            self._take_logits(self._logits_awaiting_targets)

    def saliency(self, score: Tensor, keep_graph: bool = False) -> dict[str, Tensor]:
        """By layer, the absolute gradient of `score`. Layers that it does not depend on are left out."""
        calls = [(name, call) for name in self.activity for call in self._layer_calls[name] if call.edge is not None]
        if not calls or not score.requires_grad:
            return {}
        edges: Any = [call.edge for _, call in calls]
        gradients = torch.autograd.grad(score, edges, allow_unused=True, retain_graph=keep_graph)
        parts: dict[str, list[Any]] = defaultdict(list)
        for (name, call), gradient in zip(calls, gradients, strict=True):
            dense = None if gradient is None else call.site.dense(_absolute(gradient))
            parts[name].append(None if dense is None else self._layers[name].arrange(dense, call.examples))
        whole = {name: _joined(own) for name, own in parts.items() if all(part is not None for part in own)}
        orders = {name: call.order for name, call in calls}
        return {name: in_batch_order(one, orders[name], self.examples).float() for name, one in whole.items()}

    def visit(self, site: Site, tensor: Tensor) -> Tensor:
        """Records the site if it is a wanted layer or has the logits."""
        if tensor is self.input:
            self.kept = self._order_at(site, tensor)
        # A repeated call counts for the first one's layer if that has seen only a chunk of the batch.
        name = site.name if site.name in self._layers else base_name(site.name)
        is_layer = name in self._layers and Location("site", name) in self._awaited
        is_layer = is_layer and (name == site.name or bool(self._layer_calls[name]))
        is_logits = Location("site", site.name) == self.focus.readout.logits and bool(self._awaited)
        arrived = [site.name] if is_logits else []
        if (is_layer or is_logits) and site.name != INPUT:
            self._used_function_site |= site.module is None
            self._used_modules |= {site.module: None} if site.module is not None else {}
        self._is_visiting = True
        try:
            if is_layer:
                tensor, is_complete = self._take_layer(self._layers[name], site, tensor)
                arrived += [name] * is_complete
            if is_logits:
                self._take_logits(tensor)
        except Exception as error:
            self._fail(error)
        self._is_visiting = False
        for one in arrived:
            self._mark_seen(Location("site", one))
        return tensor

    def saw_module(self, module: nn.Module, kwargs: dict[str, Any]) -> None:
        mask = kwargs.get("attention_mask")
        if not self._padding_is_given and isinstance(mask, Tensor) and mask.ndim == 2:
            self.lengths, self._padding_is_given, self._used_modules[module] = self._in_order(mask), True, None
        if self.input is None or self.tree.weighted.isdisjoint(self.stack[:-1]):
            self._used_modules[module] = None

    def saw_output(self, output: Any) -> None:
        self._outputs += 1
        if (location := Location("output", self._outputs - 1)) in self._awaited:
            self._is_visiting = True
            try:
                self._take_logits(logits_in(output, self.focus.readout.position))
            except Exception as error:
                self._fail(error)
            self._is_visiting = False
            self._mark_seen(location)

    def saw_call(self, function: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        """Follows the row order and the padding, and records the call if the readout names it."""
        if not self._awaited and self.focus.readout.logits != RETURNED:
            return
        try:
            if self._rows is not None:
                self._rows.note(function, args, kwargs, result)
            if self.lengths is None and (padding := padding_in_call(function, args, kwargs)) is not None:
                self.lengths = self._in_order(padding, like=result[0] if isinstance(result, tuple) else result)
                self._used_functions_in_model = True
            if self._is_visiting or not self._scoring.may_concern(function):
                return
            call = self._scoring.recognise(function, args, kwargs, result, not self.is_inside_model)
            self._used_functions_in_model |= call is not None and self.is_inside_model
            if call is None or call.location not in self._awaited:
                return
            self._take_call(call, args)
        except Exception as error:
            self._fail(error)
        else:
            self._mark_seen(call.location)

    def _take_call(self, call: ScoringCall, args: Sequence[Any]) -> None:
        """Takes the logits, the targets or both from the arguments of a loss or a comparison."""
        readout, side = self.focus.readout, self.focus.readout.target_side
        sides: list[Any] = [call.predictions, call.targets]
        # The row order is known for the call's own arguments, and `sides` may be new tensors derived from them.
        likes = sides if call.function == "gather" else args
        is_a_pair = call.location == readout.logits == readout.targets
        if is_a_pair and readout.summarise is not None:
            self._take_summary(call.predictions, call.targets, call.grid, args[0])
            return
        if readout.summarise is not None:
            self.targets = sides[side]
            self._take_logits(self._logits_awaiting_targets)
            return
        if call.location == readout.logits:
            at = 1 - side if is_a_pair or call.location.kind == "difference" or call.loss == "regression" else 0
            self._take_logits(sides[at], like=args[at])
        if call.location == readout.targets and call.targets is not None:

            def taken(side: int) -> Tensor:
                if readout.loss == "regression":
                    return self._in_order(sides[side].detach().float(), likes[side], missing=torch.nan).clone()
                return self._in_order(sides[side].detach(), likes[side], missing=-1).clone()

            self.loss, self.targets = call, taken(side)
            self.targets = self.targets + readout.target_offset if readout.target_offset else self.targets
            self.decisions = taken(1 - side) if readout.has_decisions else None

    def _take_logits(self, tensor: Tensor | None, like: Tensor | None = None) -> None:
        """Stores the logits or their summary. For a summary, the logits are held until the targets arrive."""
        if tensor is None:
            return
        readout, like = self.focus.readout, tensor if like is None else like
        with torch.set_grad_enabled(self.needs_gradients):
            logits = tensor if readout.loss == "regression" else self._scoring.logits_behind(tensor)
        if readout.summarise is None:  # A copy, since the step may go on to change its own.
            with torch.set_grad_enabled(self.needs_gradients):
                self.logits, self.runs = self._in_order(logits.to(torch.float32, copy=True), like), self._outputs
        elif self.targets is None:
            self._logits_awaiting_targets = logits
        else:
            order = None if self._rows is None or readout.targets else self._rows.of(like)
            self._logits_awaiting_targets = None
            self._take_summary(logits, self.targets if order is None else self.targets[order], None, like)

    def _take_summary(self, logits: Tensor, targets: Any, grid: tuple[int, ...] | None, like: Tensor) -> None:
        assert self.focus.readout.summarise is not None
        parts = self.focus.readout.summarise(logits.detach(), targets, grid)
        self.summary, self.runs = tuple(self._in_order(part, like, missing=-1) for part in parts), self._outputs

    def _take_layer(self, layer: Layer, site: Site, tensor: Tensor) -> tuple[Tensor, bool]:
        """Records one call of a layer.

        Returns:
            The tensor for the model to go on with, and whether the layer is done: false if more chunks may follow.
        """
        if is_distributed(tensor):
            self.left_out[layer.name] = "it is split over the ranks"
            return tensor, True
        dense, order, calls = site.dense(tensor.detach()), self._order_at(site, tensor), self._layer_calls[layer.name]
        wanted = self.examples if self.kept is None else len(self.kept)
        is_chunk = layer.fold is None and order is None and dense.ndim == len(layer.axes)
        count = min(dense.shape[layer.axes[0]], wanted) if is_chunk else wanted
        values, owners = layer.arrange(dense, count), self._owners_of(layer)
        self.left_out[layer.name] = "not every example reaches it, or its shape changed"
        if values is None or (owners is not None and len(owners) != len(values)):
            return tensor, True
        if owners is not None:
            self.activity[layer.name] = Activity(values).by_owner(owners, self.examples)
            del self.left_out[layer.name]
            return tensor, True
        edge = None
        if layer.name in self.focus.salient and torch.is_grad_enabled():
            # Adding zero makes a new autograd node. A frozen layer has none, and a view loses its own if overwritten.
            if not tensor.requires_grad or (layer.overwritten and not site.in_place):
                zero = tensor.new_zeros((), requires_grad=True)
                tensor = tensor.add_(zero) if site.in_place else tensor + zero
            edge = get_gradient_edge(tensor)
        is_held = count < wanted or not self.focus.pools
        values = values.to(torch.float32, copy=layer.overwritten) if is_held else values
        order = order if order is not None and len(order) == count else None
        calls.append(_Call(site, count, order, values if count < wanted else None, edge))
        if (seen := sum(call.examples for call in calls)) == wanted:
            values = _joined([values if call.values is None else call.values for call in calls])
            values = in_batch_order(values, order, self.examples)
            activity = Activity(values, valid=self._valid(layer, site, values, order))
            self.activity[layer.name] = activity.pooled(layer.never_negative) if self.focus.pools else activity
            del self.left_out[layer.name]
        return tensor, seen >= wanted

    def _order_at(self, site: Site, tensor: Tensor) -> Tensor | None:
        return None if self._rows is None else site.order(self._rows.of(tensor))

    def _in_order(self, rows: Tensor, like: Any = None, missing: float = 0) -> Tensor:
        """Puts `rows` in the batch's order. They are now in the order of `like`, if that is given."""
        order = None if self._rows is None else self._rows.of(rows if like is None else like)
        return (
            rows
            if order is None or rows.shape[:1] != order.shape
            else in_batch_order(rows, order, self.examples, missing)
        )

    def _valid(self, layer: Layer, site: Site, values: Tensor, order: Tensor | None) -> Tensor | None:
        """[examples, *positions], false on padding; None if no padding is known."""
        if site.packed is not None:
            steps = site.packed.data.new_ones(len(site.packed.data), dtype=torch.bool)
            valid = pad_packed_sequence(site.packed._replace(data=steps), batch_first=True)[0]
            self.lengths = in_batch_order(valid, order, self.examples)
            return self.lengths
        axis = self.focus.readout.padded_axis
        # Folded rows add a last axis. Either that is the padded one, or the padded one is now one further from the end.
        if layer.fold is not None:
            are_steps = self.input is not None and values.shape[-1] in self.input.shape[:3] and axis < -1
            axis = -1 if are_steps or values.ndim == 3 else axis - 1
        return valid_positions(self.lengths, values, self.input, axis=axis)

    def _owners_of(self, layer: Layer) -> Tensor | None:
        if not isinstance(layer.fold, Owners):
            return None
        values = self._owners[layer.fold].long()
        return torch.repeat_interleave(values) if layer.fold.counts else values

    def _mark_seen(self, location: Location) -> None:
        """Ticks off a location. After the last one, a replayed step is stopped."""
        self._awaited.discard(location)
        if self._ends_early and not self._awaited:
            raise StepFinished

    def _fail(self, error: Exception) -> None:
        if self._ends_early:
            raise error
        self.failure, self._awaited = error, set()


def replayed(runner: Runner, focus: Focus, batch: Batch) -> Observer:
    """Runs the batch on a private copy of the model, until everything in `focus` has been recorded."""
    return runner.privately(lambda private: observed(private, focus, batch))


def observed(private: PrivateModel, focus: Focus, batch: Batch) -> Observer:
    """As `replayed`, on a copy that the caller has made."""
    content = private.prepare(batch)
    observer = Observer(ModuleTree(private.model), focus, content, ends_early=True)
    observer.observe(lambda: private.call(content))
    return observer


def _joined(chunks: list[Tensor]) -> Tensor:
    return chunks[0] if len(chunks) == 1 else torch.cat(chunks)


def _absolute(gradient: Tensor) -> Tensor:
    """In place, unless it is an expanded view, as the gradient of a sum is."""
    return gradient.abs_() if gradient.is_contiguous() else gradient.abs()
