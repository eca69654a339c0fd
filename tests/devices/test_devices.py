"""Every feature on a second device gives what it gives on the host."""

import array
import copy

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_neurogram import (
    Frames,
    Monitor,
    Neurogram,
    NeurogramWarning,
    Only,
    Options,
    compare_pruning,
    compute_profiles,
    evaluate_alignment,
    explain,
    load_run,
    prune,
    utterance_activity,
)
from lightning_neurogram.capture.request import Request
from lightning_neurogram.profiling.compute import set_up_alone
from tests.callbacks.test_models import Encoder, padded, sentences
from tests.capture import test_frames
from tests.support import Lit, assert_same_profiles, cnn, fit, images, is_odd, loaders, mlp
from tests.tasks import models
from tests.tasks.test_every_task import trained

PIXELS, LABELS = images().tensors
GROUPS = ["label", "predicted", "confusion", "label_outcome", "random", "subgroups", Only([0, 1]), is_odd]


def both(gpu, model, function):
    return function(copy.deepcopy(model).to(gpu.device)), function(model)


def test_the_posing_device_keeps_a_gpus_rules(posing):
    there = torch.ones(2).to(posing.device)
    assert ((there * 2).device, there.cpu().device.type) == (posing.device, "cpu")
    for wrong in (lambda: there + torch.ones(2), there.numpy, there.double):
        with pytest.raises((RuntimeError, TypeError), match="device"):
            wrong()


@pytest.mark.parametrize(
    ("model", "data", "settings"),
    [
        (cnn, images, {"groups": GROUPS, "mask": True, "options": Options(example_inputs=True, smoothing=3)}),
        (lambda: cnn(1), lambda: TensorDataset(PIXELS, (LABELS > 0).float()), {}),
        (mlp, lambda: TensorDataset(PIXELS, (PIXELS[:, 0, :3, 0] > 0).float()), {}),
        (lambda: Encoder(batch_first=True), lambda: DataLoader(sentences(), 8, collate_fn=padded), {}),
        (test_frames.network, test_frames.loader, {"task": Frames(), "groups": ["label", "phone", "soft_phone"]}),
        (test_frames.network, test_frames.loader, {"task": Frames(windows=True), "mask": True}),
    ],
)
def test_profiles(gpu, model, data, settings):
    there, here = both(gpu, model(), lambda model: compute_profiles(model, data(), **settings))
    for grouping in here.groupings:
        assert_same_profiles(there.by(grouping), here.by(grouping), 1e-3)


@pytest.mark.parametrize("deterministic", [False, True])
def test_the_callback(gpu, deterministic, ample_time):
    model = Lit()
    try:
        run = fit(Neurogram(strict=True), model, deterministic=deterministic, **gpu.settings())[1]
        assert torch.are_deterministic_algorithms_enabled() == deterministic
    finally:
        torch.use_deterministic_algorithms(False)
    assert run.steps[-1] == 5
    assert_same_profiles(run[5], compute_profiles(model.cpu(), images()), 1e-3)


@pytest.mark.parametrize("kind", [*models.ONE_OF_EACH, models.Unlabelled, models.Overlapping])
def test_the_other_tasks(gpu, kind):
    model, trainer = trained(kind, Neurogram(strict=True), **gpu.settings())
    run, data = load_run(trainer.log_dir), model.data()
    assert_same_profiles(run[6], compute_profiles(model.cpu(), data), 1e-3)
    there, here = both(gpu, model, lambda model: compare_pruning(model, data, ["redundancy"], [0.5], refit=False))
    assert there.points[0].score == pytest.approx(here.points[0].score, rel=1e-2)
    there, here = both(gpu, model, lambda model: explain(model, data, model.layer, [0], steps=1))
    assert there.drives == pytest.approx(here.drives, abs=1e-3)


def test_a_loop_of_ones_own(gpu):
    monitor = Monitor(model := cnn().eval().to(gpu.device), "own", strict=True)
    for step in (0, 1):
        with monitor.watch(step), torch.no_grad():
            for x, y in loaders()[1]:
                (model(x.to(gpu.device)).argmax(1).cpu() == y).sum()
    monitor.finish()
    assert_same_profiles(load_run("own")[1], compute_profiles(cnn(), images()), 1e-3)


def test_pruning_and_explaining(gpu):
    there, here = both(gpu, cnn(), lambda model: compare_pruning(model, images(), amounts=[0.5], refit=False))
    assert [point.kept for point in there.points] == [point.kept for point in here.points]
    smaller = prune(cnn().to(gpu.device), images(), 0.5)
    assert (smaller[0].out_channels + smaller[5].out_features, {one.device.type for one in smaller.parameters()}) == (
        9,
        {gpu.device.type},
    )
    there, here = both(gpu, cnn(), lambda model: explain(model, images(), "6", [0], steps=2))
    assert there.indices.tolist() == here.indices.tolist()


def test_speech_analyses(gpu):
    there, here = both(gpu, test_frames.network(), lambda model: utterance_activity(model, test_frames.loader()))
    assert there.predicted == here.predicted
    task = Frames(step_ms=10)
    there, here = both(gpu, test_frames.network(), lambda model: evaluate_alignment(model, test_frames.loader(), task))
    assert repr(there) == repr(here)


class Padded(Lit):
    def __init__(self):
        super().__init__(nn.Sequential(nn.Conv1d(8, 6, 3, 2), nn.ReLU(), nn.AdaptiveMaxPool1d(1), nn.Flatten()))

    def loss(self, batch):
        return nn.functional.cross_entropy(self(batch["signal"]), batch["label"])


def with_lengths():
    lengths = 4 + torch.arange(60) % 5
    signals = PIXELS[:, 0] * (torch.arange(8) < lengths[:, None])[:, None]
    data = [{"signal": x, "lengths": n, "label": y} for x, n, y in zip(signals, lengths, LABELS, strict=True)]
    return DataLoader(data, 12), DataLoader(data, 16)


def own_data(kind):
    return kind, lambda: [DataLoader(kind().data(), 9)] * 2


@pytest.mark.parametrize(
    ("model", "data"),
    [(Lit, loaders), (Padded, with_lengths), *map(own_data, [*models.ONE_OF_EACH, models.Unlabelled])],
)
def test_a_watched_batch_never_waits_for_the_device(posing, model, data):
    class Between(pl.Callback):
        def on_validation_batch_start(self, trainer, module, batch, batch_idx):
            if batch_idx == 0:
                posing.mode.waits.clear()

        def on_validation_epoch_end(self, trainer, module):
            during.append(list(posing.mode.waits))

    during = []
    trainer = fit(Between(), model(), data(), [Neurogram(strict=True)], num_sanity_val_steps=0, **posing.settings())[0]
    assert (during, trainer.global_step) == ([[]], 5)
    assert posing.mode.waits  # Finishing the snapshot has to.


def test_the_devices_generator_is_set_only_for_a_model_that_draws_from_it(posing):
    model = cnn().to(posing.device)
    posing.states_set.clear()
    compute_profiles(model, images())
    assert posing.states_set == []

    class Noisy(Lit):
        def forward(self, x):
            torch.mps.manual_seed(state := int(torch.mps.get_rng_state()) + 1)
            return self.net(x * (1 + state % 7))

    model = Noisy().to(posing.device)
    first = compute_profiles(model, images())
    assert posing.generator == [0]
    posing.generator[0] = 3
    assert_same_profiles(compute_profiles(model, images()), first)


def test_lack_of_memory_in_the_set_up_costs_that_snapshot_only():
    class Tight(Lit):
        def forward(self, x):
            if not self.training and not self.global_step:
                raise RuntimeError("MPS backend out of memory")
            return self.net(x)

    with pytest.warns(NeurogramWarning, match="out of memory"):
        assert fit(Neurogram(every_n_steps=2), Tight(), num_sanity_val_steps=0)[1].steps == [2, 4, 5]


def test_sums_are_exact_whatever_the_matmul_precision():
    class Precisions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func.__name__ in ("addmm_", "matmul", "tensordot"):
                seen.append(torch.get_float32_matmul_precision() == "highest")
            return func(*args, **kwargs or {})

    seen = array.array("b")
    torch.set_float32_matmul_precision("high")
    try:
        with Precisions():
            compute_profiles(cnn(), images())
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert set(seen) == {True}


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="new in torch 2.9")
def test_frames_under_the_newer_precision_settings(monkeypatch):
    expected = compute_profiles(test_frames.network(), test_frames.loader(), task=Frames())
    monkeypatch.setattr(torch.backends, "fp32_precision", "ieee")
    assert_same_profiles(compute_profiles(test_frames.network(), test_frames.loader(), task=Frames()), expected)
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    compute_profiles(mlp(), images())
    monkeypatch.setattr(torch.backends, "fp32_precision", "ieee")
    assert torch.backends.cuda.matmul.fp32_precision == "ieee"


@pytest.mark.parametrize("trouble", ["float16", "zeros"])
def test_receptive_fields_are_right(trouble):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Conv1d(4, 4, 9, padding=4) for _ in range(6)), nn.Tanh(), nn.Conv1d(4, 3, 1))
    if trouble == "zeros":
        nn.init.zeros_(model[3].weight)
    data = [{"features": torch.randn(4, 200)} for _ in range(4)]
    request = Request(["input", "6"], "predicted")
    with set_up_alone(model.half() if trouble == "float16" else model, data, Frames(), request) as ready:
        assert (ready.task.tracks["input"].width, ready.task.tracks["input"].bounded) == (6 * 8 + 1, True)
    assert trouble != "zeros" or not np.any(model[3].weight.detach().numpy())
