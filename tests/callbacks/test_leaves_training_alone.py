import random
import warnings

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger
from torch import nn
from torch.utils.data import DataLoader, Dataset

from lightning_neurogram import Neurogram, NeurogramWarning, Options, compute_profiles, load_run
from tests.support import Lit, assert_same_profiles, cnn, fit, images, make_trainer

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class Augmented(Dataset):
    """Draws from every kind of generator."""

    def __init__(self, seed):
        self.data, self.rng = images(40, seed=seed), np.random.default_rng(seed)

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        image, label = self.data[index]
        return image + torch.rand(1) + np.random.rand() + random.random() + self.rng.random(), label  # noqa: NPY002


class Restless(Lit):
    """Changes itself, draws random numbers and logs on every call, in eval mode too."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.table, self.last = nn.Embedding(4, 1, max_norm=0.1), 0.0
        self.net[1].eval()

    def forward(self, x):
        self.calls += 1
        self.last = 0.5 * self.last + float(x.mean())
        self.log("last", self.last, on_epoch=True, batch_size=1)
        noise = torch.rand(1, device=x.device) + self.table(self.calls.long() % 4)
        return self.net(x + 0.01 * (self.calls + self.last + noise).to(x.dtype))


def lazy():
    return Lit(nn.Sequential(nn.Flatten(), nn.LazyLinear(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3)))


def outcome(callbacks, build, loader_settings, **settings):
    pl.seed_everything(0, verbose=False)
    model = build()
    generator = torch.Generator().manual_seed(0)
    train = DataLoader(Augmented(1), 8, shuffle=True, **loader_settings)
    held_out = DataLoader(Augmented(2), 8, shuffle=True, generator=generator, **loader_settings)
    csv = CSVLogger("csv")
    trainer = make_trainer(*callbacks, max_epochs=2, logger=[TensorBoardLogger("logs"), csv], **settings)
    trainer.fit(model, train, held_out)
    tensors = [model.state_dict(), trainer.optimizers[0].state_dict()["state"], torch.rand(2), generator.get_state()]
    with open(csv.experiment.metrics_file_path) as metrics:
        rest = [metrics.read(), random.random(), np.random.rand(), [module.training for module in model.modules()]]  # noqa: NPY002
    return tensors, rest, trainer


@pytest.mark.filterwarnings("ignore:Found 1 module", "ignore:.*shuffling enabled", "ignore:.*model summary")
@pytest.mark.parametrize(
    ("build", "loader_settings", "settings"),
    [
        (Lit, {}, {}),
        (Restless, {}, {}),
        (lazy, {}, {"num_sanity_val_steps": 0}),
        (Lit, {"num_workers": 1, "persistent_workers": True}, {}),
        (Lit, {}, {"accumulate_grad_batches": 2, "val_check_interval": 3}),
        (Lit, {}, {"precision": "bf16-mixed"}),
        (Lit, {}, {"check_val_every_n_epoch": 2, "num_sanity_val_steps": 0}),
        pytest.param(Restless, {}, {"accelerator": "cuda", "devices": 1, "deterministic": True}, marks=cuda),
        pytest.param(
            Lit, {}, {"accelerator": "cuda", "devices": 1, "deterministic": True, "precision": 16}, marks=cuda
        ),
    ],
)
def test_training_is_bit_for_bit_the_same(build, loader_settings, settings):
    tensors, rest, _ = outcome([], build, loader_settings, **settings)
    callback = Neurogram(every_n_steps=2, mask=True, options=Options(cache_mb=0.005))
    watched_tensors, watched_rest, trainer = outcome([callback], build, loader_settings, **settings)
    torch.testing.assert_close(watched_tensors, tensors, rtol=0, atol=0)
    assert watched_rest == rest
    assert load_run(trainer.log_dir).steps[-1] == trainer.global_step


def test_gradients_half_accumulated_are_untouched():
    class Midway(pl.Callback):
        checked = 0

        def on_train_batch_end(self, trainer, module, *args):
            before = [parameter.grad.clone() for parameter in module.parameters()]
            compute_profiles(module.net, images(), mask=True)
            torch.testing.assert_close([parameter.grad for parameter in module.parameters()], before, rtol=0, atol=0)
            self.checked += 1

    midway = Midway()
    fit(others=[midway], accumulate_grad_batches=3)
    assert midway.checked == 5


def test_a_snapshot_inside_autocast_leaves_the_next_step_its_gradients():
    model = cnn()
    with torch.autocast("cpu", torch.bfloat16):
        compute_profiles(model, images(), align=False)
        model(images().tensors[0]).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_an_exception_leaves_no_hook_and_no_mode_behind():
    class Failing(Lit):
        def forward(self, x):
            if self.global_step and not self.training:
                raise ZeroDivisionError
            return self.net(x)

    model = Failing()
    with pytest.warns(NeurogramWarning, match="ZeroDivisionError"):
        fit(Neurogram(images()), model, limit_val_batches=0)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert all(module.training for module in model.modules())
    assert torch.overrides._get_current_function_mode() is None
    assert torch.is_grad_enabled()


@cuda
def test_cuda_gives_the_cpus_profiles(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    on_device = compute_profiles(cnn().cuda(), images(), mask=True)
    assert_same_profiles(on_device, compute_profiles(cnn(), images(), mask=True), 1e-3)


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=cuda)])
def test_saliency_passes_through_an_rnn_in_eval_mode(accelerator):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.rnn, self.head = nn.Conv1d(8, 5, 3), nn.LSTM(5, 4, batch_first=True), nn.Linear(4, 3)

        def forward(self, x):
            return self.head(self.rnn(self.conv(x[:, 0]).relu().mT)[0][:, -1])

    model = Lit(Net())
    aligned = fit(model=model, accelerator=accelerator, devices=1)[1][5]["net.conv.relu"].nap
    assert not np.allclose(aligned, compute_profiles(model, images(), align=False)["net.conv.relu"].nap, atol=1e-3)
    assert torch.backends.cudnn.enabled


def test_replays_do_not_repeat_the_users_warnings():
    class Complaining(Lit):
        def forward(self, x):
            warnings.warn("once is enough", stacklevel=1)
            return self.net(x)

    compute_profiles(Complaining(), images())  # Importing a library may reset the record of warnings.
    with warnings.catch_warnings(record=True, action="default") as shown:
        compute_profiles(Complaining(), DataLoader(images(), 5))
    assert [str(one.message) for one in shown].count("once is enough") == 1
