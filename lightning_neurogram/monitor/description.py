"""Builds the `RunInfo` that a run stores: how the model was read, and what was left out."""

import ast
import dataclasses
import inspect
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from torch.nn.parameter import is_lazy

from lightning_neurogram.capture.averaging import NotFinite
from lightning_neurogram.capture.model.recording import RecordedHarness
from lightning_neurogram.errors import is_out_of_memory
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.results.run_info import RunInfo
from lightning_neurogram.tasks.binding import KINDS

_PACKAGE = "lightning_neurogram"


def describe(ready: SetUp, given_task: Any, reading: Iterable[str], remarks: Iterable[str]) -> RunInfo:
    task = given_task
    if task is None and isinstance(ready.runner.harness, RecordedHarness):
        # The task was inferred from the loss in the user's loop. A later call without that loop has to be told it.
        task = next(kind() for kind, bound in KINDS.items() if type(ready.task) is bound)
    source = ("", "") if task is None or type(task) is object else _as_python(task)
    model = ready.runner.model
    size = sum(one.numel() for one in model.parameters() if not is_lazy(one))
    reading = [f"the model is {type(model).__name__}, with {size:,} parameters", *reading]
    return RunInfo(
        list(map(_sentence, reading)), list(map(_sentence, remarks)), ready.task.meaning_of_scores(), *source
    )


def general_cause(error: Exception) -> str:
    """Names the cause without the exception's message, which may quote the user's data and so is not stored."""
    if isinstance(error, NotFinite):
        return "NaN or infinite values"
    return "out of memory" if is_out_of_memory(error) else "the log says why"


def _sentence(line: str) -> str:
    """Turns a remark into a sentence. It cuts off any exception's message, which may quote the user's data."""
    line = re.sub(r"( failed[^(]*?) with .*", r"\1", line, flags=re.DOTALL)
    return line[:1].upper() + line[1:] + ")" * (line.count("(") - line.count(")")) + "."


def _as_python(task: Any) -> tuple[str, str]:
    """Returns Python source that makes the task, and its import; or ("task", "") if it cannot be written out."""
    kind, arguments = type(task), []
    if dataclasses.is_dataclass(task):
        changed = {one.name: getattr(task, one.name) for one in dataclasses.fields(task) if one.init}
        changed = {name: value for name, value in changed.items() if value is not getattr(kind, name, ...)}
        changed.pop("tokenizer", None)  # It is no literal, and the model is read the same way without it.
        if not all(map(_is_literal, changed.values())):
            return "task", ""
        arguments = [f"{name}={value!r}" for name, value in changed.items()]
    elif inspect.signature(kind).parameters:
        return "task", ""
    module = _PACKAGE if kind.__module__.startswith(f"{_PACKAGE}.") else kind.__module__
    if "." in kind.__qualname__:
        return "task", ""
    return f"{kind.__name__}({', '.join(arguments)})", f"from {module} import {kind.__name__}"


def _is_literal(value: Any) -> bool:
    with suppress(ValueError, SyntaxError):
        return bool(ast.literal_eval(repr(value)) == value)
    return False
