"""Which units of a model can be removed, what else goes with them, and the removal itself."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch_pruning
from torch import Tensor, nn

from lightning_neurogram.capture.model.copying import Copier
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.capture.observer import Focus, observed
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.integrations.torch_pruning_internals import dependency_edges
from lightning_neurogram.tasks.bound import BoundTask

Weighted = nn.Linear | nn.Conv1d | nn.Conv2d
_PER_UNIT = (nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm, nn.PReLU)
RESIZABLE = (nn.Linear, nn.Conv1d, nn.Conv2d, *_PER_UNIT)
_MISFITS = (RuntimeError, ValueError, AssertionError, IndexError)


@dataclass(frozen=True)
class Hidden:
    """A layer's units, by the paths of the modules that make them, pass them on one by one, and read them.

    A reader has a whole number of inputs for each unit, side by side: several where feature maps were flattened.
    """

    name: str
    units: int
    passing: tuple[str, ...]
    readers: tuple[str, ...]


def copy_of(model: nn.Module) -> nn.Module:
    """An eager one, without a Trainer: what torch.compile wrapped would go on running the original."""
    copier = Copier(keeps_connections=True)
    for module in model.modules():
        if (trainer := vars(module).get("_trainer")) is not None:
            copier.replace(trainer, None)
    twin = copier.copy(model)
    for module in twin.modules():
        if getattr(module, "_compiler_ctx", None) is not None:
            for method in ("forward", "training_step", "validation_step", "test_step", "predict_step"):
                vars(module).pop(method, None)
            module._compiler_ctx = None
    return twin


def find_hidden(task: BoundTask, check: Callable[[], None], most_units: int) -> tuple[list[Hidden], dict[str, str]]:
    """The layers that can shrink, in the order in which they run; and the others, each with the reason.

    Args:
        task: Its model must come from `copy_of`.
        check: Is called before each pass, and may raise.
    """
    check()
    found = task.runner.privately(partial(_trace, task))
    too_wide = (one for one in found.values() if isinstance(one, Hidden) and one.units > most_units)
    found |= {one.name: f"it has {one.units} units, and the limit is {most_units}" for one in too_wide}
    safe = _proven([layer for layer in found.values() if isinstance(layer, Hidden)], task, check)
    doubted = "the model depends on how many units it has"
    return safe, {
        name: layer if isinstance(layer, str) else doubted for name, layer in found.items() if layer not in safe
    }


def _trace(task: BoundTask, private: PrivateModel) -> dict[str, Hidden | str]:
    model, called = private.model.requires_grad_(True), []
    paths = {module: path for path, module in model.named_modules()}
    for module in paths:
        if isinstance(module, Weighted | nn.RNNBase | nn.MultiheadAttention):
            module.register_forward_pre_hook(lambda module, args: called.append(module))

    def logits(*unused: Any) -> Tensor | None:
        return observed(private, Focus(task.output_readout, attached=True), task.trial.batch).logits

    with warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore")  # About parameters outside modules, which `_proven` deals with.
        try:
            graph = dependency_edges(model, logits)
        except (*_MISFITS, AttributeError, TypeError, KeyError) as error:
            raise NeurogramError(f"Torch-Pruning cannot trace this model ({error!r}).") from error
    found = {paths[module]: _hidden(graph, module, paths, called) for module in dict.fromkeys(called)}
    runs = Counter(seen.site.name.partition("#")[0] for seen in task.trial.seen.sightings)
    for layer in [one for one in found.values() if isinstance(one, Hidden)]:
        if any(runs[path] > runs[layer.name] for path in layer.readers):
            found[layer.name] = "a layer that reads it also reads something else"
    idle = (path for module, path in paths.items() if isinstance(module, Weighted) and module not in called)
    return found | dict.fromkeys(idle, "it does not run, as a module of its own, on the way to the output")


def shrink(model: nn.Module, layer: Hidden, kept: np.ndarray) -> None:
    """In place. Torch-Pruning's functions make the new weights."""
    removed = np.setdiff1d(np.arange(layer.units), kept)
    for path in (layer.name, *layer.passing):
        resize(model.get_submodule(path), outputs=removed)
    for path in layer.readers:
        reader = model.get_submodule(path)
        resize(reader, inputs=columns_of(removed, reader.get_parameter("weight").shape[1] // layer.units))


def resize(
    module: nn.Module, outputs: Sequence[int] | np.ndarray = (), inputs: Sequence[int] | np.ndarray = ()
) -> None:
    functions = torch_pruning.function
    if isinstance(module, _PER_UNIT):
        pruner = functions.PReLUPruner() if isinstance(module, nn.PReLU) else functions.BatchnormPruner()
    elif is_depthwise(module):
        pruner = functions.DepthwiseConvPruner()
    else:
        pruner = functions.LinearPruner() if isinstance(module, nn.Linear) else functions.ConvPruner()
    frozen = [name for name, parameter in module.named_parameters() if not parameter.requires_grad]
    if len(outputs):
        pruner.prune_out_channels(module, list(map(int, outputs)))
    if len(inputs):
        pruner.prune_in_channels(module, list(map(int, inputs)))
    for name in frozen:
        module.get_parameter(name).requires_grad_(False)


def columns_of(units: np.ndarray, each: int) -> np.ndarray:
    return (units[:, None] * each + np.arange(each)).ravel()


def is_depthwise(module: nn.Module) -> bool:
    return isinstance(module, nn.Conv1d | nn.Conv2d) and 1 < module.groups == module.in_channels == module.out_channels


def _hidden(graph: Any, module: nn.Module, paths: Mapping[nn.Module, str], called: list[nn.Module]) -> Hidden | str:
    if not _is_plain(module):
        return "it is grouped, recurrent, attention or reparametrised"
    if module not in graph.module2node:
        return "the output does not depend on it"
    # Along the graph's edges, not by its index mappings, which can grow without bound over reshapes.
    start = graph.module2node[module]
    units, passing, readers, reached = len(module.get_parameter("weight")), [], [], [start]
    for node in reached:
        for following in (following for following in node.outputs if following not in reached):
            other = following.module
            if _is_plain(other):
                readers.append(other)
                continue
            if isinstance(other, _PER_UNIT) or is_depthwise(other):
                passing.append(paths[other])
            elif other in paths:
                return f"its units are tied to those of {paths[other]}"
            reached.append(following)
    operations = (node for node in reached[1:] if node.module not in paths)
    sources = (source for node in operations for source in node.inputs if source.inputs or source.module in paths)
    if readers and any(source not in reached for source in sources):
        return "its units are combined with those of another layer, as on a residual path"
    if not readers:
        return "it is the output"
    if units < 2 or any(called.count(one) != 1 for one in (module, *readers)):
        return "it has one unit, or it or a layer that reads it runs more than once"
    return Hidden(
        paths[module], units, tuple(dict.fromkeys(passing)), tuple(dict.fromkeys(paths[one] for one in readers))
    )


def _is_plain(module: Any) -> bool:
    return (
        isinstance(module, Weighted) and getattr(module, "groups", 1) == 1 and isinstance(module.weight, nn.Parameter)
    )


def _proven(layers: list[Hidden], task: BoundTask, check: Callable[[], None]) -> list[Hidden]:
    """Those whose removal changes the output exactly as silencing the units at their readers does."""
    check()
    if not layers or _removal_equals_silencing(layers, task):
        return layers
    halves = (layers[: len(layers) // 2], layers[len(layers) // 2 :]) if len(layers) > 1 else ()
    return [layer for half in halves for layer in _proven(half, task, check)]


def _removal_equals_silencing(layers: list[Hidden], task: BoundTask) -> bool:
    smaller, silenced = copy_of(task.runner.model), copy_of(task.runner.model)
    tasks = [task.with_runner(task.runner.on(model)) for model in (smaller, silenced)]
    try:
        with torch.no_grad():
            for layer in layers:
                kept = np.flatnonzero(np.arange(layer.units) % 3)
                shrink(smaller, layer, kept)
                for path in layer.readers:
                    weight: Tensor = silenced.get_parameter(f"{path}.weight")
                    weight.view(len(weight), layer.units, -1)[:, ::3] = 0
            found, wanted = (one.trial.repeated(Focus(task.output_readout)).logits for one in tasks)
    except NeurogramError:
        raise
    except _MISFITS:
        return False
    if found is None or wanted is None or (_trains(tasks[1]) and not _trains(tasks[0])):
        return False
    precision = max(torch.finfo(seen.tensor.dtype).eps for seen in task.trial.seen.sightings)
    tolerance = max(1e-3, 8 * precision) * wanted.abs().max()
    return found.shape == wanted.shape and bool((found - wanted).abs().max() <= tolerance)


def _trains(task: BoundTask) -> bool:
    """An auxiliary head may read a layer in training only."""

    def run(private: PrivateModel) -> None:
        for module in private.model.modules():
            module.training = True
        observed(private, Focus(task.output_readout), task.trial.batch)

    step = task.runner.harness.training_step if isinstance(task.runner.call, str) else None
    try:
        replace(task.runner, call=step or task.runner.call).privately(run)
    except (*_MISFITS, AttributeError, TypeError):
        return False
    return True
