"""Observes a plain validation loop, which has no step to wrap. Batches are told apart by the calls of the model."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from lightning_neurogram.capture.model.recording import Recording
from lightning_neurogram.capture.model.tracing import ModuleTree, PausableMode
from lightning_neurogram.capture.observer import Observer
from lightning_neurogram.integrations.torch_internals import eager
from lightning_neurogram.monitor.run import RunMonitor

_HAVE_FAST_PATHS = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)


class LoopFollower(PausableMode):
    """Records each batch: the model's arguments, and the torch functions that the loop applies to the output.

    If the run is watching this validation, it also passes every module and function call to the run's observer.
    Otherwise it pauses while the model runs, so that the model keeps its compiled code and its fast paths.

    Attributes:
        batches: The number of batches recorded.
        failure: An exception from recording. It is kept here so that it does not break the user's loop.
    """

    def __init__(self, model: nn.Module, run: RunMonitor) -> None:
        super().__init__()
        self._model, self._run, self._tree = eager(model), run, ModuleTree(model)
        self._is_watching, self._pid = run.snapshots.is_watching, os.getpid()
        self._hooked = list(self._tree.paths if self._is_watching else _entry_points(model))
        self._recording: Recording | None = None
        self._observer: Observer | None = None
        self._depth = 0  # The modules with weights that are running now. It is 0 in the loop's own code.
        self._is_busy = False
        self.batches = 0
        self.failure: Exception | None = None

    @contextmanager
    def following(self) -> Iterator[None]:
        with ExitStack() as stack:
            for module in self._hooked:
                stack.enter_context(module.register_forward_pre_hook(self._enter, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(self._leave, always_call=True))
            stack.enter_context(self.active())
            yield
        with self._bookkeeping():
            self._end_batch()

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs, recording = kwargs or {}, self._recording
        # A loader's forked workers inherit this mode, and must not record.
        if self._is_busy or recording is None or (not self._depth and os.getpid() != self._pid):
            return func(*args, **kwargs)
        result = (
            func(*args, **kwargs)
            if self._observer is None
            else self._observer.__torch_function__(func, types, args, kwargs)
        )
        if not self._depth:
            with self._bookkeeping():
                recording.note_function(func, args, kwargs, result)
        return result

    def _enter(self, module: nn.Module, args: tuple, kwargs: dict[str, Any]) -> None:
        if module in self._tree.weighted:
            self._depth += 1
            if self._depth == 1:
                with self._bookkeeping():
                    self._note_call(self._tree.paths[module], args, kwargs)
                if not self._is_watching:
                    self.pause()
        if self._observer is not None:
            with self._bookkeeping():
                self._observer.enter(module, args, kwargs)

    def _leave(self, module: nn.Module, args: tuple, output: Any) -> None:
        if self._observer is not None:
            with self._bookkeeping():
                self._observer.leave(module, args, output)
        if module in self._tree.weighted:
            self._depth -= 1
            if not self._depth and self._recording is not None:
                with self._bookkeeping():
                    self._recording.note_result(output)
            if not self._depth:
                self.resume()

    def _note_call(self, path: str, args: tuple, kwargs: dict[str, Any]) -> None:
        snapshots = self._run.snapshots
        if self._recording is None or self._recording.starts_another_batch(path, args, kwargs):
            self._end_batch()
            if self.failure is not None or not (self._is_watching or snapshots.is_keeping):
                return
            self._recording, self.batches = Recording(self._model, args, kwargs, snapshots.is_keeping), self.batches + 1
            self._observer = snapshots.begin(self._recording.inputs)
        self._recording.note_module(path, args, kwargs)

    def _end_batch(self) -> None:
        recording, self._recording, self._observer = self._recording, None, None
        if recording is not None:
            batch, size = recording.batch()
            self._run.before_batch(batch, size)
            self._run.after_batch(batch)

    @contextmanager
    def _bookkeeping(self) -> Iterator[None]:
        """For the follower's own work: its torch calls are not recorded, and its exceptions do not reach the loop."""
        before, self._is_busy = self._is_busy, True
        try:
            yield
        except Exception as error:
            self.failure, self._recording, self._observer = error, None, None
        finally:
            self._is_busy = before


def _entry_points(module: nn.Module) -> Iterator[nn.Module]:
    """Yields the modules that a loop may call, except those inside compiled code or a fast path, which hooks undo."""
    if not isinstance(module, torch.jit.ScriptModule):
        yield module
    if eager(module) is module and not isinstance(module, _HAVE_FAST_PATHS):
        for child in module.children():
            yield from _entry_points(child)
