"""The `Host` that gives a run a Trainer's model, data and loggers."""

from dataclasses import replace
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from torch.optim import Optimizer

from lightning_neurogram.capture.model.isolation import isolated
from lightning_neurogram.capture.model.runner import PrivateModel, Runner
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.integrations import loggers
from lightning_neurogram.integrations import trainer as lightning
from lightning_neurogram.integrations.lightning_module import LightningHarness, loaders_in
from lightning_neurogram.integrations.torch_internals import is_sharded
from lightning_neurogram.monitor.host import HostData
from lightning_neurogram.options import Views
from lightning_neurogram.storage.folder import Folder
from lightning_neurogram.storage.resuming import open_store
from lightning_neurogram.storage.store import Store
from lightning_neurogram.views.records import Output


class TrainerHost:
    """Implements `Host` for one `stage` of a Trainer: "fit", "validate" or "test".

    Attributes:
        name: The name of the stored run.
        loader_index: Which of the Trainer's validation or test loaders is the held-out data. None if the user gave
            other data.
    """

    def __init__(self, trainer: Trainer, module: LightningModule, data: Any, stage: str, name: str) -> None:
        self.trainer, self.module, self.name = trainer, module, name
        self.ranks: Ranks = lightning.TrainerRanks(trainer)
        self.is_fit, self.is_dry_run = stage == "fit", bool(getattr(trainer, "fast_dev_run", False))
        self.obstacle = None
        if lightning.averages_weights(trainer):
            self.obstacle = "of the weights as trained or loaded, not of the average that validation swaps in"
        self._given, self._is_test = data, stage == "test"
        self.loader_index: int | None
        if data is None or isinstance(data, int):
            self.loader_index = data or 0
        else:
            self.loader_index = next((index for index, loader in enumerate(self._loaders()) if loader is data), None)

    @property
    def step_name(self) -> str:
        return "test_step" if self._is_test else "validation_step"

    def runner(self) -> Runner:
        datamodule = getattr(self.trainer, "datamodule", None)
        harness = LightningHarness.of(self.module, self.trainer, datamodule, "test" if self._is_test else "validation")
        return Runner(
            self.module,
            replace(harness, is_running=True, loader_number=self.loader_index or 0),
            is_sharded=is_sharded(self.module),
        )

    def optimizers(self) -> list[Optimizer] | None:
        return list(self.trainer.optimizers) if self.is_fit else None

    def data(self) -> HostData:
        if self.loader_index is None:
            return HostData(self._given, "data", None, False, lightning.batches_in_a_dev_run(self.trainer))
        loaders = self._loaders() or self._request_validation_loaders()
        if not loaders:
            raise NeurogramError(
                "Neurogram needs held-out data, and there is no validation loader. Give the Trainer one, or pass "
                "Neurogram(data=a_loader_or_dataset)."
            )
        if not 0 <= self.loader_index < len(loaders):
            raise NeurogramError(
                f"data={self.loader_index} names a loader, and they are numbered 0 to {len(loaders) - 1}."
            )
        loader, is_validated = loaders[self.loader_index], not self.is_fit or self.trainer.enable_validation
        limit = self.trainer.limit_test_batches if self._is_test else self.trainer.limit_val_batches
        description = f"{'test' if self._is_test else 'validation'} loader {self.loader_index}"
        most = lightning.most_batches(limit, loader) if is_validated else None
        return HostData(loader, description, self.data_identity(), is_validated, most)

    def data_identity(self) -> Any:
        loaders = self._loaders()
        if self.loader_index is None or self.loader_index >= len(loaders):
            return None
        return loaders[self.loader_index], lightning.length_of(loaders[self.loader_index])

    def open_store(self, views: Views, max_bytes: float, saved: dict | None, step: int) -> Store:
        checkpoint = self.trainer.ckpt_path and Folder(self.trainer.ckpt_path)
        checkpoint_logs = checkpoint.parent.parent if checkpoint else None
        return open_store(loggers.log_folder(self.trainer), self.name, views, max_bytes, saved, step, checkpoint_logs)

    def outputs(self) -> list[Output]:
        return loggers.outputs_of(self.trainer)

    def has_tensorboard(self) -> bool:
        return loggers.has_tensorboard(self.trainer)

    def _loaders(self) -> list[Any]:
        return loaders_in(self.trainer.test_dataloaders if self._is_test else self.trainer.val_dataloaders)

    def _request_validation_loaders(self) -> list[Any]:
        """Returns the loaders that the Trainer has not asked for yet, as it does only before its first validation.

        `val_dataloader` is called on a copy of its owner, since the call may change the user's object.
        """
        owner = lightning.owner_of_validation_loaders(self.trainer)
        if not hasattr(owner, "val_dataloader"):
            return loaders_in(owner)

        def ask(private: PrivateModel) -> list[Any]:
            loaders = loaders_in(private.copier.copy(owner).val_dataloader())
            private.copier.files.pop_all()  # Leave the copied files open, since the loaders read them later.
            return loaders

        with isolated(self.module):
            return self.runner().privately(ask)
