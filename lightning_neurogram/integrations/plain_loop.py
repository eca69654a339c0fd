"""`Monitor`, which drives a run from the user's own training loop, and the `Host` for such a loop."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, distributed, nn

from lightning_neurogram.capture.model.recording import RecordedHarness, training_batch
from lightning_neurogram.capture.model.runner import Harness, Runner
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.errors import NeurogramError, check_choice, check_count, log, warn
from lightning_neurogram.integrations.lightning_module import harness_and_data, is_a
from lightning_neurogram.integrations.torch_internals import eager, is_compiled, is_sharded
from lightning_neurogram.monitor.host import HostData, Moment
from lightning_neurogram.monitor.loop import LoopFollower
from lightning_neurogram.monitor.run import RunMonitor
from lightning_neurogram.monitor.settings import Settings
from lightning_neurogram.options import Views
from lightning_neurogram.storage.folder import Folder
from lightning_neurogram.storage.resuming import open_store
from lightning_neurogram.storage.store import Store
from lightning_neurogram.tasks.classification.reading import says
from lightning_neurogram.views.outputs import EventOutput
from lightning_neurogram.views.records import Output

T = TypeVar("T")


class _Validation(NamedTuple):
    moment: Moment
    weight_sample: Tensor


class Monitor:
    """Does what the `Neurogram` callback does, for a training loop of your own in plain PyTorch or Fabric.

    Put `with monitor.watch(step):` around each validation, and call `finish()` after training. The monitor finds the
    logits and the labels from the loss that the block computes. It logs and stores the same as the callback: run
    `tensorboard --logdir LOG_DIR` and open the Neurogram tab, or call `load_run(log_dir)`.

    Args:
        model: The model as your loop calls it, which may be wrapped by DDP, Fabric or `torch.compile`. With several
            processes, each makes a monitor and calls its methods at the same points.
        log_dir: The folder for TensorBoard's event file and the stored run. It may be an fsspec URL.
        **arguments: Any of the arguments of `Neurogram`. Each `watch` counts as an epoch. With `data`, the block is not
            observed: after it, the model's `forward` is run on that data.

    Raises:
        NeurogramError: If an argument is invalid, or the model is wrapped by `FullyShardedDataParallel`, DeepSpeed or
            `DataParallel`.

    Example:
        >>> import tempfile
        >>> import torch
        >>> from torch.nn.functional import cross_entropy
        >>> from torch.utils.data import DataLoader
        >>> from lightning_neurogram import Monitor, demo, load_run
        >>> train_loader, validation_loader = (DataLoader(part, 64) for part in demo.digits())
        >>> model, folder = demo.DigitClassifier(), tempfile.TemporaryDirectory()
        >>> optimizer, monitor = torch.optim.Adam(model.parameters()), Monitor(model, folder.name, every_n_epochs=1)
        >>> for epoch in (1, 2):
        ...     for images, labels in train_loader:
        ...         monitor.keep(images, labels)
        ...         optimizer.zero_grad()
        ...         cross_entropy(model(images), labels).backward()
        ...         optimizer.step()
        ...     with monitor.watch(step=epoch * len(train_loader)), torch.no_grad():
        ...         for images, labels in validation_loader:
        ...             loss = cross_entropy(model(images), labels)
        >>> monitor.finish()
        >>> load_run(folder.name).steps
        [17, 34]
        >>> folder.cleanup()
    """

    def __init__(self, model: nn.Module, log_dir: str | PathLike[str], **arguments: Any) -> None:
        for name in arguments:
            check_choice("argument", name, inspect.signature(Settings.of).parameters)
        settings = Settings.of(**arguments)
        if not isinstance(model, nn.Module):
            raise NeurogramError(
                f"Monitor takes the model first, and that is an nn.Module, not {type(model).__name__}."
            )
        task = settings.task
        if settings.data is None and (says(task, "target", "targets") or getattr(task, "needs_forward", False)):
            raise NeurogramError("This task reads batches, and a Monitor sees none of a loop's. Pass them as data=.")
        self._settings = replace(settings, request=replace(settings.request, samples_all=settings.data is None))
        self._host = _LoopHost(model, Folder(log_dir), settings)
        self._run: RunMonitor | None = None
        self._saved: dict[str, Any] | None = None
        self._last: _Validation | None = None

    def keep(self, inputs: Any, labels: Any = None) -> None:
        """Shows the monitor a training batch. Call it for each one, before the training step.

        This is optional, but shortcuts, shifted inputs, duplicates and overfitting are found only by comparing training
        examples with held-out ones. The monitor keeps a copy of a few of the batches.

        Args:
            inputs: What the model is called with: a tensor, a tuple of arguments, or a dict of keyword arguments.
            labels: The batch's labels, in the form that the validation loop gives to its loss.
        """
        if self._settings.data is None:
            batch: Any = training_batch(inputs, labels)
        else:
            batch = inputs if labels is None else [inputs, labels]
        self._current_run().before_step(batch, self._epoch)

    @contextmanager
    def watch(self, step: int, loader: Any = None) -> Iterator[None]:
        """A context manager to put around one validation. It takes a snapshot, if the schedule has one due.

        Args:
            step: The number of training steps so far. If it is not above that of the previous call, the validation is
                not watched, and there is a warning.
            loader: The loader that the block reads. The monitor takes the class names from it, and counts examples
                that a distributed sampler repeats only once.

        Raises:
            NeurogramError: At the end of the first block, if the block did not call the model, or the model cannot be
                profiled with the monitor's arguments.
        """
        check_count("step", step, least=0)
        if self._last is not None and step <= self._last.moment.step:
            warn(f"Neurogram does not watch step {step}, since it has been at step {self._last.moment.step} already.")
            yield
            return
        moment = Moment(int(step), int(step), self._epoch)
        run = self._current_run()
        self._host.loader = loader
        if run.has_started:
            run.after_backward()
            run.after_step(moment)
        run.before_validation(moment if run.has_started else None)
        try:
            with self._following(run):
                yield
            if not run.has_started:
                run.start(moment)
        except BaseException:
            run.abandon_validation()
            self._run = run if run.state is not None else None  # If the start failed, the next block tries again.
            raise
        run.after_validation(moment)
        run.after_epoch(moment)
        self._last, self._saved = _Validation(moment, run.snapshots.weight_sample()), run.state
        self._host.flush()

    def finish(self) -> None:
        """Ends the run: draws how the maps formed, logs a summary and closes the event file.

        If the weights have not changed since the last `watch`, it also stores whole feature maps and measures what
        pruning would cost.
        """
        run, self._run = self._run, None
        if run is None or self._last is None:
            return
        moment, weights = self._last
        is_unchanged = all(self._host.ranks.gather(torch.equal(weights.cpu(), run.snapshots.weight_sample().cpu())))
        if not is_unchanged and self._host.ranks.rank == 0:
            log.info("Neurogram: the model has changed since its last validation, so nothing more is measured on it.")
        run.finish(moment, is_unchanged)
        self._host.close()

    def state_dict(self) -> dict[str, Any]:
        """Returns what to save in your checkpoint, so that a resumed loop continues this run's history."""
        return {"run": self._saved, "step": self._last and self._last.moment.step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continues an earlier run's history. Call it before the first `keep` or `watch`.

        Args:
            state: What `state_dict` returned. Snapshots that were stored after it are replaced.
        """
        self._saved, self._host.resumed_step = state["run"], state["step"]

    @property
    def _epoch(self) -> int:
        return 0 if self._last is None else self._last.moment.epoch + 1

    def _current_run(self) -> RunMonitor:
        self._run = self._run or RunMonitor(self._host, self._settings, self._saved)
        return self._run

    @contextmanager
    def _following(self, run: RunMonitor) -> Iterator[None]:
        """Observes the user's block, if the run watches it or keeps its batches."""
        if self._settings.data is not None or not (run.snapshots.is_watching or run.snapshots.is_keeping):
            yield
            return
        follower = LoopFollower(self._host.model, run)
        with follower.following():
            yield

        def check() -> None:
            if follower.failure is not None:
                raise NeurogramError(f"Following the loop failed with {follower.failure!r}") from follower.failure
            if not follower.batches:
                raise NeurogramError("The block did not call the model that the Monitor was given")

        try:
            self._host.ranks.together(check)
        except NeurogramError as error:
            if not run.has_started or self._settings.strict:
                raise
            run.abandon_validation()
            warn(f"Neurogram left out this validation: {error}.")


class _LoopHost:
    """Implements `Host` for the user's own loop.

    Attributes:
        model: The model without its DDP or Fabric wrapper. It may still be compiled.
        loader: The one given to the latest `watch`, if any.
        resumed_step: The step of the state that was loaded, if any.
    """

    is_dry_run, is_fit = False, True

    def __init__(self, model: nn.Module, folder: Folder, settings: Settings) -> None:
        self.model, is_shared = _unwrapped(model)
        self.ranks: Ranks = _ProcessGroup() if is_shared and distributed.is_initialized() else Ranks()
        self.obstacle = "hooks would have the model compiled again" if is_compiled(model) else None
        self.loader: Any = None
        self.resumed_step: int | None = None
        self._folder, self._name = folder, f"fit-{settings.name}" if settings.name else "fit"
        self._harness: Harness = RecordedHarness()
        self._given = settings.data
        if self._given is not None:
            self._harness, self._given = harness_and_data(self.model, self._given)
        self._writer: Any = None

    def runner(self) -> Runner:
        return Runner(eager(self.model), self._harness, is_sharded=is_sharded(self.model))

    def optimizers(self) -> None:
        return None

    def data(self) -> HostData:
        if self._given is not None:
            return HostData(self._given, "data", None, is_validated=False)
        return HostData(self.loader, "the validation loop", None, is_validated=True, is_recorded=True)

    def data_identity(self) -> Any:
        return None

    def open_store(self, views: Views, max_bytes: float, saved: dict | None, step: int) -> Store:
        resumed = step if self.resumed_step is None else self.resumed_step
        return open_store(self._folder, self._name, views, max_bytes, saved, resumed)

    def outputs(self) -> list[Output]:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._writer = EventFileWriter(self._folder.url, filename_suffix=".neurogram")
        return [EventOutput(self._writer, is_shared=True)]

    def has_tensorboard(self) -> bool:
        return True

    def flush(self) -> None:
        if self._writer is not None:
            with suppress(OSError):  # The snapshot itself has warned of a full disk.
                self._writer.flush()

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            with suppress(OSError):
                writer.close()


class _ProcessGroup(Ranks):
    """Communicates in a separate process group on the CPU, so that its messages never mix with the loop's."""

    def __init__(self) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self._group: Any = distributed.new_group(backend="gloo")

    def broadcast(self, value: T, source: int = 0) -> T:
        box = [value]
        distributed.broadcast_object_list(box, source, self._group)
        return box[0]

    def sum(self, tensor: Tensor) -> Tensor:
        total = tensor.cpu()
        distributed.all_reduce(total, group=self._group)
        return total.to(tensor.device)


def _unwrapped(model: Any) -> tuple[nn.Module, bool]:
    """Returns the model without its DDP or Fabric wrapper, and whether several ranks train it together."""
    if is_a(model, "_FabricModule"):
        return _unwrapped(model._forward_module)
    if is_a(eager(model), "DistributedDataParallel"):
        return eager(model).module, True
    if is_a(eager(model), "FullyShardedDataParallel", "DeepSpeedEngine", "DataParallel"):
        raise NeurogramError(f"Monitor cannot follow a {type(eager(model)).__name__}. It follows DDP and fully_shard.")
    return model, is_sharded(model)
