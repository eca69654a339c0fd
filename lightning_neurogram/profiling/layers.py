"""Chooses the layers to profile, and plans how each is summed."""

from dataclasses import replace

from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.model.selection import AUTO, patterns_in, select
from lightning_neurogram.capture.model.tracing import base_name
from lightning_neurogram.capture.plan import LayerPlan
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import is_out_of_memory, shortlist, warn
from lightning_neurogram.tasks.bound import BoundTask

_MOST_UNITS = 2**17


def usable_layers(bound: BoundTask) -> tuple[list[Layer], dict[str, tuple[str, bool]]]:
    """The layers that the task can profile. For each other: why not, and whether it would have been a default."""
    found, others = bound.trial.seen.layers(bound.has_head, bound.confirmed_logits)
    extra = bound.extra_default_layers(found)
    found = [replace(layer, natural=True) if layer.name in extra else layer for layer in found]
    others |= {layer.name: (why, layer.natural) for layer in found if (why := bound.usable(layer))}
    too_wide = (layer for layer in found if layer.units > _MOST_UNITS)
    others |= {one.name: (f"it has {one.units} units, and the limit is {_MOST_UNITS}", one.natural) for one in too_wide}
    return [layer for layer in found if layer.name not in others], others


def resolve_layers(bound: BoundTask, request: Request, strict: bool = True) -> tuple[list[Layer], dict[str, str]]:
    """The layers to profile; and by name, why each requested or default layer is left out.

    If `strict`, a name or a pattern that matches no usable layer raises.
    """
    seen, (usable, others) = bound.trial.seen, usable_layers(bound)
    ran = {base_name(sighting.site.name) for sighting in seen.sightings}
    idle = dict.fromkeys(
        (path for path in seen.tree.paths.values() if path and path not in ran),
        f"it gives no tensor of floats in {bound.trial.route}",
    )
    unusable = idle | {name: why for name, (why, _) in others.items()}
    layers, left_out = select(usable, unusable, request.layers, strict)
    if AUTO in patterns_in(request.layers):
        left_out |= {name: why for name, (why, is_default) in others.items() if is_default}
    return layers, left_out


def plan_layers(bound: BoundTask, layers: list[Layer], request: Request, warns: bool) -> list[LayerPlan]:
    """Tries a backward pass, and plans the layers that it does not reach without alignment or masks."""
    plans = [bound.plan(layer, request.align, request.mask) for layer in layers]
    if bound.runner.is_sharded:
        return [plan.without_maps() if bound.independent else plan for plan in plans]
    focus = bound.focus(plans)
    if not focus.salient:
        return plans
    try:
        reached, reason = set(bound.saliency(bound.trial.repeated(focus))), "no gradient reaches them"
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        reached, reason = set(), f"the backward pass failed with: {str(error).splitlines()[0]}"
    missing = [layer.name for layer in plans if layer.needs_saliency and layer.name not in reached]
    if missing and warns:
        warn(f"The profiles of {shortlist(missing)} are neither aligned nor masked, because {reason}")
    return [bound.plan(plan.layer, False, False) if plan.name in missing else plan for plan in plans]
