"""How the package speaks to its user: its logger, error and warning, and the checks of arguments."""

import difflib
import importlib
import logging
import sys
import warnings
from collections.abc import Iterable
from numbers import Integral
from types import ModuleType


class _FallbackHandler(logging.Handler):
    """Writes to stderr unless the program has configured logging. Python's own fallback drops INFO messages."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers:
            print(self.format(record), file=sys.stderr)


log = logging.getLogger("lightning_neurogram")
log.addHandler(_FallbackHandler())
log.setLevel(log.level or logging.INFO)


class NeurogramError(ValueError):
    """Raised for a bad argument, or a model or data that cannot be profiled. The message names the cause and a fix.

    In a fit it is raised before the first training step. Later failures are `NeurogramWarning`s, unless you pass
    `strict=True`.

    Example:
        >>> from lightning_neurogram import NeurogramError, Views
        >>> try:
        ...     Views(style="scater")
        ... except NeurogramError as error:
        ...     print(error)
        Unknown style 'scater'. Did you mean 'scatter'? Choose from: topomap, scatter.
    """


class NeurogramWarning(UserWarning):
    """Issued when something is skipped and the work goes on, such as a snapshot with NaNs or a damaged file of a run.

    Findings about the model are not warnings. They go to the logger "lightning_neurogram".

    Example:
        To raise on these warnings, or with "ignore" to silence them:

        >>> import warnings
        >>> from lightning_neurogram import NeurogramWarning, demo
        >>> run = demo.stored_run()
        >>> with warnings.catch_warnings(action="error", category=NeurogramWarning):
        ...     len(list(run.snapshots(run.steps))) == len(run)  # No file is damaged.
        True
    """


ADAPTER_HELP = """Tell Neurogram how to run your model with a task:

    class MyTask:
        def forward(self, model, batch):  # returns logits, [examples, classes]
            return model(batch["image"], batch["text"])

        def targets(self, batch):
            return batch["label"]

and pass task=MyTask()."""


def is_out_of_memory(error: BaseException) -> bool:
    """Goes by the message, since torch raises a plain RuntimeError on a CPU and on Apple's GPU."""
    says_so = any(words in str(error) for words in ("out of memory", "allocate memory"))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and says_so)


def warn(message: str) -> None:
    warnings.warn(message, NeurogramWarning, stacklevel=2)


def unknown(what: str, value: object, allowed: Iterable[str]) -> NeurogramError:
    """Returns the error for a name that does not exist. It suggests the closest names that do."""
    names = list(allowed)
    closest = difflib.get_close_matches(str(value), names, n=3, cutoff=0.5)
    hint = f" Did you mean {' or '.join(map(repr, closest))}?" if closest else ""
    return NeurogramError(f"Unknown {what} {value!r}.{hint} Choose from: {shortlist(names, 30)}.")


class UnknownName(KeyError):
    """The KeyError of a mapping, with the message of `unknown`. A plain KeyError would print it in quotes."""

    def __init__(self, what: str, name: object, known: Iterable[object]) -> None:
        super().__init__(str(unknown(what, name, map(str, known))))

    def __str__(self) -> str:
        return str(self.args[0])


def check_choice(what: str, value: object, allowed: Iterable[str]) -> None:
    names = list(allowed)
    if value not in names:
        raise unknown(what, value, names)


def check_flag(what: str, value: object) -> None:
    """A text such as "no" would otherwise count as true."""
    if value not in (True, False):
        raise NeurogramError(f"{what} must be True or False, not {value!r}.")


def check_count(what: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise NeurogramError(f"{what} must be a whole number of at least {least}, not {value!r}.")


def shortlist(items: Iterable[object], most: int = 10) -> str:
    """Joins the first items with commas, as in "a, b, c and 7 more"."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def require(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency. If it is missing, the error names the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise NeurogramError(
            f'This needs the module {error.name!r}. Install it from a clone with: pip install ".[{extra}]"'
        ) from error
