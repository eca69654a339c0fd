"""Models as people write them, each through a Trainer."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from lightning_neurogram import Neurogram, NeurogramError, NeurogramWarning, Options, compute_profiles, load_run
from tests.support import Lit, assert_same_profiles, cnn, events, fit, images, loaders, make_trainer, mlp


def final_profiles(model, data=None, **settings):
    run = fit(Neurogram(every_n_epochs=1, **settings), model, data)[1]
    return run[run.steps[-1]]


class TwoConvolutions(nn.Module):
    def __init__(self, first, second=None):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.b, self.head = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 5, 3), nn.Linear(80, 3)
        self.first, self.second = first, second or first

    def features(self, x):
        return self.second(self.b(self.first(self.a(x))))

    def forward(self, x):
        return self.head(self.features(x).flatten(1))


def ignoring_the_result(x):
    x.relu_()
    return x


@pytest.mark.parametrize(
    ("activation", "names"),
    [
        (F.relu, ["net.a.relu", "net.b.relu"]),
        (lambda x: x.relu(), ["net.a.relu", "net.b.relu"]),
        (lambda x: F.relu(x, inplace=True), ["net.a.relu", "net.b.relu"]),
        (ignoring_the_result, ["net.a.relu", "net.b.relu"]),
        (nn.ReLU(), ["net.first", "net.first#2"]),
        (nn.ReLU(inplace=True), ["net.first", "net.first#2"]),
    ],
)
@pytest.mark.parametrize("frozen", [False, True])
def test_every_way_to_write_an_activation_gives_the_same_profiles(activation, names, frozen):
    model, plain = TwoConvolutions(activation), TwoConvolutions(nn.ReLU(), nn.ReLU())
    for module in (model.a, model.b):
        module.requires_grad_(not frozen)
    profiles = final_profiles(Lit(model), mask=True)
    plain.load_state_dict(model.state_dict())
    assert list(profiles) == names
    assert_same_profiles(profiles, compute_profiles(plain, images(), mask=True))


def test_a_named_layer_that_is_overwritten_in_place():
    def build(inplace):
        torch.manual_seed(0)
        return nn.Sequential(nn.Flatten(1, 2), nn.Linear(8, 6), nn.ReLU(inplace), nn.Flatten(), nn.Linear(48, 3))

    model, plain = build(True), build(False)
    profiles = final_profiles(Lit(model), layers="net.1", mask=True)
    plain.load_state_dict(model.state_dict())
    assert_same_profiles(profiles, compute_profiles(plain, images(), "1", mask=True))


def test_a_backbone_under_no_grad_has_saliency():
    class Frozen(TwoConvolutions):
        features = torch.no_grad()(TwoConvolutions.features)

    model, plain = Frozen(F.relu), TwoConvolutions(F.relu)
    profiles = final_profiles(Lit(model))
    plain.load_state_dict(model.state_dict())
    assert_same_profiles(profiles, compute_profiles(plain, images()))


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant, recwarn):
    class Checkpointed(TwoConvolutions):
        def features(self, x):
            return checkpoint(lambda y: F.relu(self.b(y)), F.relu(self.a(x)), use_reentrant=reentrant)

    model, plain = Checkpointed(F.relu), TwoConvolutions(F.relu)
    profiles = final_profiles(Lit(model))
    plain.load_state_dict(model.state_dict())
    assert_same_profiles(profiles, compute_profiles(plain, images(), align=not reentrant))
    assert sum("neither aligned nor masked" in str(warning.message) for warning in recwarn) == reentrant


@pytest.mark.parametrize(
    ("layers", "names"),
    [
        ("net.5", ["net.5"]),
        ("net.[02]", ["net.0", "net.2"]),
        (nn.Linear, ["net.5", "net.7"]),
        (["GELU", "torch.nn.Conv2d"], ["net.0", "net.6"]),
        (["auto", "input"], ["input", "net.2", "net.6"]),
    ],
)
def test_layers_by_name_glob_and_type(layers, names):
    assert list(final_profiles(Lit(), layers=layers)) == names


def test_at_most_eight_layers_spread_over_the_depth_and_never_the_output():
    stack = [module for _ in range(22) for module in (nn.Linear(64, 64), nn.Tanh())]
    model = nn.Sequential(nn.Flatten(), *stack, nn.Linear(64, 3), nn.Sigmoid())
    assert list(compute_profiles(model, images())) == [str(depth) for depth in range(2, 45, 6)]


def sentences(count=30):
    generator = torch.Generator().manual_seed(0)
    return [(torch.randint(1, 20, (3 + n % 7,), generator=generator), n % 3) for n in range(count)]


def padded(examples):
    tokens = pad_sequence([tokens for tokens, _ in examples], batch_first=True)
    return tokens, torch.tensor([label for _, label in examples])


class Encoder(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.embedding, self.head, self.batch_first = nn.Embedding(20, 8, padding_idx=0), nn.Linear(8, 3), batch_first
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, tokens):
        x = self.embedding(tokens)
        x = self.encoder(x if self.batch_first else x.transpose(0, 1), src_key_padding_mask=tokens == 0)
        return self.head(x[:, 0] if self.batch_first else x[0])


@pytest.mark.parametrize("batch_first", [True, False])
def test_transformer_blocks_with_token_inputs_leave_padding_out(batch_first):
    model, loader = Lit(Encoder(batch_first)), DataLoader(sentences(), 8, collate_fn=padded)
    profiles = final_profiles(model, (loader, loader), mask=True)
    assert {name: layer.nap.shape for name, layer in profiles.items()} == {
        f"net.encoder.layers.{n}": (3, 8, 9) for n in range(2)
    }
    assert_same_profiles(profiles, compute_profiles(model, DataLoader(sentences(), 1), mask=True), 1e-4)


class Recurrent(Lit):
    def __init__(self, packs, batch_first):
        super().__init__(nn.LSTM(8, 6, batch_first=batch_first, bidirectional=packs))
        self.embedding, self.head, self.packs = nn.Embedding(20, 8), nn.Linear(12 if packs else 6, 3), packs

    def forward(self, tokens, lengths):
        x = self.embedding(tokens if self.net.batch_first else tokens.T)
        if self.packs:
            state = self.net(pack_padded_sequence(x, lengths.cpu(), self.net.batch_first, enforce_sorted=False))[1][0]
            return self.head(state.transpose(0, 1).flatten(1))
        outputs = self.net(x)[0]
        return self.head(
            (outputs if self.net.batch_first else outputs.transpose(0, 1))[range(len(lengths)), lengths - 1]
        )

    def loss(self, batch):
        return F.cross_entropy(self(batch[0], batch[2]), batch[1])


def padded_with_lengths(examples):
    return *padded(examples), torch.tensor([len(tokens) for tokens, _ in examples])


@pytest.mark.parametrize("packs", [True, False])
@pytest.mark.parametrize("batch_first", [True, False])
def test_an_lstm_has_its_units_on_the_right_axis_and_no_padding(packs, batch_first):
    model, loader = Recurrent(packs, batch_first), DataLoader(sentences(), 6, collate_fn=padded_with_lengths)
    layer = final_profiles(model, (loader, loader), options=Options(normalise="none"))["net"]
    outputs = [(model.net(model.embedding(tokens))[0].detach(), label) for tokens, label in sentences()]
    for group in range(3):
        own = [output for output, label in outputs if label == group]
        np.testing.assert_allclose(layer.values[group], np.mean([output.mean(0) for output in own], 0), atol=1e-5)
        long_enough = [output[6] for output in own if len(output) > 6]
        np.testing.assert_allclose(layer.nap[group, :, 6], np.mean(long_enough, 0), atol=1e-5)


def test_images_of_different_sizes():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    data = [(torch.randn(1, 5 + n % 4, 11 - n % 5), n % 3) for n in range(24)]
    profiles = final_profiles(Lit(net), (DataLoader(data), DataLoader(data)), options=Options(normalise="none"))
    layer = profiles["net.1"]
    assert layer.nap.shape == (3, 4, 6, 9)
    expected = np.mean([net[:2](image).detach().mean((1, 2)) for image, label in data if label == 1], 0)
    np.testing.assert_allclose(layer.values[1], expected, atol=1e-6)
    assert_same_profiles(compute_profiles(net, data, options=Options(normalise="none")), profiles)


@pytest.mark.parametrize("whole", [True, False])
def test_compiled_models_are_profiled_rightly_and_not_compiled_again(whole):
    def graphs_compiled(callback):
        torch.compiler.reset()
        graphs, model = [], Lit()

        def backend(graph, inputs):
            graphs.append(graph)
            return graph.forward

        model.net = model.net if whole else torch.compile(model.net, backend=backend)
        trainer = make_trainer(*callback, max_epochs=2)
        trainer.fit(torch.compile(model, backend=backend) if whole else model, *loaders())
        return len(graphs), model, trainer

    count, model, trainer = graphs_compiled([Neurogram(every_n_steps=3)])
    assert count == graphs_compiled([])[0] > 0
    plain = cnn()
    plain.load_state_dict(getattr(model.net, "_orig_mod", model.net).state_dict())
    profiles = load_run(trainer.log_dir)[10]
    assert list(profiles) == ["net.2", "net.6"]
    assert_same_profiles(profiles, compute_profiles(plain, images()))


@pytest.mark.parametrize("units", [1, 2, 3])
def test_tiny_layers_get_a_picture(units):
    trainer, run = fit(Neurogram(every_n_epochs=1), Lit(mlp(units=units)))
    assert run.layout("net.2").shape == (units, 2)
    assert "neurogram_final/net.2/filmstrip" in events(trainer.log_dir)


def test_a_layer_that_is_all_dead():
    net = mlp()
    nn.init.constant_(net[1].bias, -1e3)
    trainer, run = fit(Neurogram(every_n_epochs=1), Lit(net))
    assert run[5]["net.2"].dead.all()
    assert events(trainer.log_dir)["neurogram_entropy/dead_units/net.2"][-1][1].simple_value == 12


def test_a_single_group_has_maps_but_no_entropy():
    trainer, run = fit(Neurogram(images(classes=1), every_n_epochs=1))
    assert run[5].counts.tolist() == [60, 0, 0]
    tags = events(trainer.log_dir)
    assert "neurogram_topomaps/net.2/label" in tags
    assert not any(tag.startswith("neurogram_entropy/mean") for tag in tags)


def test_a_thousand_classes_give_a_bounded_number_of_pictures():
    trainer, run = fit(Neurogram(images(2000, 1000), every_n_epochs=1), Lit(cnn(1000)))
    assert run[5]["net.2"].nap.shape == (1000, 6, 6, 6)
    assert run[5].by("confidence").table.shape == (1, 10, 2)
    assert sum(tag.startswith("neurogram_topomaps") for tag in events(trainer.log_dir)) == 2


def test_a_model_with_no_layer_is_refused():
    with pytest.raises(NeurogramError, match="no layer"):
        compute_profiles(nn.Flatten(), TensorDataset(torch.eye(3), torch.arange(3)))


def test_saliency_that_a_detach_cuts_off_is_one_warning():
    class Probe(TwoConvolutions):
        def features(self, x):
            return super().features(x).detach()

    with pytest.warns(NeurogramWarning, match="no gradient reaches") as caught:
        fit(model=Lit(Probe(F.relu)))
    assert sum(warning.category is NeurogramWarning for warning in caught) == 1
