"""Work that stays in proportion at ten times the usual size, or is left out with the reason."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_neurogram import (
    Neurogram,
    NeurogramError,
    Only,
    Options,
    compute_layout,
    compute_profiles,
    prune,
    settled_steps,
)
from lightning_neurogram.analysis.order import order_of
from lightning_neurogram.analysis.similarity import Dendrogram
from lightning_neurogram.cli import main
from lightning_neurogram.layouts.steadiness import roughness
from lightning_neurogram.progress import with_progress
from lightning_neurogram.storage import run as stored
from lightning_neurogram.views.arrangement import Arrangement
from tests.capture.test_profiles import profile_of
from tests.support import Lit, events, fit, images, loaders, mlp


def test_very_many_groups_are_ordered_by_a_sample_and_all_shown():
    kinds = np.arange(1500) % 3
    layer = profile_of(10 * np.eye(3)[kinds] + np.random.default_rng(0).normal(size=(1500, 3)), np.arange(1500), 1500)
    assert Dendrogram.of(layer).distances.shape == (512, 512)
    assert sorted(order := order_of(layer)) == list(range(1500))
    assert np.count_nonzero(np.diff(kinds[order])) == 2
    for most_pages in (3, None):
        slots = [slot for page in Arrangement.of(layer, most_pages=most_pages).pages for slot in page]
        assert sorted(np.concatenate([slot.groups for slot in slots])) == list(range(1500))


def test_a_report_reads_each_snapshot_once_or_so(monkeypatch):
    data = DataLoader(images(240), 2), loaders()[1]
    run, reads, decode = fit(Neurogram(every_n_steps=1), Lit(mlp()), data, logger=False)[1], [], stored.decode
    monkeypatch.setattr(stored, "decode", lambda *arguments: reads.append(1) or decode(*arguments))
    main(["report", "."])
    assert len(run) <= len(reads) < len(run) + 20


@pytest.mark.parametrize(
    ("units", "options", "reason"),
    [(3072, Options(), "it has 3072 units, and the limit is"), (600, Options(sums_mb=0.4), "copies of the model")],
)
def test_pruning_that_would_break_its_budget_is_left_out_with_the_reason(units, options, reason, ample_time):
    trainer, run = fit(Neurogram(options=options, every_n_epochs=1), Lit(mlp(units=units)))
    assert run.pruning is None
    assert reason in events(trainer.log_dir)["neurogram_pruning/measured"][-1][1].tensor.string_val[0].decode()


def test_prune_refuses_a_layer_past_its_limit():
    with pytest.raises(NeurogramError, match="16384 units, and the limit is 8192"):
        prune(mlp(units=16384), images(), 0.5)


def test_a_layer_past_the_limit_is_refused_by_name_and_passed_over_by_default(said):
    model = nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 300_000), nn.ReLU(), nn.Linear(300_000, 2))
    data = TensorDataset(torch.randn(8, 2), torch.arange(8) % 2)
    with pytest.raises(NeurogramError, match="300000 units, and the limit is 131072"):
        compute_profiles(model, data, "3")
    assert list(compute_profiles(model, data)) == ["1"]
    assert "left out: 3 (it has 300000 units" in said[-1]


def test_units_too_many_to_see_still_lie_near_their_like():
    profile = np.random.default_rng(0).normal(size=(2, 20_000))
    layout = compute_layout(profile)
    assert len(np.unique(layout, axis=0)) == 20_000
    assert roughness(profile.T, layout) < 0.02


def test_two_classes_of_one_name_both_appear():
    names = ["crane", "cat", "crane"]
    assert list(settled_steps(fit(Neurogram(class_names=names))[1])["net.2"]) == ["crane (0)", "cat", "crane (2)"]
    with pytest.raises(NeurogramError, match=r"Did you mean 'crane \(\d\)'"):
        compute_profiles(mlp(), images(), groups=Only(["crane"]), class_names=names)


def test_a_long_wait_shows_progress(monkeypatch, capsys):
    compute_profiles(mlp(), DataLoader(images(), 8))
    assert "running the sample" not in capsys.readouterr().err
    monkeypatch.setattr("lightning_neurogram.progress._PATIENCE_SECONDS", 0)
    assert compute_profiles(mlp(), DataLoader(images(), 8)).counts.sum() == 60
    assert "Neurogram: running the sample" in capsys.readouterr().err


def test_progress_starts_a_loader_once():
    class Loader(list):
        def __iter__(self):
            starts.append(1)
            return super().__iter__()

    starts = []
    assert (list(with_progress(Loader([4, 2]), "reading")), starts) == ([4, 2], [1])


def test_a_hugging_face_ctc_models_blank_is_its_padding_token():
    from transformers import Wav2Vec2Config, Wav2Vec2ForCTC

    from lightning_neurogram import Frames

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    convolutions = {"conv_dim": (8, 8), "conv_stride": (5, 4), "conv_kernel": (10, 4)}
    config = Wav2Vec2Config(vocab_size=5, pad_token_id=4, num_conv_pos_embeddings=16, **sizes, **convolutions)
    data = [{"input_values": torch.randn(800)} for _ in range(3)]
    profiles = compute_profiles(Wav2Vec2ForCTC(config), data, groups="predicted", task=Frames(), class_names=[*"abcd_"])
    assert profiles.groups == [*"abcd"]
