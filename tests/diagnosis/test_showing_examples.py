"""Which examples are behind a map, and what they look like."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from lightning_neurogram import (
    Frames,
    Monitor,
    Neurogram,
    NeurogramError,
    Only,
    Options,
    Positions,
    compute_profiles,
    load_run,
    plot_examples,
)
from tests.capture.test_frames import Listener, loader, network, utterances
from tests.support import Lit, fit, images, mlp, words_in

WITH_INPUTS = Options(example_inputs=True)


def test_each_group_has_the_examples_of_its_map():
    groups = ["label", "predicted", "confusion", "confidence", "random", Only({"ab": [0, 1], "bc": [1, 2]})]
    model, data = mlp(), images(90)
    profiles = compute_profiles(model, data, groups=groups, examples_per_group=None)
    activations = model[:3](data.tensors[0]).detach().numpy()
    for layer in (profiles.by(grouping)["2"] for grouping in profiles.groupings):
        for group in np.flatnonzero(layer.table.filled):
            own = profiles.examples.of_group(layer.table.names[group], layer.table.grouping)
            np.testing.assert_allclose(
                activations[own["index"]].mean(0), layer.values[group] + layer.baseline, atol=1e-5
            )
    assert (np.diff(profiles.examples.of_group("1")["loss"]) <= 0).all()
    with pytest.raises(KeyError, match="Unknown group"):
        profiles.examples.of_group("cat")


def test_a_class_of_pixels_lists_the_images_that_have_most_of_it():
    areas = torch.randperm(900, generator=torch.Generator().manual_seed(0))
    masks = (torch.arange(900) < areas[:, None]).long().view(-1, 30, 30)
    model = nn.Sequential(nn.Conv2d(1, 4, 1), nn.ReLU(), nn.Conv2d(4, 2, 1))
    data = DataLoader(TensorDataset(masks[:, None].float(), masks), 64)
    table = fit(Neurogram(task=Positions(), every_n_epochs=1), Lit(model), (data, data), limit_train_batches=1)[
        1
    ].examples
    assert table.of_group("1")["index"].tolist() == areas.argsort(descending=True)[:200].tolist()
    assert table.of_group("0")["index"].tolist() == areas.argsort()[:200].tolist()


def test_a_spectrogram_is_kept_without_its_padding():
    callback = Neurogram(task=Frames(), every_n_epochs=1, options=WITH_INPUTS)
    inputs = fit(callback, Listener(network()), (loader(), loader()))[1].examples.inputs
    for index, utterance in enumerate(utterances()):
        assert np.corrcoef(inputs[index][::-1].ravel(), utterance["features"].ravel())[0, 1] > 0.999


class Reader(Lit):
    vocab = ("<pad>", "good", "bad", "film")

    def __init__(self):
        super().__init__(nn.Sequential(nn.EmbeddingBag(4, 8), nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 2)))


@pytest.mark.parametrize("options", [Options(), WITH_INPUTS])
def test_text_is_kept_only_if_asked_for_and_is_shown_on_request(options):
    data = DataLoader(TensorDataset(torch.tensor([[1, 3], [2, 3]] * 10), torch.tensor([1, 0] * 10)), 5)
    model = Reader()
    run = fit(Neurogram(every_n_epochs=1, options=options), model, (data, data))[1]
    assert run.examples.inputs == (
        {n: ["good film", "bad film"][n % 2] for n in range(20)} if options.example_inputs else {}
    )
    assert {"#3: first", "bad film"} <= set(words_in(plot_examples(model, data, [3, 0], ["first", "second"])))
    with pytest.raises(NeurogramError, match="no examples with the indices 20"):
        plot_examples(model, data, [3, 20])


def test_a_sound_is_shown_as_a_spectrogram_and_a_row_as_numbers():
    tone = torch.sin(torch.arange(5000) * torch.pi / 4).expand(8, -1)
    for inputs in (tone, torch.tensor([[1.5, -2, 3]] * 8)):
        model = nn.Sequential(nn.Linear(inputs.shape[1], 4), nn.ReLU(), nn.Linear(4, 2))
        figure = plot_examples(model, TensorDataset(inputs, torch.arange(8) % 2), [1])
        if inputs is tone:
            assert figure.axes[0].images[0].get_array()[::-1].mean(1).argmax() == 32
        else:
            assert "1.5 -2 3" in words_in(figure)


@pytest.mark.parametrize("shuffles", [False, True])
def test_a_streams_input_is_kept_only_if_it_is_the_example_of_its_row(shuffles):
    data = images(30)

    class Stream(IterableDataset):
        def __iter__(self):
            return (data[index] for index in (torch.randperm(30) if shuffles else range(30)))

    callback = Neurogram(every_n_epochs=1, options=WITH_INPUTS)
    table = fit(callback, Lit(mlp()), (DataLoader(data, 10), DataLoader(Stream(), 10)), max_epochs=3)[1].examples
    assert (len(table.inputs), table["index"].max()) == ((0, -1) if shuffles else (30, 29))
    for index, picture in table.inputs.items():
        which = np.argmax([np.corrcoef(picture.ravel(), x.ravel())[0, 1] for x, _ in data])
        assert data[which][1] == table["label"][index]


@pytest.mark.parametrize(("shuffles", "names_loader"), [(False, False), (True, False), (True, True)])
def test_a_monitor_gives_no_index_for_a_shuffled_example(shuffles, names_loader):
    model, held_out = mlp(), DataLoader(images(), 20, shuffle=shuffles)
    monitor = Monitor(model, "logs")
    for step in range(2 - names_loader):
        with monitor.watch(step, held_out if names_loader else None), torch.no_grad():
            for x, y in held_out:
                nn.functional.cross_entropy(model(x), y)
    monitor.finish()
    assert load_run("logs").examples["index"].tolist() == ([-1] * 60 if shuffles else list(range(60)))


def test_a_label_among_several_lists_its_misses_first():
    pictures, classes = images(90).tensors
    model, targets = mlp(), (classes[:, None] != torch.arange(3)).float()
    indices = compute_profiles(model, TensorDataset(pictures, targets)).examples.of_group("1")["index"]
    is_found = (model(pictures)[indices, 1] > 0).tolist()
    assert (len(indices), is_found, len(set(is_found))) == (60, sorted(is_found), 2)


def test_doubt_does_not_depend_on_being_in_the_sample_of_early_snapshots():
    pictures, labels = images(3).tensors
    held_out = DataLoader(TensorDataset(pictures.repeat(300, 1, 1, 1), (labels.repeat(300) + 1) % 3), 300)
    table = fit(Neurogram(), Lit(mlp()), (DataLoader(TensorDataset(pictures, labels), 1), held_out), max_epochs=6)[
        1
    ].examples
    assert np.ptp(table["doubt"][::3]) < 1e-3 < table["doubt"][0]


def test_what_a_run_says_of_itself_quotes_no_exception():
    class Fussy(Lit):
        def validation_step(self, batch, batch_idx):
            if len(batch[0]) < 12:
                raise FileNotFoundError("scans/Jane Doe.png")
            super().validation_step(batch, batch_idx)

    run = fit(Neurogram(every_n_epochs=1), Fussy(mlp()), (DataLoader(images(40), 8), DataLoader(images(), 20)))[1]
    assert any(line.startswith("Training examples are not compared") for line in run.info.remarks)
    assert "Jane" not in json.dumps(json.loads(Path(run.folder.path, "info.json").read_text()))


def test_examples_are_titled_with_their_label_and_prediction():
    inputs = torch.rand(40, 3, generator=torch.Generator().manual_seed(0))
    for outputs, targets, text in [(3, torch.arange(40) % 3, str), (1, inputs.sum(1, keepdim=True), "{:.4g}".format)]:
        model = Lit(nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, outputs)))
        if outputs == 1:
            model = Regressing(model.net)
        predicted = model(inputs).argmax(1) if outputs > 1 else model(inputs)
        titles = {f"#{n}: {text(targets[n].item())}, predicted {text(predicted[n].item())}" for n in (38, 7)}
        assert titles <= set(words_in(plot_examples(model, TensorDataset(inputs, targets), [38, 7])))


class Regressing(Lit):
    def loss(self, batch):
        return nn.functional.mse_loss(self(batch[0]), batch[1])
