"""A progress bar that appears only once a loop has taken a few seconds."""

import time
from collections.abc import Iterable, Iterator
from operator import length_hint
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")

_PATIENCE_SECONDS = 3


def with_progress(items: Iterable[T], what: str, is_shown: bool = True) -> Iterator[T]:
    """Yields the items, with a bar labelled `what` if they take long.

    tqdm's own `delay` is not used, since it would make a bar for every loop. A Ctrl-C that arrives while a bar's
    `__del__` runs is lost.
    """
    start, total, rest = time.monotonic(), length_hint(items) or None, iter(items)
    for done, item in enumerate(rest, 1):
        yield item
        if is_shown and done != total and time.monotonic() - start >= _PATIENCE_SECONDS:
            yield from tqdm(rest, f"Neurogram: {what}", total, leave=False, initial=done, mininterval=0.5)
            return
