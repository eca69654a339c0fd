"""Follows which example each row is, through code that sorts its batch or picks some of its examples."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from lightning_neurogram.capture.data.batches import arrays_in
from lightning_neurogram.capture.model.provenance import tensors_in

_PUTTING_BACK = frozenset({"setitem", "index_add", "index_copy", "index_put", "scatter", "scatter_add"})


class RowOrder:
    """Tracks the row order of each tensor in one pass: the batch row of each of its rows, or None if unchanged."""

    def __init__(self, batch: Any, examples: int) -> None:
        self._examples = examples
        self._orders = WeakIdKeyDictionary({part: None for part in arrays_in(batch) if isinstance(part, Tensor)})

    def of(self, tensor: Any) -> Tensor | None:
        return self._orders.get(tensor) if isinstance(tensor, Tensor) else None

    def note(self, function: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        """Derives the row order of a call's outputs from that of its inputs."""
        outputs = tensors_in([args[0] if function == "setitem" else result])
        known = [self._orders[one] for one in tensors_in([*args, *kwargs.values()]) if one in self._orders]
        if not outputs or not known:
            return
        if function in ("sort", "argsort") and outputs[0].ndim == 1:  # The indices' rows are not examples.
            if function == "sort" and len(outputs[0]) == self._examples and known[0] is None:
                self._orders[outputs[0]] = outputs[1]
            return
        # Rows that are put back, or mixed with rows in the batch's order, are in that order.
        order = None if function in _PUTTING_BACK or any(one is None for one in known) else known[0]
        if (index := self._row_index(function, args)) is not None:
            before = self.of(args[0])
            order = (torch.arange(self._examples, device=index.device) if before is None else before)[index]
        self._orders.update(dict.fromkeys(outputs, order))

    def _row_index(self, function: str, args: Sequence[Any]) -> Tensor | None:
        """The index, if the call picks rows: by `x[index]`, by `x[:, index]` with time first, or by `index_select`."""
        if function not in ("getitem", "index_select") or len(args) < 2 or args[0] not in self._orders:
            return None
        if function == "index_select":
            picks = {args[1]: args[2]} if len(args) == 3 else {}
        else:
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            picks = {axis: part for axis, part in enumerate(parts) if not isinstance(part, slice) and part is not ...}
        if len(picks) != 1:
            return None
        (axis, index), source, before = *picks.items(), args[0], self.of(args[0])
        rows = self._examples if before is None else len(before)
        is_batch_axis = (axis == 0 or (axis == 1 and source.ndim == 3)) and source.shape[axis : axis + 1] == (rows,)
        return index if is_batch_axis and isinstance(index, Tensor) and index.ndim == 1 and len(index) <= rows else None


def in_batch_order(rows: Tensor, order: Tensor | None, examples: int, missing: float = 0) -> Tensor:
    """Puts the rows back in the batch's order. An example that was left out gets a row of `missing`."""
    if order is None:
        return rows
    return rows.new_full((examples, *rows.shape[1:]), missing).index_copy(0, order.to(rows.device), rows)
