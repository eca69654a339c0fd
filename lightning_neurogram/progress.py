"""Shows how far a wait has come, once it is longer than a few seconds."""

from collections.abc import Iterable
from operator import length_hint
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")

_PATIENCE_SECONDS = 3


def with_progress(items: Iterable[T], what: str, is_shown: bool = True) -> Iterable[T]:
    # An iterator, since tqdm would start a loader twice, and with it two sets of workers.
    total, title = length_hint(items) or None, f"Neurogram: {what}"
    return tqdm(iter(items), title, total, leave=False, delay=_PATIENCE_SECONDS, mininterval=0.5, disable=not is_shown)
