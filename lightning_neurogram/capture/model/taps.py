"""Takes the chosen layers' activations from a forward pass, and their saliency from a backward pass."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from lightning_neurogram.capture.model.discovery import Layer
from lightning_neurogram.capture.model.tracing import Site, Tracer
from lightning_neurogram.errors import NeurogramError


@dataclass(frozen=True)
class _Tap:
    site: Site
    value: Tensor
    edge: GradientEdge | None


class Taps(Tracer):
    """Call `run` inside `attached`. The layers in `salient` are joined to the graph, frozen or not."""

    def __init__(self, model: nn.Module, layers: Sequence[Layer], salient: Collection[str]) -> None:
        super().__init__(model)
        self.layers = {layer.name: layer for layer in layers}
        self.salient = salient
        self._taps: dict[str, _Tap] = {}

    def run(self, forward: Callable[[], Tensor], gradients: bool = True) -> Tensor:
        self._taps, self.keeps_gradients = {}, gradients and bool(self.salient)
        with torch.set_grad_enabled(self.keeps_gradients):
            logits = self.trace(forward)
        if missing := self.layers.keys() - self._taps.keys():
            raise NeurogramError(f"The layer {min(missing)!r} did not run for every batch. Name others in `layers`.")
        return logits

    def activations(self) -> dict[str, Tensor]:
        """[examples, units, *positions] by layer, in float32."""
        return {name: self._arranged(name, self._taps[name].value) for name in self.layers}

    def saliency(self, score: Tensor, keep_graph: bool = False) -> dict[str, Tensor]:
        """The absolute gradient of `score`, for those layers that it reaches."""
        edges = {name: tap.edge for name, tap in self._taps.items() if tap.edge is not None}
        if not edges or not score.requires_grad:
            return {}
        gradients = torch.autograd.grad(score, list(edges.values()), allow_unused=True, retain_graph=keep_graph)
        return {
            name: self._arranged(name, _absolute(g)) for name, g in zip(edges, gradients, strict=True) if g is not None
        }

    def release(self) -> None:
        """Let go of the pass, so that the next one can reuse its memory."""
        self._taps, self.input = {}, None

    def visit(self, site: Site, tensor: Tensor) -> Tensor:
        layer = self.layers.get(site.name)
        if layer is None:
            return tensor
        value = tensor.detach().clone() if layer.overwritten else tensor.detach()
        edge = None
        if site.name in self.salient and self.keeps_gradients and torch.is_grad_enabled():
            # A fresh node, since a view that is overwritten later drops out of the graph.
            if not tensor.requires_grad or (layer.overwritten and not site.in_place):
                zero = tensor.new_zeros((), requires_grad=True)
                tensor = tensor.add_(zero) if site.in_place else tensor + zero
            edge = get_gradient_edge(tensor)
        self._taps[site.name] = _Tap(site, value, edge)
        return tensor

    def _arranged(self, name: str, tensor: Tensor) -> Tensor:
        return self.layers[name].arrange(self._taps[name].site.dense(tensor)).float()


def _absolute(gradient: Tensor) -> Tensor:
    """In place, unless it is an expanded view, as the gradient of a sum is."""
    return gradient.abs_() if gradient.is_contiguous() else gradient.abs()
