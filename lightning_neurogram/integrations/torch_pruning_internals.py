"""All use of Torch-Pruning's private names."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch_pruning
from torch import nn


def dependency_edges(model: nn.Module, forward: Callable) -> Any:
    """Its graph, without the shapes and index mappings, which we do not use and which fail on some splits."""
    graph = _Edges()
    with suppress(_HasEdges):
        graph.build_dependency(model, None, forward_fn=forward, verbose=False)
    return graph


class _HasEdges(Exception):
    pass


class _Edges(torch_pruning.DependencyGraph):
    def _build_dependency(self, module2node: Any) -> None:
        raise _HasEdges
