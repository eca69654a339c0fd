"""`compute_profiles`, and the set-up that all functions share which run without a Trainer."""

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
from lightning_neurogram.tasks.protocol import Task


def compute_profiles(
    model: nn.Module,
    data: Any,
    layers: LayerSpec = None,
    groups: GroupSpec = "label",
    examples_per_group: int | Literal["auto"] | None = 200,
    align: bool | Literal["time", "tokens"] = True,
    mask: bool = False,
    *,
    task: Task | None = None,
    class_names: list[str] | None = None,
    options: Options | None = None,
) -> Profiles:
    """Computes a model's profiles once, without a Trainer: how each unit of its layers responds to each group.

    The model runs in eval mode on a sample of `data`. Its weights, buffers and modes, and the random number
    generators, are left as they were. One log line says how the model was read.

    Args:
        model: Any module. A LightningModule runs through its own validation step, and another through `forward`.
        data: Held-out data: a DataLoader, a Dataset, or a DataModule, whose first validation loader is used.
        layers: One or a list of module paths, globs and module types. "fc1.relu" is the `F.relu` after `fc1`, "input"
            the model's input, and "auto" the default: up to eight layers, spread over the depth.
        groups: How to group the examples. One or a list of: a built-in name such as "label", "predicted" or
            "confusion"; a field of the batch; a function of the batch; a `Grouping`.
        examples_per_group: The most examples to sample of each label, or of each value if the first grouping is a
            field. None takes all. "auto" is 200. `options.max_examples` limits the total.
        align: Shift each example's feature maps so that the peak of their saliency is at the centre, before averaging.
            "time" shifts the time axis only, and "tokens" also shifts sequences of tokens.
        mask: Weigh the profiles by their saliency.
        task: Where the predictions and the labels are: `Classification`, `Frames`, `Positions`, `Regression`,
            `Features` or a `Task` of your own. By default it is worked out.
        class_names: In label order. By default the dataset's or the model's, or else the numbers.
        options: How profiles are computed, the sample's size and seed, and the memory budgets.

    Returns:
        The `Profiles` under the first grouping, by layer name; `by(name)` gives those of another grouping. They also
        have the `findings`, a row for each of the sampled `examples`, and `plot()`.

    Raises:
        NeurogramError: For an unknown layer or grouping, a model or batch that cannot be read, activations that are not
            finite, or a sharded model.

    Example:
        >>> from lightning_neurogram import compute_profiles, demo
        >>> model, held_out = demo.trained()
        >>> profiles = compute_profiles(model, held_out, examples_per_group=20)
        >>> list(profiles)
        ['conv.relu', 'dense.relu']
        >>> profiles["dense.relu"].values.shape  # [groups, units]
        (10, 128)
        >>> profiles.counts.tolist()
        [20, 20, 20, 20, 20, 20, 20, 20, 20, 20]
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
    """Sets up in a single process, outside a fit. The `with` block runs inside `isolated`."""
    if is_sharded(model):
        raise NeurogramError(
            "The model is sharded, and this needs all of it. Load its checkpoint into an unsharded one."
        )
    with isolated(model):
        harness, data = harness_and_data(model, data)
        held_out = HeldOut.given(data, request.options, Ranks())
        yield set_up(Runner(eager(model), harness), held_out, task, request, Ranks())
