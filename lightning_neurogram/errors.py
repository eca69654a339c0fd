"""The package's error and warning, and the checks that raise them."""

import difflib
import importlib
import logging
import sys
import warnings
from collections.abc import Iterable
from numbers import Integral
from types import ModuleType


class _UnlessConfigured(logging.Handler):
    """Writes to the standard error, for as long as the program has set up no logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers:
            print(self.format(record), file=sys.stderr)


log = logging.getLogger("lightning_neurogram")
log.addHandler(_UnlessConfigured())
log.setLevel(log.level or logging.INFO)


class NeurogramError(ValueError):
    """Bad input or a set-up that cannot work. The message names the cause and the fix."""


class NeurogramWarning(UserWarning):
    """Trouble that does not stop the work."""


ADAPTER_HELP = """Tell Neurogram how to run your model with a task:

    class MyTask:
        def forward(self, model, batch):  # returns logits, [examples, classes]
            return model(batch["image"], batch["text"])

        def targets(self, batch):
            return batch["label"]

and pass task=MyTask()."""


def is_out_of_memory(error: BaseException) -> bool:
    """Torch has a class for it on CUDA, but a plain RuntimeError on a CPU and on Apple's GPU."""
    says_so = any(words in str(error) for words in ("out of memory", "allocate memory"))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and says_so)


def warn(message: str) -> None:
    warnings.warn(message, NeurogramWarning, stacklevel=2)


def unknown(what: str, value: object, allowed: Iterable[str]) -> NeurogramError:
    """The error for a name that does not exist, with the closest ones that do."""
    names = list(allowed)
    closest = difflib.get_close_matches(str(value), names, n=3, cutoff=0.5)
    hint = f" Did you mean {' or '.join(map(repr, closest))}?" if closest else ""
    return NeurogramError(f"Unknown {what} {value!r}.{hint} Choose from: {shortlist(names, 30)}.")


class UnknownName(KeyError):
    """A KeyError, as mappings need, that prints its message as it is."""

    def __init__(self, what: str, name: object, known: Iterable[object]) -> None:
        super().__init__(str(unknown(what, name, map(str, known))))

    def __str__(self) -> str:
        return str(self.args[0])


def check_choice(what: str, value: object, allowed: Iterable[str]) -> None:
    names = list(allowed)
    if value not in names:
        raise unknown(what, value, names)


def check_count(what: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise NeurogramError(f"{what} must be a whole number of at least {least}, not {value!r}.")


def shortlist(items: Iterable[object], most: int = 10) -> str:
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def require(module: str, extra: str) -> ModuleType:
    """Import a library that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise NeurogramError(
            f'This needs the module {error.name!r}. Install it from a clone with: pip install ".[{extra}]"'
        ) from error
