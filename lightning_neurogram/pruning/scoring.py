"""How well a model does on a sample."""

from torch import Tensor, nn

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.model.isolation import device_of
from lightning_neurogram.capture.observer import Focus, replayed
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.tasks.bound import BoundTask, Columns


def accuracy(model: nn.Module, task: BoundTask, sample: Sample) -> float:
    """The share of examples, frames or (multi-label) decisions that are right; for CTC, one less the error rate."""
    if not task.labelled:
        raise NeurogramError("Measuring the cost of pruning needs labels, and the held-out data has none.")
    if not task.has_predictions:
        raise NeurogramError(f"The cost of pruning cannot be measured: {task.remarks()[0]}.")
    runner, device = task.runner.on(model), device_of(model)

    def tally(batch: Batch) -> Tensor:
        columns = Columns.of(sample.choice.rows(batch.indices), {}, device)
        return task.tally(replayed(runner, Focus(task.readout), batch), columns)

    right, total = sum(sample.map(tally))  # type: ignore[misc]
    return float(right / total)
