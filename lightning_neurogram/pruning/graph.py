"""Records autograd's graph of one forward pass, with each call of a layer merged into a single node."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lightning_neurogram.capture.data.batches import arrays_in
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.capture.model.tracing import ModuleTree, Site
from lightning_neurogram.capture.observer import Focus, Observer
from lightning_neurogram.pruning.resizing import LinearOrConv, is_norm, is_per_unit
from lightning_neurogram.tasks.bound import BoundTask

Node = Any  # A `Call`, or an autograd node (a `grad_fn`).


@dataclass(frozen=True, eq=False)
class Call:
    """One run of a layer."""

    path: str
    module: nn.Module


class Graph:
    """The graph of the task's trial batch. A layer that runs again after the logits are known is ignored.

    Attributes:
        calls: The layers' calls, in the order in which they ran.
        inputs: For each node, the nodes that feed it.
        outputs: For each node, the nodes that it feeds.
        output: The node of the tensor that the task scores.
        sites: The node of each activation that can be profiled, by its name.
        parameters: The name of each node that is a parameter used outside any layer.
    """

    def __init__(self, task: BoundTask, private: PrivateModel) -> None:
        self.calls: list[Call] = []
        self.inputs: dict[Node, list[Node]] = {}
        self.outputs: dict[Node, list[Node]] = defaultdict(list)
        self._call_of_node: dict[Node, Call] = {}
        self._sources: dict[Call, list[Node]] = {}
        model, content = private.model, private.prepare(task.trial.batch)
        for parameter in model.parameters():
            parameter.requires_grad_(parameter.is_floating_point())
        for path, module in _layers_in(model):
            module.register_forward_hook(partial(self._record_call, path), with_kwargs=True)
        self._observer = _SiteObserver(ModuleTree(model), Focus(task.output_readout, attached=True), content)
        logits = logits_of_whole_step(self._observer, private, content)
        self.output = self._node(logits.grad_fn)
        self.sites = {name: self._node(node) for name, node in self._observer.nodes.items()}
        self._link([self.output, *self.calls] if self.output else self.calls)
        names = {id(parameter): name for name, parameter in model.named_parameters()}
        self.parameters = {
            node: names[id(node.variable)] for node in self.inputs if id(getattr(node, "variable", None)) in names
        }

    def ancestors_of_output(self) -> set[Node]:
        """The output's node, and all nodes that it depends on."""
        found, waiting = {self.output}, [self.output]
        while waiting:
            new = set(self.inputs.get(waiting.pop(), ())) - found
            found |= new
            waiting += new
        return found

    def _record_call(self, path: str, module: nn.Module, args: tuple, kwargs: dict, output: Any) -> Any:
        if self._observer.logits is not None and any(call.module is module for call in self.calls):
            return None
        call = Call(path, module)
        self.calls.append(call)
        self._sources[call] = _nodes_in([args, kwargs])
        copy = output.clone() if isinstance(output, Tensor) else output  # In-place writes to a view replace its node.
        self._call_of_node |= {node: call for node in _nodes_in([output, copy]) if node not in self._sources[call]}
        return copy

    def _node(self, node: Node) -> Node:
        return self._call_of_node.get(node, node)

    def _link(self, waiting: Iterable[Node]) -> None:
        """Fills `inputs` and `outputs`, walking backwards from these nodes."""
        waiting = list(waiting)
        while waiting:
            if (node := waiting.pop()) not in self.inputs:
                sources = self._sources[node] if isinstance(node, Call) else [one for one, _ in node.next_functions]
                self.inputs[node] = [self._node(source) for source in sources if source is not None]
                for source in self.inputs[node]:
                    self.outputs[source].append(node)
                waiting += self.inputs[node]


def logits_of_whole_step(observer: Observer, private: PrivateModel, content: Any) -> Tensor:
    """Returns the logits, but runs the step to its end so that any other heads run too.

    An error after the logits is ignored, since the rest of a step may need a real Trainer.
    """
    try:
        observer.observe(lambda: private.call(content))
    except Exception:
        if observer.logits is None:
            raise
    if observer.logits is None:
        raise observer.failure or RuntimeError("The step did not get to its output.")
    return observer.logits


class _SiteObserver(Observer):
    """Also records the autograd node of each activation that it visits."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.nodes: dict[str, Node] = {}

    def visit(self, site: Site, tensor: Tensor) -> Tensor:
        self.nodes[site.name] = tensor.grad_fn
        return super().visit(site, tensor)


def _layers_in(module: nn.Module, path: str = "") -> Iterable[tuple[str, nn.Module]]:
    """The path and the module of everything that becomes one node: layers with weights, norms, RNNs and attention."""
    children = list(module.named_children())
    has_weights = next(module.parameters(recurse=False), None) is not None
    is_leaf = is_per_unit(module) or (not children and (has_weights or is_norm(module)))
    if path and (is_leaf or isinstance(module, LinearOrConv | nn.RNNBase | nn.MultiheadAttention)):
        yield path, module
        return
    for name, child in children:
        if not isinstance(child, torch.jit.ScriptModule):  # TorchScript modules do not support hooks.
            yield from _layers_in(child, f"{path}.{name}".lstrip("."))


def _nodes_in(values: Any) -> list[Node]:
    return [array.grad_fn for array in arrays_in(values) if isinstance(array, Tensor) and array.grad_fn is not None]
