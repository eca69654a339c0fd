"""The trial pass, which finds a model's layers, the meaning of their axes, and the step's losses and comparisons."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any, Literal

from torch import Size, Tensor, nn

from lightning_neurogram.capture.data.batches import leaves_of, map_tensors
from lightning_neurogram.capture.model.layers import Layer, Owners
from lightning_neurogram.capture.model.provenance import (
    CONVOLUTIONS,
    DENSE,
    PRODUCTS,
    RECURRENT,
    RESHAPING,
    Facts,
    Provenance,
    tensors_in,
)
from lightning_neurogram.capture.model.row_order import RowOrder
from lightning_neurogram.capture.model.scoring_calls import SQUASHING, ScoringCall, ScoringCalls
from lightning_neurogram.capture.model.tracing import ModuleTree, Site, StepFinished, Tracer, base_name
from lightning_neurogram.integrations.torch_internals import is_inside_compiled_function, is_weight, version_of
from lightning_neurogram.results.profiles import INPUT

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
# Functions that take values out of torch, as logging does.
_EXPORTS = frozenset({"item", "tolist", "numpy", "array", "format", "repr", "reduce_ex"})
_FLIPS_AND_ROTATIONS = frozenset({"flip", "fliplr", "flipud", "rot90", "roll"})
_Fold = Literal["adjacent", "strided"]


@dataclass(frozen=True)
class _WeightedCall:
    """A call of an operation with weights, with its numbers of input and output features."""

    inputs: int
    outputs: int
    positions: int | None  # The number of axes that a convolution slides along.


@dataclass(frozen=True)
class Sighting:
    """The output of one site in the trial pass.

    Attributes:
        version: The tensor's version counter at the time, to detect later changes in place.
        weighted_calls: The number of operations with weights that had run by then.
        enclosing: The modules that were running, outermost first.
        is_rerun: The step has called this network before, such as on another view of the batch.
        order: The batch row of each of the tensor's rows; None if they are in the batch's order.
    """

    site: Site
    tensor: Tensor
    facts: Facts
    version: int
    weighted_calls: int
    enclosing: tuple[nn.Module, ...]
    is_rerun: bool
    order: Tensor | None = None

    @property
    def was_overwritten(self) -> bool:
        return version_of(self.tensor) != self.version


class Discovery(Tracer):
    """Traces a trial pass. Call `trace` first, and then the other methods.

    Once the step has computed a loss, it is stopped at the first value that it takes out of torch, as for logging.
    Sets of sightings are stored as bit masks, with bit n for `sightings[n]`.

    Attributes:
        batch: The prepared batch's parts, as they were before the step.
        examples: The number of examples that the model was run on.
        kept: Their rows in the batch, if the step sorts them or leaves some out.
        sightings: Each site's output, in the order in which they ran.
        calls: The losses, comparisons and `argmax` calls.
        outputs: What the outermost modules returned.
        repeats: The indices of those `outputs` that came from a module's second or later call.
        squashed: The inputs of each softmax and sigmoid.
        output_bytes: The size of each activation function's and innermost module's output.
    """

    def __init__(self, model: nn.Module, batch: Any, examples: int) -> None:
        super().__init__(ModuleTree(model))
        self.examples, self.batch = examples, dict(leaves_of(batch))
        self.provenance, self.scoring = Provenance(list(self.batch.values())), ScoringCalls()
        self.rows = RowOrder(batch, examples)
        self.kept: Tensor | None = None
        self.sightings: list[Sighting] = []
        self.calls: list[ScoringCall] = []
        self.outputs: list[Any] = []
        self.repeats: set[int] = set()
        self.squashed: list[Tensor] = []
        self.output_bytes: list[int] = []
        self.ran_compiled = self.has_scored = False
        self._weighted_calls: list[_WeightedCall] = []
        self._blocks: set[nn.Module] = set()
        self._parents = {child: parent for parent in self.tree.paths for child in parent.children()}
        self._merges: dict[nn.Module | None, Size] = {}
        self._folds: dict[int, _Fold] = {}
        self._packed_rows: set[int] = set()
        self._runs: Counter[nn.Module] = Counter()
        self._is_repeating = False
        self._trained = 0  # The sightings of modules with weights that want gradients.
        self._turned = 0  # The sightings whose result the step flips back.
        self._is_past_embeddings = False  # A convolution or dense layer has run. Sums before that add embeddings.

    @property
    def reorders(self) -> bool:
        return self.kept is not None or any(seen.order is not None for seen in self.sightings)

    @property
    def ran_model(self) -> bool:
        return bool(self._weighted_calls or self.outputs)

    @property
    def read_batch(self) -> bool:
        """False for a step that only draws samples from the model."""
        parts = self.batch.values()
        return not parts or any(not isinstance(part, Tensor) or self.provenance.was_used(part) for part in parts)

    def drop_values(self, others: Any) -> Any:
        """Frees the activations, which may take gigabytes, and keeps their shapes. Returns `others`, treated alike."""
        twins: dict[int, Tensor] = {}

        def shape_of(tensor: Tensor) -> Tensor:
            if not self.provenance[tensor].learned or tensor.is_nested or tensor.is_sparse:
                return tensor
            if id(tensor) not in twins:
                twins[id(tensor)] = tensor.new_zeros(()).expand(tensor.shape)
                self.provenance[twins[id(tensor)]] = self.provenance[tensor]
            return twins[id(tensor)]

        sightings = [
            replace(seen, tensor=(twin := shape_of(seen.tensor)), version=version_of(twin) - seen.was_overwritten)
            for seen in self.sightings
        ]
        self.outputs, others = map_tensors((self.outputs, others), shape_of)
        self.sightings, self.calls, self.squashed, self.scoring = sightings, [], [], ScoringCalls()
        return others

    def visit(self, site: Site, tensor: Tensor) -> Tensor:
        """Records a `Sighting` of each dense floating-point output."""
        if tensor is self.input and (kept := site.order(self.rows.of(tensor))) is not None:
            self.kept, self.examples = kept, len(kept)
        if tensor.is_floating_point() and not tensor.is_nested and not tensor.is_sparse:
            enclosing, weighted_calls = tuple(self.stack), len(self._weighted_calls)
            is_rerun = any(self._runs[module] > 1 for module in enclosing[:1])
            facts, version = self.provenance[tensor], version_of(tensor)
            order = site.order(self.rows.of(tensor))
            self.provenance.mark(tensor, len(self.sightings))
            if site.module is not None and any(weight.requires_grad for weight in site.module.parameters(False)):
                self._trained |= 1 << len(self.sightings)
            self.sightings.append(Sighting(site, tensor, facts, version, weighted_calls, enclosing, is_rerun, order))
            if site.module is not None and self._merges.get(site.module) == tensor.shape:  # It concatenates branches.
                self._blocks.add(site.module)
            if site.module is None or next(site.module.children(), None) is None:
                self.output_bytes.append(tensor.nbytes)
        return tensor

    def saw_module(self, module: nn.Module, kwargs: dict[str, Any]) -> None:
        if len(self.stack) == 1 and module in self.tree.weighted:
            self._runs[module] += 1
            self._is_repeating = self._runs[module] > 1

    def saw_output(self, output: Any) -> None:
        self.repeats |= {len(self.outputs)} if self._is_repeating else set()
        self.outputs.append(output)

    def saw_call(self, function: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        """Passes the call on to `provenance`, `rows` and `scoring`, and notes what it shows of the structure."""
        is_export = function in _EXPORTS or (function in ("float", "int") and not isinstance(result, Tensor))
        has_measured = function in ("numpy", "array") and any(call.loss for call in self.calls)
        if is_export and (self.has_scored or has_measured) and not self.is_inside_model:
            raise StepFinished
        self.provenance.note(function, args, kwargs, result)
        self.rows.note(function, args, kwargs, result)
        # A head that reads only an RNN's last state still depends on the RNN's site, which is the next sighting.
        for part in tensors_in([result]) if function in RECURRENT else ():
            self.provenance.mark(part, len(self.sightings))
        if function == "get":
            return
        self.ran_compiled = self.ran_compiled or is_inside_compiled_function()
        if function in SQUASHING and args:
            self.squashed.append(args[0])
        if call := self.scoring.recognise(function, args, kwargs, result, not self.is_inside_model):
            self.calls.append(call)
            self.has_scored |= call.loss not in (None, "regression")
        output = result[0] if isinstance(result, tuple) and result else result
        if isinstance(output, Tensor) and output.ndim > 1 and args and not output.is_nested:
            self._note_fold(function, args[0], output)
            self._note_structure(function, args, output)

    def layers(self, has_head: bool, logits: Tensor | None = None) -> tuple[list[Layer], dict[str, tuple[str, bool]]]:
        """Finds the layers that can be profiled, and marks as `natural` those that may be picked by default.

        Args:
            has_head: Whether the last weights compute predictions. If not, the last activation is a hidden layer too.
            logits: If given, layers that they do not depend on, such as a teacher's, are not `natural`.

        Returns:
            The layers, in the order in which they ran. And for each other site, by name: why it cannot be profiled,
            and whether it would have been `natural`.
        """
        # A stage's first block often has no shortcut, yet it is a block like the others.
        classes = {type(block) for block in self._blocks} - set(_CONTAINERS)
        blocks = self._blocks | {module for module in self.tree.paths if type(module) in classes}
        blocks -= {parent for seen in self.sightings if seen.site.module in blocks for parent in seen.enclosing[:-1]}
        scored = self._scored(logits)
        # The head also includes weights that run after the last scored site and before any other site.
        after = max(scored, default=-1) + 1
        weighted_calls = (
            self.sightings[after].weighted_calls - 1 if after < len(self.sightings) else len(self._weighted_calls)
        )
        weighted_calls = max([weighted_calls, *(self.sightings[number].weighted_calls for number in scored)])
        layers, left_out = [], {}
        for number, seen in enumerate(self.sightings):
            site = seen.site
            is_hidden = number in scored and 0 < seen.weighted_calls < weighted_calls + (not has_head)
            is_nonlinear = site.activation is not None or isinstance(site.module, nn.RNNBase)
            natural = is_hidden and (site.module in blocks or (is_nonlinear and blocks.isdisjoint(seen.enclosing)))
            layer = self._layer(seen, natural)
            if isinstance(layer, Layer):
                # Without a head, a layer of one unit is an output, such as a critic's score.
                natural = layer.natural and (has_head or layer.units > 1)
                is_turned = bool(self._turned >> number & 1)
                layers.append(replace(layer, natural=natural, is_relevant=number in scored, is_turned=is_turned))
            else:
                left_out[site.name] = layer, natural
        return layers, left_out

    def position_of_logits(self, output: Any) -> int:
        """The logits' index in a tuple: 0, unless the widths show that to be the head's input, and not its output."""
        if not isinstance(output, tuple | list) or not self._weighted_calls:
            return 0
        last, widths = (
            self._weighted_calls[-1],
            [part.shape[-1:] if isinstance(part, Tensor) else None for part in output],
        )
        is_features = widths[0] == (last.inputs,) != (last.outputs,) and (last.outputs,) in widths
        return widths.index((last.outputs,)) if is_features else 0  # type: ignore[arg-type]

    def axes_of(self, tensor: Tensor) -> tuple[int, ...] | None:
        """The permutation that puts an output in the order [examples, classes, *positions], if there is one."""
        seen = Sighting(Site("output"), tensor, self.provenance[tensor], 0, len(self._weighted_calls), (), False)
        axes = self._axes(seen, tensor, time_first=False) if tensor.ndim > 1 else None
        return axes if axes and tensor.shape[axes[0]] == self.examples else None

    def is_trained(self, tensor: Tensor) -> bool:
        """Whether it depends on weights that require gradients. True for any tensor if the whole model is frozen."""
        return not self._trained or bool(self.provenance[tensor].upstream & self._trained)

    def sites_behind(self, logits: Tensor | None) -> list[Site]:
        """The sites that the logits depend on, in the order in which they ran."""
        return [self.sightings[number].site for number in sorted(self._scored(logits))]

    def _scored(self, logits: Tensor | None) -> set[int]:
        """The sightings that the logits depend on. If those span several passes, only the first unflipped one's."""
        wanted = (0 if logits is None else self.provenance[logits].upstream) or self._relevant_without_logits()
        scored, names = set(), set()
        for number, seen in sorted(enumerate(self.sightings), key=lambda pair: self._turned >> pair[0] & 1):
            name, is_turned = base_name(seen.site.name), self._turned >> number & 1
            if wanted >> number & 1 and not ((seen.is_rerun or is_turned) and name in names):
                scored.add(number)
                names.add(name)
        return scored

    def _relevant_without_logits(self) -> int:
        """The sightings that matter if there are no logits: not a pass on noise, as in a GAN, or a frozen teacher's."""
        needs_source = any(seen.facts.sources and seen.weighted_calls for seen in self.sightings)
        numbered = [
            (1 << n, seen.facts) for n, seen in enumerate(self.sightings) if seen.facts.sources or not needs_source
        ]
        trained = [bit | facts.upstream for bit, facts in numbered if (bit | facts.upstream) & self._trained]
        return sum(bit for bit, _ in numbered) & (reduce(or_, trained, 0) or -1)

    def _layer(self, seen: Sighting, natural: bool) -> Layer | str:
        """The sighting as a layer, or the reason why it cannot be one."""
        site, tensor = seen.site, seen.site.dense(seen.tensor)
        tensor = tensor[None] if tensor.ndim == self.examples == 1 else tensor  # The step dropped the batch axis.
        if tensor.ndim < 2 or not tensor.numel():
            return f"its output has the shape {list(tensor.shape)}"
        time_first = any(getattr(module, "batch_first", True) is False for module in self.tree.paths)
        axes = self._axes(seen, tensor, time_first)
        rows, units, *size = [(*tensor.shape, 1)[axis] for axis in axes]
        fold: _Fold | Owners | None = None
        if rows != self.examples:
            fold = self._owners(rows) or self._folds.get(rows, "adjacent" if self.examples == 1 else None)
            if fold is None:
                return f"it has {rows} rows for {self.examples} examples, and nothing tells whose they are"
            size = [] if isinstance(fold, Owners) else [*size, rows // self.examples]
        return Layer(
            site.name,
            kind=None if site.module is None else type(site.module),
            has_weights=site.module is not None and next(site.module.parameters(recurse=False), None) is not None,
            activation=site.activation,
            axes=axes,
            units=units,
            size=tuple(size),
            fold=fold,
            tokens=fold is not None or (len(size) == 1 and axes[1] == 2 and site.name != INPUT),
            never_negative=seen.facts.never_negative,
            overwritten=seen.was_overwritten,
            sources=seen.facts.sources,
            # An activation on a 1x1 map is usually a gate, as in squeeze-and-excitation.
            natural=natural and (site.module in self._blocks or not size or max(size) > 1),
        )

    def _axes(self, seen: Sighting, tensor: Tensor, time_first: bool) -> tuple[int, ...]:
        if tensor.ndim == 2:
            return 0, 1
        if seen.site.packed is not None:
            return 0, 2, 1
        units, batch = seen.facts.unit_axis or self._unit_axis_by_reader(seen, tensor), 0
        if units != 1 and tensor.shape[1] == self.examples:
            own_order = getattr(seen.site.module, "batch_first", not time_first or seen.site.name == INPUT)
            batch = int(len(tensor) != self.examples or (tensor.ndim == 3 and not own_order))
        elif units == 1 and tensor.ndim == 3 and len(tensor) != self.examples == tensor.shape[2]:
            batch = 2
        return (batch, units, *(axis for axis in range(tensor.ndim) if axis not in (batch, units)))

    def _unit_axis_by_reader(self, seen: Sighting, tensor: Tensor) -> int:
        """Guesses the units' axis from the next weights' input size; `ndim` for images without a channel axis."""
        last = tensor.ndim - 1
        if seen.weighted_calls < len(self._weighted_calls):
            reader = self._weighted_calls[seen.weighted_calls]
            if (
                not seen.weighted_calls
                and tensor.ndim == 3
                and reader.positions != 1
                and reader.inputs != tensor.shape[2]
            ):
                return tensor.ndim
            preferred = (last, 1, 2) if reader.positions is None else (1, last, 2)
            if fitting := [axis for axis in preferred if tensor.shape[axis] == reader.inputs]:
                return fitting[0]
        return last if tensor.ndim == 3 else 1

    def _owners(self, rows: int) -> Owners | None:
        """The batch field that assigns this many rows to the examples, if there is one."""
        for field, values in self.batch.items():
            if not isinstance(values, Tensor) or values.ndim != 1 or values.is_floating_point():
                continue
            if len(values) == rows and values.unique_consecutive().tolist() == list(range(self.examples)):
                return Owners(field, counts=False)
            # Packed frames lie step by step, not example by example; and a sum may match by chance.
            is_read = self.provenance.was_used(values) and rows not in self._folds and rows not in self._packed_rows
            if len(values) == self.examples and is_read and values.min() > 0 and values.sum() == rows:
                return Owners(field, counts=True)
        return None

    def _note_fold(self, function: str, source: Any, output: Tensor) -> None:
        """If an operation gives each example several rows, records whether they are adjacent or strided."""
        rows, count = len(output), self.examples
        if function == "pack_padded_sequence":
            self._packed_rows.add(rows)
        if rows <= count or rows % count or rows in self._folds:
            return
        if function in ("cat", "concat", "vstack") and all(len(part) == count for part in source):
            self._folds[rows] = "strided"
        elif isinstance(source, Tensor) and source.ndim > 1:
            transposed = source.shape[1] == count and source.stride(0) < source.stride(1)
            if function in ("repeat", "tile") and len(source) == count:
                self._folds[rows] = "strided"
            elif (function in RESHAPING or function == "repeat_interleave") and len(source) == count and not transposed:
                self._folds[rows] = "adjacent"
            elif function in RESHAPING and source.shape[1] == count and len(source) * count == rows:
                self._folds[rows] = "strided"

    def _note_structure(self, function: str, args: Sequence[Any], output: Tensor) -> None:
        """Records operations with weights, concatenated branches, residual connections, and flips of the output."""
        if function == "cat" and output.ndim > 3 and self.stack and args[0][0].ndim == output.ndim:
            if output.shape[1] > args[0][0].shape[1]:
                self._merges[self.stack[-1]] = output.shape
        elif not isinstance(args[0], Tensor):
            return
        elif function in CONVOLUTIONS:
            self._weighted_calls.append(_WeightedCall(args[0].shape[1], output.shape[1], output.ndim - 2))
        elif function in DENSE or (function in PRODUCTS and any(map(is_weight, args))):
            self._weighted_calls.append(_WeightedCall(args[0].shape[-1], output.shape[-1], None))
        elif function in ("add", "iadd") and self._is_past_embeddings and _adds_like_activations(args):
            # Adding noise to a mean, as a VAE does, is not a residual connection.
            if self.provenance[args[0]].noisy == self.provenance[args[1]].noisy:
                self._note_residual()
        elif function in _FLIPS_AND_ROTATIONS and output.ndim > 3 and not self.is_inside_model:
            self._turned |= self.provenance[output].upstream
        self._is_past_embeddings |= function != "embedding" and (function in CONVOLUTIONS or function in DENSE)

    def _note_residual(self) -> None:
        """Marks as a block the innermost running module that is one of a series; or else just the innermost."""
        inner = [module for module in reversed(self.stack) if self.tree.paths.get(module)]
        repeated = (module for module in inner if self._is_one_of_a_series(module))
        if inner:
            self._blocks.add(next(repeated, inner[0]))

    def _is_one_of_a_series(self, module: nn.Module) -> bool:
        parent = self._parents[module]
        return isinstance(parent, _CONTAINERS) or sum(type(child) is type(module) for child in parent.children()) > 1


def _adds_like_activations(args: Sequence[Any]) -> bool:
    return len(args) > 1 and getattr(args[1], "shape", None) == args[0].shape and not any(map(is_weight, args))
