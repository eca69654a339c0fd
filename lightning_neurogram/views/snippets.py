"""Writes Python for users to copy. It runs wherever their `model` and held-out `data` are defined."""

from lightning_neurogram.results.run_info import RunInfo


def call(function: str, arguments: str, info: RunInfo | None) -> str:
    """A call of one of the package's functions, with `arguments` after the model and the data, and the run's task."""
    given = ["model", "data", arguments, f"task={info.task}" if info and info.task else ""]
    return f"{function}({', '.join(filter(None, given))})"


def imports(function: str, info: RunInfo | None) -> str:
    """The lines that go before `call`."""
    lines = [f"from lightning_neurogram import {function}"]
    if info and info.task_import:
        lines.append(info.task_import)
    if info and info.task == "task":  # The run's task could not be written as an expression.
        lines.append("# task is the object that you gave Neurogram.")
    return "".join(f"{line}\n" for line in lines)


def template(function: str, info: RunInfo | None) -> str:
    """The imports and the call, in which `static/python.js` replaces "<arguments>" by what the user has selected."""
    return imports(function, info) + call(function, "<arguments>", info)
