"""Which units of a model go together, as far as its graph tells; and why the others cannot go."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import cast

from torch import Tensor, nn

from lightning_neurogram.pruning.graph import Call, Graph, Node
from lightning_neurogram.pruning.resizing import Heads, Hidden, Weighted, head_size, is_depthwise, is_per_unit
from lightning_neurogram.tasks.bound import BoundTask


@dataclass(frozen=True)
class Structure:
    """By the path of a layer: units that may be able to go, or why its own cannot.

    Attributes:
        suspicions: What the graph suggests as the cause, should a trial show that they cannot.
        side_readers: Those that the scored output does not depend on, such as a second head.
    """

    layers: dict[str, Hidden | str]
    suspicions: dict[str, str]
    side_readers: set[str]


@dataclass
class _Connected:
    """All that lies between the layers that make some units and those that read them."""

    makers: list[Call]
    readers: list[Call] = field(default_factory=list)
    between: dict[Node, None] = field(default_factory=dict)

    @property
    def passing(self) -> list[Call]:
        """A PReLU may have one slope for all units."""
        return [one for one in self.between if isinstance(one, Call) and getattr(one.module, "num_parameters", 0) != 1]

    def has(self, operation: str) -> bool:
        return any(operation in node.name() for node in self.between if not isinstance(node, Call))

    @property
    def attends(self) -> bool:
        return self.has("ScaledDotProduct") or (self.has("Softmax") and self.has("Bmm"))


def structure_of(task: BoundTask) -> Structure:
    return task.runner.privately(lambda private: _Reading(task, private.model, Graph(task, private)).structure())


class _Reading:
    def __init__(self, task: BoundTask, model: nn.Module, graph: Graph) -> None:
        self.model, self.graph, self.scored = model, graph, graph.behind_the_output()
        self.calls = Counter(call.module for call in graph.calls)
        self.runs = Counter(seen.site.name.partition("#")[0] for seen in task.trial.seen.sightings)
        self.owners = Counter(id(parameter) for _, parameter in model.named_parameters(remove_duplicate=False))
        self.sites = task.trial.seen.layers(task.has_head)[0]

    def structure(self) -> Structure:
        layers: dict[str, Hidden | str] = {}
        suspicions, side_readers = {}, set()
        for call in self.graph.calls:
            if call.path in layers or not _mixes_units(call) or _normalises(call):
                continue
            if obstacle := self._obstacle(call):
                layers[call.path] = f"it {obstacle}"
                continue
            connected = self._connected(call)
            found = self._reason(connected) or self._hidden(connected)
            layers |= {maker.path: found for maker in connected.makers if not self._obstacle(maker)}
            side_readers |= {reader.path for reader in connected.readers if reader not in self.scored}
            if isinstance(found, Hidden) and connected.attends and not found.heads:
                suspicions[found.name] = "it is attention, and no attribute tells the number or the size of its heads"
            elif isinstance(found, Hidden) and connected.has("CatBackward") and not found.heads:
                suspicions[found.name] = "its units are concatenated with others"
        inside = tuple(f"{call.path}." for call in self.graph.calls)
        for path, module in self.model.named_modules():
            if isinstance(module, Weighted) and module not in self.calls and not path.startswith(inside):
                layers[path] = "it does not run, as a module of its own, when the model is evaluated"
        return Structure(layers, suspicions, side_readers)

    def _connected(self, start: Call) -> _Connected:
        found, reached = _Connected([start]), [start]
        for node in reached:
            forwards = ((one, found.readers) for one in self.graph.outputs[node])
            backwards = ((one, found.makers) for one in self.graph.inputs[node] if node in found.between)
            for other, ends in chain(forwards, backwards):
                if not _mixes_units(other):
                    reached += [other] * (other not in found.between)
                    found.between[other] = None
                elif other not in ends and not (ends is found.makers and _is_one_gate(other)):
                    ends.append(other)
                    reached += [other] * (ends is found.makers)
        for ends in (found.makers, found.readers):
            ends.sort(key=self.graph.calls.index)
        return found

    def _obstacle(self, call: Call) -> str | None:
        """Why the module cannot be resized."""
        module = call.module
        own = dict(module.named_parameters())
        if not (isinstance(module, Weighted) or is_per_unit(module)):
            return f"is of a kind that cannot be resized ({type(module).__name__})"
        if isinstance(module, Weighted) and "weight" not in own:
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

    def _reason(self, connected: _Connected) -> str | None:
        makers, readers = connected.makers, connected.readers
        if not all(maker in self.scored for maker in makers):
            return "the scored output does not depend on it"
        if not readers:
            return "it is an output: no layer reads it"
        if self.graph.output in (*makers, *connected.between):
            return "its units are part of the output"
        if norm := next(filter(_normalises, (*readers, *makers)), None):
            return f"its units are normalised together, by a {type(norm.module).__name__}"
        joined = "concatenated" if connected.has("CatBackward") else "joined"
        roles = {f"are {joined} with those of": makers, "pass through": connected.passing, "are read by": readers}
        for role, calls in roles.items():
            for call in calls:
                if obstacle := self._obstacle(call):
                    return f"its units {role} {call.path}, which {obstacle}"
        if name := next(
            (self.graph.parameters[one] for one in connected.between if one in self.graph.parameters), None
        ):
            return f"its units meet the parameter {name} outside any layer"
        if busy := next((one for one in readers if self.runs[one.path] > self.runs[makers[0].path]), None):
            return f"its units are read by {busy.path}, which also reads something else"
        units = _units_of(connected)
        if units < 2:
            return "it has one unit" if _outputs_of(makers[0]) == 1 else "its units are merged into one before a layer"
        sizes = [*map(_outputs_of, makers), *map(_inputs_of, readers)]
        if connected.attends and any(size % _inputs_of(readers[0]) for size in sizes):
            return "it is attention whose heads share their keys or values"
        is_flattened = (isinstance(one.module, nn.Linear) or _inputs_of(one) == units for one in readers)
        if any(size % units for size in sizes) or not all(is_flattened):
            return f"its units are {'concatenated' if connected.has('CatBackward') else 'regrouped'} with others"
        return None

    def _hidden(self, connected: _Connected) -> Hidden:
        units, nodes = _units_of(connected), {*connected.makers, *connected.between}
        makers, passing, readers = (
            tuple(call.path for call in calls) for calls in (connected.makers, connected.passing, connected.readers)
        )
        sites = [one for one in self.sites if self.graph.sites.get(one.name) in nodes and one.units == units]
        sites.sort(key=lambda site: (not site.natural, not site.activation))
        heads = next(self._heads(makers[0], units), None) if connected.attends else None
        return Hidden(units, makers, passing, readers, tuple(site.name for site in sites), heads)

    def _heads(self, path: str, units: int) -> Iterator[Heads]:
        for _ in range(2):  # The layers may stand in a list.
            path = path.rpartition(".")[0]
            if (size := head_size(self.model.get_submodule(path), units)) and size < units:
                yield Heads(path, size)


def _mixes_units(node: Node) -> bool:
    return isinstance(node, Call) and not is_per_unit(node.module) and not is_depthwise(node.module)


def _normalises(call: Call) -> bool:
    return "Norm" in type(call.module).__name__


def _is_one_gate(call: Call) -> bool:
    """Its single output is spread over all units."""
    return isinstance(call.module, Weighted) and _outputs_of(call) == 1


def _units_of(connected: _Connected) -> int:
    return min(*map(_outputs_of, connected.makers), *map(_inputs_of, connected.readers))


def _outputs_of(call: Call) -> int:
    return cast(Tensor, call.module.weight).shape[0]


def _inputs_of(call: Call) -> int:
    return cast(Tensor, call.module.weight).shape[1]
