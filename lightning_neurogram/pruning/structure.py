"""Finds from a model's graph which units must be removed together, and why other layers cannot be pruned."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import cast

from torch import Tensor, nn

from lightning_neurogram.capture.model.tracing import base_name
from lightning_neurogram.pruning.graph import Call, Graph, Node
from lightning_neurogram.pruning.resizing import (
    CoupledUnits,
    Heads,
    LinearOrConv,
    head_size,
    is_depthwise,
    is_norm,
    is_per_unit,
)
from lightning_neurogram.tasks.bound import BoundTask


@dataclass(frozen=True)
class Structure:
    """What the graph suggests. `proof.py` still has to confirm it.

    Attributes:
        layers: For the path of each layer, either its units or the reason why it cannot be pruned.
        suspicions: For some layers, the likely reason to report if their trial fails.
        side_readers: The paths of the readers that the scored output does not depend on, such as a second head.
    """

    layers: dict[str, CoupledUnits | str]
    suspicions: dict[str, str]
    side_readers: set[str]


@dataclass
class _Connected:
    """The part of the graph from the producers of some units to their readers. `between` is an ordered set."""

    producers: list[Call]
    readers: list[Call] = field(default_factory=list)
    between: dict[Node, None] = field(default_factory=dict)

    @property
    def per_unit(self) -> list[Call]:
        """The layers in between that have to be resized. A PReLU with a single slope does not."""
        return [one for one in self.between if isinstance(one, Call) and getattr(one.module, "num_parameters", 0) != 1]

    def has(self, operation: str) -> bool:
        """Whether the name of an autograd node in between contains `operation`."""
        return any(operation in node.name() for node in self.between if not isinstance(node, Call))

    @property
    def is_attention(self) -> bool:
        return self.has("ScaledDotProduct") or (self.has("Softmax") and self.has("Bmm"))


def structure_of(task: BoundTask) -> Structure:
    return task.runner.privately(lambda private: _GraphAnalysis(task, private.model, Graph(task, private)).structure())


class _GraphAnalysis:
    def __init__(self, task: BoundTask, model: nn.Module, graph: Graph) -> None:
        self.model, self.graph, self.scored = model, graph, graph.ancestors_of_output()
        self.calls = Counter(call.module for call in graph.calls)
        self.runs = Counter(base_name(seen.site.name) for seen in task.trial.seen.sightings)
        self.owners = Counter(id(parameter) for _, parameter in model.named_parameters(remove_duplicate=False))
        self.sites = task.trial.seen.layers(task.has_head)[0]

    def structure(self) -> Structure:
        layers: dict[str, CoupledUnits | str] = {}
        suspicions, side_readers = {}, set()
        for call in self.graph.calls:
            if call.path in layers or not _mixes_units(call) or is_norm(call.module):
                continue
            if obstacle := self._reason_not_to_resize(call):
                layers[call.path] = f"it {obstacle}"
                continue
            connected = self._connected(call)
            found = self._reason_not_to_prune(connected) or self._coupled_units(connected)
            layers |= {
                producer.path: found for producer in connected.producers if not self._reason_not_to_resize(producer)
            }
            side_readers |= {reader.path for reader in connected.readers if reader not in self.scored}
            if isinstance(found, CoupledUnits) and connected.is_attention and not found.heads:
                suspicions[found.name] = "it is attention, and no attribute tells the number or the size of its heads"
            elif isinstance(found, CoupledUnits) and connected.has("CatBackward") and not found.heads:
                suspicions[found.name] = "its units are concatenated with others"
        inside = tuple(f"{call.path}." for call in self.graph.calls)
        for path, module in self.model.named_modules():
            if isinstance(module, LinearOrConv) and module not in self.calls and not path.startswith(inside):
                layers[path] = "it does not run, as a module of its own, when the model is evaluated"
        return Structure(layers, suspicions, side_readers)

    def _connected(self, start: Call) -> _Connected:
        """Walks from a producer to all of its readers, and back from every node on the way to any other producer."""
        found, reached = _Connected([start]), [start]
        for node in reached:
            forwards = ((one, found.readers) for one in self.graph.outputs[node])
            backwards = ((one, found.producers) for one in self.graph.inputs[node] if node in found.between)
            for other, ends in chain(forwards, backwards):
                if not _mixes_units(other):
                    reached += [other] * (other not in found.between)
                    found.between[other] = None
                elif other not in ends and not (ends is found.producers and _is_scalar_gate(other)):
                    ends.append(other)
                    reached += [other] * (ends is found.producers)
        for ends in (found.producers, found.readers):
            ends.sort(key=self.graph.calls.index)
        return found

    def _reason_not_to_resize(self, call: Call) -> str | None:
        """Why this one module cannot be resized, as a phrase without its subject; None if it can."""
        module = call.module
        own = dict(module.named_parameters())
        if not (isinstance(module, LinearOrConv) or is_per_unit(module)):
            return f"is of a kind that cannot be resized ({type(module).__name__})"
        if isinstance(module, LinearOrConv) and "weight" not in own:
            return "computes its weight from other tensors, as under weight norm or a mask"
        if others := sorted(set(own) - {"weight", "bias"}):
            return f"has further parameters, such as an adapter's ({others[0]})"
        if getattr(module, "groups", 1) > 1 and not is_depthwise(module):
            return "is a grouped convolution"
        if self.calls[module] > 1:
            return "runs more than once"
        if any(self.owners[id(parameter)] > 1 for parameter in own.values()):
            holders = (one for one in self.model.modules() if one is not module)
            if any(one is mine for holder in holders for one in holder.parameters(False) for mine in own.values()):
                return "shares its weights with another layer"
        return None

    def _reason_not_to_prune(self, connected: _Connected) -> str | None:
        """Why these units cannot be removed; None if the graph shows nothing against it."""
        producers, readers = connected.producers, connected.readers
        if not all(producer in self.scored for producer in producers):
            return "the scored output does not depend on it"
        if not readers:
            return "it is an output: no layer reads it"
        if self.graph.output in (*producers, *connected.between):
            return "its units are part of the output"
        if norm := next((call for call in (*readers, *producers) if is_norm(call.module)), None):
            return f"its units are normalised together, by a {type(norm.module).__name__}"
        joined = "concatenated" if connected.has("CatBackward") else "joined"
        roles = {f"are {joined} with those of": producers, "pass through": connected.per_unit, "are read by": readers}
        for role, calls in roles.items():
            for call in calls:
                if obstacle := self._reason_not_to_resize(call):
                    return f"its units {role} {call.path}, which {obstacle}"
        for node in connected.between:
            if name := self.graph.parameters.get(node):
                return f"its units meet the parameter {name} outside any layer"
        if shared := next((one for one in readers if self.runs[one.path] > self.runs[producers[0].path]), None):
            return f"its units are read by {shared.path}, which also reads something else"
        units = _units_of(connected)
        if units < 2:
            return (
                "it has one unit" if _outputs_of(producers[0]) == 1 else "its units are merged into one before a layer"
            )
        sizes = [*map(_outputs_of, producers), *map(_inputs_of, readers)]
        if connected.is_attention and any(size % _inputs_of(readers[0]) for size in sizes):
            return "it is attention whose heads share their keys or values"
        is_flattened = (isinstance(one.module, nn.Linear) or _inputs_of(one) == units for one in readers)
        if any(size % units for size in sizes) or not all(is_flattened):
            return f"its units are {'concatenated' if connected.has('CatBackward') else 'regrouped'} with others"
        return None

    def _coupled_units(self, connected: _Connected) -> CoupledUnits:
        units, nodes = _units_of(connected), {*connected.producers, *connected.between}
        producers, per_unit, readers = (
            tuple(call.path for call in calls) for calls in (connected.producers, connected.per_unit, connected.readers)
        )
        sites = [one for one in self.sites if self.graph.sites.get(one.name) in nodes and one.units == units]
        sites.sort(key=lambda site: (not site.natural, not site.activation))
        heads = next(self._heads(producers[0], units), None) if connected.is_attention else None
        return CoupledUnits(units, producers, per_unit, readers, tuple(site.name for site in sites), heads)

    def _heads(self, path: str, units: int) -> Iterator[Heads]:
        for _ in range(2):  # The parent, and then its parent, since the projections may be in a ModuleList.
            path = path.rpartition(".")[0]
            if (size := head_size(self.model.get_submodule(path), units)) and size < units:
                yield Heads(path, size)


def _mixes_units(node: Node) -> bool:
    """Whether it is a layer whose outputs each depend on several units, so that it ends a set of coupled units."""
    return isinstance(node, Call) and not is_per_unit(node.module) and not is_depthwise(node.module)


def _is_scalar_gate(call: Call) -> bool:
    """Whether it has a single output, which is broadcast over the units and so does not shrink with them."""
    return isinstance(call.module, LinearOrConv) and _outputs_of(call) == 1


def _units_of(connected: _Connected) -> int:
    return min(*map(_outputs_of, connected.producers), *map(_inputs_of, connected.readers))


def _outputs_of(call: Call) -> int:
    return cast(Tensor, call.module.weight).shape[0]


def _inputs_of(call: Call) -> int:
    return cast(Tensor, call.module.weight).shape[1]
