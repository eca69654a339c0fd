"""Profiles without a Trainer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from threadpoolctl import threadpool_limits
from torch import nn

from lightning_neurogram.analysis.order import with_order
from lightning_neurogram.capture.groups.specs import GroupSpec
from lightning_neurogram.capture.model.isolation import isolated
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.model.selection import LayerSpec
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.request import Request
from lightning_neurogram.diagnosis.diagnostician import diagnosed
from lightning_neurogram.errors import NeurogramError, log
from lightning_neurogram.integrations.lightning_module import harness_and_data
from lightning_neurogram.integrations.torch_internals import eager, is_sharded
from lightning_neurogram.options import Options
from lightning_neurogram.profiling.dataset_indices import DatasetIndices
from lightning_neurogram.profiling.evidence_rows import Wanted
from lightning_neurogram.profiling.held_out import HeldOut
from lightning_neurogram.profiling.replay import replay
from lightning_neurogram.profiling.set_up import SetUp, left_out_remark, set_up
from lightning_neurogram.results.profiles import Profiles
from lightning_neurogram.tasks.classification.task import Task


def compute_profiles(
    model: nn.Module,
    data: Any,
    layers: LayerSpec = None,
    groups: GroupSpec = "label",
    examples_per_group: int | Literal["auto"] | None = 200,
    align: bool | str = True,
    mask: bool = False,
    *,
    task: Task | None = None,
    class_names: list[str] | None = None,
    options: Options | None = None,
) -> Profiles:
    """Profile any module, and leave it as it was. A LightningModule runs through its own validation step.

    `data` is a DataLoader, a Dataset or a DataModule. The other arguments are `Neurogram`'s.
    """
    request = Request(layers, groups, examples_per_group, align, mask, class_names, options or Options())
    with set_up_alone(model, data, task, request) as ready:
        result = DatasetIndices(ready).resolve(replay(ready, wanted=Wanted(members=True)), is_watched=False)
    remarks = [*ready.remarks(), *([left_out_remark(result.left_out)] if result.left_out else [])]
    if ready.sample.source is None:
        remarks.insert(0, f"the data is a stream, so the sample comes from its first {ready.sample.read} examples")
    log.info(f"Neurogram: {'; '.join([f'read from {ready.task.readout.description}', *remarks])}.")
    assert result.profiles is not None
    with threadpool_limits(1, "blas"):  # On small arrays, NumPy's and SciPy's threads only wait for each other.
        return diagnosed(with_order(result.profiles), result.evidence, request.options.seed)


@contextmanager
def set_up_alone(model: nn.Module, data: Any, task: Any, request: Request) -> Iterator[SetUp]:
    """For one process, outside a fit. The block is `isolated`."""
    if is_sharded(model):
        raise NeurogramError(
            "The model is sharded, and this needs all of it. Load its checkpoint into an unsharded one."
        )
    with isolated(model):
        harness, data = harness_and_data(model, data)
        held_out = HeldOut.given(data, request.options, Ranks())
        yield set_up(Runner(eager(model), harness), held_out, task, request, Ranks())
