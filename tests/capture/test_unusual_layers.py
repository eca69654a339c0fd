"""Layers and batches whose axes are not what they seem, each against a plain mean."""

import numpy as np
import pytest
import torch
import transformers
from timm.models import MlpMixer
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models import DenseNet

from lightning_neurogram import Classification, NeurogramError, compute_profiles
from tests.support import cnn, images, mlp

PIXELS, LABELS = images().tensors


def assert_is_plain_mean(layer, each, members=None):
    members = nn.functional.one_hot(LABELS).float() if members is None else members.float()
    means = members.T @ each.detach() / members.sum(0)[:, None]
    np.testing.assert_allclose(layer.values, means - means.mean(0), atol=1e-5)


def test_channels_last_changes_nothing():
    model, data = DenseNet(4, (2, 2), 8, num_classes=2), TensorDataset(torch.randn(4, 3, 64, 64), torch.arange(4) % 2)
    plain = compute_profiles(model, data, align=False)
    other = compute_profiles(model.to(memory_format=torch.channels_last), data, align=False)
    for one, another in zip(plain.values(), other.values(), strict=True):
        np.testing.assert_allclose(one.values, another.values, atol=1e-5)


@pytest.mark.parametrize(("channels", "layers"), [(24, "blocks.0.norm2"), (16, None)])
def test_a_mixers_units_are_its_channels(channels, layers):
    model = MlpMixer(3, img_size=8, in_chans=1, patch_size=2, num_blocks=2, embed_dim=channels).eval()
    for name, layer in compute_profiles(model, images(), layers).items():
        seen = []
        with model.get_submodule(name).register_forward_hook(lambda _, __, output, seen=seen: seen.append(output)):
            model(PIXELS)
        assert_is_plain_mean(layer, seen[0].mean(1))


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_decoders_with_an_empty_cache(kind):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.AutoConfig.for_model(kind, vocab_size=50, pad_token_id=0, **sizes)
    texts = [{"input_ids": torch.randint(3, 50, (12,)), "labels": number % 2} for number in range(8)]
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    assert {layer.units for layer in compute_profiles(model, texts).values()} == {16}


def test_frames_folded_into_the_batch():
    class Clips(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = cnn().eval()

        def forward(self, clips):
            return self.net(clips.flatten(0, 1)).unflatten(0, clips.shape[:2]).mean(1)

    model, clips = Clips(), PIXELS[:, None] + torch.randn(60, 4, 1, 8, 8)
    each = model.net[:3](clips.flatten(0, 1)).unflatten(0, (60, 4)).mean((1, 3, 4))
    assert_is_plain_mean(compute_profiles(model, TensorDataset(clips, LABELS))["net.2"], each)


@pytest.mark.parametrize("tells_owners", [True, False])
def test_nodes_count_for_their_graph_or_are_left_out_with_the_reason(tells_owners, said):
    class Graphs(nn.Module):
        def __init__(self):
            super().__init__()
            self.node, self.graph, self.head = nn.Linear(8, 5), nn.Linear(5, 4), nn.Linear(4, 3)

        def forward(self, nodes, owners):
            hidden, owners = self.node(nodes).relu(), torch.as_tensor(owners)
            return self.head(self.graph(hidden.new_zeros(owners[-1] + 1, 5).index_add(0, owners, hidden)).relu())

    def collate(graphs):
        owners = [number for number, (nodes, _) in enumerate(graphs) for _ in nodes]
        nodes, labels = torch.cat([nodes for nodes, _ in graphs]), torch.stack([label for _, label in graphs])
        return {"nodes": nodes, "owners": torch.tensor(owners) if tells_owners else owners, "label": labels}

    model, data = Graphs(), [(x[0, : 2 + number % 5], y) for number, (x, y) in enumerate(images())]
    profiles = compute_profiles(model, loader := DataLoader(data, 16, collate_fn=collate))
    if tells_owners:
        assert_is_plain_mean(profiles["node.relu"], torch.stack([model.node(x).relu().mean(0) for x, _ in data]))
    else:
        assert "left out: node.relu (it has" in said[0]
        with pytest.raises(NeurogramError, match="nothing tells whose they are"):
            compute_profiles(model, loader, "node")


def test_a_packed_batch_has_no_padding():
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = nn.LSTM(8, 6), nn.Linear(6, 3)

        def forward(self, packed):
            return self.head(self.lstm(packed)[1][0][0])

    def collate(examples):
        return pack_sequence([x for x, _ in examples], enforce_sorted=False), torch.stack([y for _, y in examples])

    model, data = Reader(), [(x[0, : 3 + number % 5], y) for number, (x, y) in enumerate(images())]
    layer = compute_profiles(model, DataLoader(data, 16, collate_fn=collate))["lstm"]
    assert_is_plain_mean(layer, torch.stack([model.lstm(x)[0].mean(0) for x, _ in data]))


def test_a_field_called_length_is_no_padding():
    model, rows = cnn().eval(), [{"image": x, "label": y, "length": 2} for x, y in images()]
    assert_is_plain_mean(compute_profiles(model, rows)["2"], model[:3](PIXELS).mean((2, 3)))


@pytest.mark.parametrize("missing", [np.nan, -1])
def test_missing_entries_of_multi_label_rows_are_left_out(missing):
    generator = torch.Generator().manual_seed(0)
    targets = (torch.rand(60, 3, generator=generator) < 0.5).float()
    targets[torch.rand(60, 3, generator=generator) < 0.2] = missing
    profiles = compute_profiles(mlp(), TensorDataset(PIXELS, targets), task=Classification(multilabel=True))
    assert_is_plain_mean(profiles["2"], mlp()[:3](PIXELS), targets == 1)


def test_averaged_probabilities_keep_their_confidence():
    class Vote(nn.ModuleList):
        def forward(self, x):
            return torch.stack([(5 * member(x)).softmax(1) for member in self]).mean(0)

    model = Vote([mlp(seed=seed) for seed in range(3)])
    table = compute_profiles(model, images()).table
    assert np.average(table.confidence, weights=table.weights) == pytest.approx(model(PIXELS).amax(1).mean().item())


def test_an_output_wider_than_the_labels_counts_as_logits_only_if_it_is_right():
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, 5))
    assert np.isnan(compute_profiles(model, images()).table.accuracy).all()
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(30):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(PIXELS), LABELS).backward()
        optimizer.step()
    np.testing.assert_array_equal(compute_profiles(model, images()).table.accuracy, [1, 1, 1, np.nan, np.nan])
