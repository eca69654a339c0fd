"""Finds modules whose weights require gradients and affect the predictions, and yet do not change in training."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import nn

from lightning_neurogram.capture.model.isolation import isolated
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.capture.model.tracing import ModuleTree, Tracer
from lightning_neurogram.capture.model.weights import WeightHistory, looks_trained, owner_of, parameters_of
from lightning_neurogram.diagnosis.case import Reason, StillModule
from lightning_neurogram.integrations.torch_internals import plain_path
from lightning_neurogram.profiling.set_up import SetUp


def still_modules(
    set_up: SetUp, weights: WeightHistory, optimizers: Sequence[torch.optim.Optimizer] | None, step: int
) -> list[StillModule]:
    """These modules with the likeliest reason, in the order in which they run. `optimizers` is None if unknown."""
    if not weights.unmoved:
        return []
    model, layers = set_up.runner.model, set_up.evidence.modules
    modules = {plain_path(path): module for path, module in model.named_modules()}
    trainable: dict[str, dict[str, nn.Parameter]] = defaultdict(dict)
    for name, weight in parameters_of(model).items():
        owner = owner_of(name, layers)
        if owner and weight.requires_grad and _is_one_layer(modules[owner]):
            trainable[owner][name] = weight
    groups = [group for optimizer in optimizers or () for group in optimizer.param_groups]
    rates = {id(weight): group.get("lr") for group in groups for weight in group["params"]}
    found, all_still_so_far = [], True
    for path in (path for path in layers if path in trainable):
        own = trainable[path]
        is_still = all(name in weights.unmoved for name in own)
        all_still_so_far &= is_still
        # A learning rate of 0 is taken to be meant.
        if not is_still or all(rates.get(id(weight)) == 0 for weight in own.values()):
            continue
        reason: Reason = "updates"
        if optimizers is not None and not any(id(weight) in rates for weight in own.values()):
            reason = "optimizer"
        elif weights.with_gradients.isdisjoint(own):
            reason = "gradients"
        elif optimizers is None:
            reason = "optimizer"
        steps = step - max(weights.unmoved[name] for name in own)
        found.append(StillModule(path, layers[path], reason, steps, is_backbone=all_still_so_far))
    # The first modules are a frozen backbone if later ones do train, and their weights look pretrained.
    first = [weight for one in found if one.is_backbone for weight in trainable[one.path].values()]
    is_backbone = bool(first) and not all_still_so_far and looks_trained(first)
    return [replace(one, is_backbone=one.is_backbone and is_backbone) for one in found]


def modules_run_with_gradients(set_up: SetUp) -> set[str]:
    """The paths of the modules with weights that training runs outside `no_grad`. All ranks call it together.

    The others are frozen on purpose. If the training step cannot be run, the replayed code is traced in its place.
    """
    runner = set_up.runner

    def trace(private: PrivateModel) -> set[str]:
        tracer, content = _GradientModes(ModuleTree(private.model)), private.prepare(set_up.task.trial.batch)
        with torch.enable_grad(), suppress(Exception):  # What follows the model may need the real Trainer.
            tracer.trace(lambda: private.call(content))
        return tracer.with_gradients

    with isolated(runner.model):
        for call in (runner.harness.training_step or runner.call, runner.call):
            found = set_up.sample.ranks.together(lambda call=call: replace(runner, call=call).privately(trace))  # type: ignore[misc]
            if set_up.sample.ranks.broadcast(bool(found)):
                break
    return found


class _GradientModes(Tracer):
    """Notes which modules with weights run while gradients are enabled."""

    def __init__(self, tree: ModuleTree) -> None:
        super().__init__(tree)
        self.with_gradients: set[str] = set()

    def saw_module(self, module: nn.Module, kwargs: dict) -> None:
        if torch.is_grad_enabled() and module in self.tree.weighted:
            self.with_gradients.add(self.tree.paths[module])


def _is_one_layer(module: nn.Module) -> bool:
    """False for a container of other layers. Its own weights, such as a mask token, may well go unused."""
    inner = (child for name, child in module.named_children() if name != "parametrizations")
    return isinstance(module, nn.MultiheadAttention) or all(next(child.parameters(), None) is None for child in inner)
