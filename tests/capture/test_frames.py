"""Frame models against a slow version that runs the network on one window at a time."""

import numpy as np
import pytest
import torch
import torchaudio
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from lightning_neurogram import (
    Classification,
    Frames,
    Neurogram,
    NeurogramError,
    Options,
    Views,
    compute_profiles,
    evaluate_alignment,
)
from lightning_neurogram.tasks.frames.labels import edit_distance
from tests.capture.test_profiles import centred
from tests.support import Lit, assert_same_profiles, events, fit, words_in

RAW = Options(normalise="none")


def network(seed=0):
    """Stride 2 and a receptive field of 9: frame t sees the steps 2t to 2t + 8."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Conv1d(3, 8, 5, stride=2), nn.Tanh(), nn.Conv1d(8, 6, 3), nn.Tanh(), nn.Conv1d(6, 4, 1))
    model[4].bias.data.zero_()
    return model


def utterances(count=6):
    generator = torch.Generator().manual_seed(0)
    return [
        {
            "features": torch.randn(3, steps, generator=generator),
            "targets": torch.tensor([1, 2, 3, 1][: 2 + number % 3]),
            "phones": torch.arange(steps) // 7 % 3,
            "speaker": "ab"[number % 2],
        }
        for number, steps in enumerate(range(61, 61 + 3 * count, 3))
    ]


def collate(examples):
    def padded(name, value):
        return pad_sequence([one[name].movedim(-1, 0) for one in examples], True, value).movedim(1, -1)

    lengths = torch.tensor([len(one["phones"]) for one in examples])
    batch = {"features": padded("features", 9.0), "targets": padded("targets", -1), "phones": padded("phones", -1)}
    return batch | {"lengths": lengths, "speaker": [one["speaker"] for one in examples]}


def loader(batch_size=4):
    return DataLoader(utterances(), batch_size, collate_fn=collate)


def every_window(model, depth):
    """For each frame: its utterance, its centre, its prediction, and one layer's activations and saliency."""
    for one in utterances():
        for start in range(0, one["features"].shape[1] - 8, 2):
            window = model[:depth](one["features"][None, :, start : start + 9]).detach().requires_grad_()
            logits = model[depth:](window).flatten()
            logits.max().backward()
            yield one, start + 4, int(logits.argmax()), window[0].detach().numpy(), window.grad[0].abs().numpy()


@pytest.mark.parametrize(("layer", "depth"), [("input", 0), ("1", 2), ("3", 4)])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_windows_equal_running_the_network_on_each(layer, depth, batch_size):
    model, task = network(), Frames(windows=True)
    profile = compute_profiles(model, loader(batch_size), layer, "predicted", None, mask=True, task=task, options=RAW)
    windows = list(every_window(model, depth))
    assert profile.groups == ["1", "2", "3"]
    for group in range(3):
        own = [(window, saliency) for *_, symbol, window, saliency in windows if symbol == group + 1]
        nap, saliency = (np.mean([centred(pair[part], pair[1], 1) for pair in own], 0) for part in (0, 1))
        assert profile.counts[group] == len(own)
        np.testing.assert_allclose(
            profile[layer].nap[group], nap * (saliency - saliency.min()) / np.ptp(saliency), atol=1e-5
        )
        at_frame = np.mean([window[:, window.shape[1] // 2].clip(min=0) for window, _ in own], 0)
        np.testing.assert_allclose(profile[layer].activity[group], at_frame, atol=1e-5)


def test_one_pass_weighs_every_frame_by_its_phone_and_speaker():
    model = network()
    profiles = compute_profiles(model, loader(), groups=["phone", "soft_phone", "speaker"], task=Frames(), options=RAW)
    frames = [(one, centre, window[:, 1]) for one, centre, _, window, _ in every_window(model, 2)]
    shares = {
        "phone": lambda one, centre: np.eye(3)[one["phones"][centre]],
        "soft_phone": lambda one, centre: np.eye(3)[one["phones"][centre - 2 : centre + 3]].mean(0),
        "speaker": lambda one, centre: [one["speaker"] == "a", one["speaker"] == "b"],
    }
    for grouping, share in shares.items():
        weights = np.array([share(one, centre) for one, centre, _ in frames], float)
        expected = weights.T @ np.array([values for *_, values in frames]) / weights.sum(0)[:, None]
        np.testing.assert_allclose(profiles.by(grouping)["1"].nap, expected, atol=1e-5)


def test_windows_share_their_forward_pass():
    model, calls = network(), []
    with model.register_forward_hook(lambda module, inputs, output: calls.append(len(output))):
        profiles = compute_profiles(
            model, loader(6), groups="predicted", examples_per_group=8, task=Frames(windows=True)
        )
    assert profiles.counts.tolist() == [8, 8, 8]
    assert len(calls) <= 5  # Three trials, one pass to choose the frames, and one for all their windows.


@given(batch_size=st.integers(1, 6), windows=st.booleans())
def test_batching_does_not_matter(batch_size, windows):
    settings = {"groups": ["predicted", "label"], "examples_per_group": 7, "task": Frames(windows=windows)}
    first, second = (compute_profiles(network(), loader(size), **settings) for size in (batch_size, 3))
    assert_same_profiles(first, second)
    assert_same_profiles(first.by("label"), second.by("label"))


def test_strides_and_receptive_fields_are_worked_out(said):
    torch.manual_seed(0)
    layers = [nn.Conv1d(3, 16, 4, padding=3), nn.ReLU(), nn.MaxPool1d(2), nn.Conv1d(16, 16, 3, dilation=2), nn.ReLU()]
    compute_profiles(nn.Sequential(*layers, nn.Conv1d(16, 4, 3)), loader(), groups="phone", task=Frames())
    assert "stride/receptive field: 1 1/4, 4 2/13" in said[0]


class Spelling(nn.Module):
    """Says what its input says: the strongest band of each step, as [steps, utterances, symbols]."""

    def __init__(self, symbols=4):
        super().__init__()
        self.hidden, self.output = (
            nn.Conv1d(symbols, symbols, 1, bias=False),
            nn.Conv1d(symbols, symbols, 1, bias=False),
        )
        self.hidden.weight.data, self.output.weight.data = (
            torch.eye(symbols)[..., None],
            9 * torch.eye(symbols)[..., None],
        )

    def forward(self, features):
        return self.output(self.hidden(features).relu()).permute(2, 0, 1).log_softmax(2)


@pytest.mark.parametrize("blank", [0, 2, -1])
def test_forced_alignment_labels_the_frames_and_judges_the_predictions(blank):
    a, b, c = (symbol for symbol in range(4) if symbol != blank % 4)
    spoken = torch.tensor([blank % 4, a, a, blank % 4, b, blank % 4, c, c, blank % 4])
    features = F.one_hot(spoken, 4).T.float()
    features[b, 6:8] = 0.5
    batch = (
        features[None].expand(2, -1, -1),
        torch.tensor([[a, b, b]] * 2),
        torch.tensor([9, 9]),
        torch.tensor([3, 3]),
    )
    data = DataLoader([batch], batch_size=None)
    profiles = compute_profiles(Spelling(), data, groups=["label", "confusion"], task=Frames(blank=blank))
    assert profiles.groups == [str(a), str(b), str(c)]
    assert profiles.by("confusion").counts.reshape(3, 3).tolist() == [[4, 0, 0], [0, 2, 4], [0, 0, 0]]


def test_frame_labels_and_a_recurrent_model(said):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn, self.head = nn.GRU(3, 5, batch_first=True), nn.Linear(5, 3)

        def forward(self, features):
            return self.head(self.rnn(features.mT)[0])

    model, task = Tagger(), Frames(target="phones", blank=None)
    layer = compute_profiles(model, loader(), task=task, options=RAW)["rnn"]
    hidden = torch.cat([model.rnn(one["features"].T)[0][one["phones"] == 1] for one in utterances()])
    np.testing.assert_allclose(layer.nap[1], hidden.detach().mean(0), atol=1e-5)
    assert "rnn 1/unbounded" in said[0]
    windows = Frames(target="phones", blank=None, windows=True)
    assert compute_profiles(model, loader(), "input", examples_per_group=3, task=windows)["input"].nap.shape == (
        3,
        1,
        3,
        33,
    )


def test_alignment_finds_a_sound_that_the_model_reports_late():
    model = nn.Sequential(nn.Conv1d(3, 3, 11, bias=False), nn.ReLU(), nn.Conv1d(3, 4, 1, bias=False))
    model[0].weight.data.fill_(1e-6)[:, :, 1] = torch.eye(3)
    model[2].weight.data = torch.eye(4)[:, 1:, None].contiguous()
    data = [one | {"features": F.one_hot(one["phones"]).T.float()} for one in utterances()]
    task, names = Frames(phone_names=list("xyz"), step_ms=10), list("-xyz")
    report = evaluate_alignment(model, DataLoader(data, 3, collate_fn=collate), task, names)
    assert (report.aligned.exact, report.aligned.mean_offset_ms) == (1, 0)
    assert (report.unaligned.exact, report.unaligned.near) == pytest.approx((3 / 7, 4 / 7), abs=0.03)
    assert np.count_nonzero(report.counts()) == 3
    assert "aligned: 100.0% exact" in repr(report)


class Listener(Lit):
    def forward(self, features):
        return self.net(features)

    def loss(self, batch):
        log_probabilities = self(batch["features"]).log_softmax(1).permute(2, 0, 1)
        targets = batch["targets"]
        return F.ctc_loss(log_probabilities, targets.clamp(min=0), (batch["lengths"] - 7) // 2, (targets > 0).sum(1))


@pytest.mark.parametrize("windows", [False, True])
def test_every_view_works_for_frames(windows):
    task = Frames(windows=windows, step_ms=8, band_hz=[400, 1200, 2500])
    callback = Neurogram(
        layers=["input", "auto"],
        groups=["phone", "predicted"],
        task=task,
        every_n_epochs=1,
        views=Views(pictures="all"),
    )
    trainer, run = fit(callback, Listener(network()), (loader(), loader()))
    tags = events(trainer.log_dir)
    for tag in ("topomaps/input/phone", "confidence/net.3/right", "entropy/profile", "final/net.1/filmstrip"):
        assert f"neurogram_{tag}" in tags
    ticks = [word for word in words_in(run[2].plot("input")) if word.lstrip("-").isdecimal() and len(word) > 1]
    assert set(ticks) == {"500", "1000", "2000"} | ({"-20", "20"} if windows else set())


@pytest.mark.parametrize("windows", [False, True])
def test_a_model_that_predicts_only_blanks(windows, ample_time):
    model = network()
    model[4].bias.data[0] = 50
    callback = Neurogram(layers=["input", "auto"], groups="predicted", task=Frames(windows=windows))
    run = fit(callback, Listener(model), (loader(), loader()))[1]
    assert (run.steps, run[2].counts.tolist()) == ([0, 1, 2], [0, 0, 0])


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (network(), {"task": Classification()}, r"per frame, Frames\(\)"),
        (nn.Sequential(network(), nn.AdaptiveAvgPool1d(1), nn.Flatten()), {"task": Frames()}, "each utterance, frame"),
        (network(), {"task": Frames(blank=7)}, "blank is symbol 7"),
        (network(), {"task": Frames(phones="phons")}, "Did you mean 'phones'"),
        (network(), {"task": Frames(phone_names=["one"]), "groups": "phone"}, "symbol 2, but there are only 1"),
        (network(), {"task": Frames(), "groups": "subgroups"}, "neither frames"),
    ],
)
def test_misuse_is_named(model, settings, message):
    with pytest.raises(NeurogramError, match=message):
        compute_profiles(model, loader(), **settings)


@given(*[st.lists(st.integers(0, 3), max_size=9)] * 2)
def test_the_edit_distance_is_torchaudios(said, heard):
    assert edit_distance(np.array(said, int), np.array(heard, int)) == torchaudio.functional.edit_distance(said, heard)
