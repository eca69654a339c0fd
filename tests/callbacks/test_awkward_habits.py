"""Common ways of writing loaders and models that a tool gets silently wrong unless it looks."""

import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import StochasticWeightAveraging
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from lightning_neurogram import Neurogram, NeurogramWarning, compute_profiles, load_run, prune
from tests.callbacks.test_models import Encoder, padded, sentences
from tests.support import Lit, assert_same_profiles, cnn, fit, images, loaders, make_trainer, mlp


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.hidden, self.head = nn.Embedding(20, 8), nn.Linear(8, 6), nn.Linear(6, 3)

    def forward(self, tokens, attention_mask=None):
        return self.head((self.hidden(self.embedding(tokens)).relu() * attention_mask[..., None]).sum(1))


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_a_mask_in_a_tuple_marks_the_padding(order):
    def collate(examples):
        tokens, labels = padded(examples)
        return [(tokens, tokens > 0, labels)[part] for part in order]

    model = Masked()
    assert_same_profiles(*(compute_profiles(model, DataLoader(sentences(), n, collate_fn=collate)) for n in (1, 30)))


def test_padding_that_only_attention_knows_of():
    model = Encoder(batch_first=True)
    model.embedding.padding_idx = None
    assert_same_profiles(
        *(compute_profiles(model, DataLoader(sentences(), n, collate_fn=padded)) for n in (1, 30)), 1e-4
    )


def test_a_collate_function_that_sorts():
    def by_length(examples):
        examples.sort(key=lambda example: -len(example[0]))
        return padded(examples)

    model, data = Encoder(batch_first=True), sentences(90)
    profiles = compute_profiles(model, DataLoader(data, 16, collate_fn=by_length), examples_per_group=None)
    assert_same_profiles(profiles, compute_profiles(model, DataLoader(data, 16, collate_fn=padded)), 1e-4)
    few = compute_profiles(model, DataLoader(data, 16, collate_fn=by_length), examples_per_group=7)
    assert few.counts.tolist() == [7, 7, 7]


def test_a_loader_that_changes_its_batches():
    class Scaling(DataLoader):
        def __iter__(self):
            return ((x / 255, y) for x, y in super().__iter__())

    pixels, labels = images().tensors
    assert_same_profiles(
        compute_profiles(cnn(), Scaling(TensorDataset(255 * pixels, labels), 16)),
        compute_profiles(cnn(), images()),
        1e-4,
    )


def test_features_returned_before_the_logits():
    class Both(Lit):
        def forward(self, x):
            return (features := self.net[:-1](x)), self.net[-1](features)

    assert_same_profiles(compute_profiles(Both(), images()), compute_profiles(cnn(), images()))


@pytest.mark.parametrize(
    ("forward", "count", "settings"),
    [(lambda x: x.squeeze().flatten(1), 183, {}), (lambda x: x.view(32, 64), 70, {"drop_last": True})],
)
def test_models_that_count_on_their_batch_size(forward, count, settings):
    class Particular(Lit):
        def forward(self, x):
            return self.net(forward(x))

    profiles = compute_profiles(Particular(mlp()), DataLoader(images(count), 32, **settings))
    assert_same_profiles(profiles, compute_profiles(mlp(), images(count)))


def test_wrapped_loaders_and_max_norm_layers_train_as_without_it():
    class Wrapped:
        def __init__(self, loader):
            self.inner = loader

        def __len__(self):
            return len(self.inner)

        def __iter__(self):
            return iter(self.inner)

    class MaxNorm(Lit):
        def forward(self, x):
            if not self.training:
                self.net[1].weight.data = self.net[1].weight.data.renorm(2, 0, 0.3)
            return self.net(x)

    def weights(*callbacks):
        generator, model = torch.Generator().manual_seed(0), MaxNorm(mlp())
        data = [Wrapped(DataLoader(images(40), 8, shuffle=True, generator=generator)) for _ in range(2)]
        make_trainer(*callbacks, max_epochs=2, max_steps=7).fit(model, *data)
        return model.state_dict()

    torch.testing.assert_close(weights(Neurogram()), weights(), rtol=0, atol=0)


def test_swas_extra_epoch_is_no_snapshot():
    model = Lit()
    run = fit(Neurogram(every_n_epochs=1), model, others=[StochasticWeightAveraging(0.01, 1)], max_epochs=3)[1]
    assert run.steps == [0, 5, 10, 15]
    assert not np.allclose(run[15]["net.6"].values, compute_profiles(model, images())["net.6"].values, atol=1e-3)


def test_an_unlabelled_test_set_is_still_tested():
    class Predicting(Lit):
        def test_step(self, batch, batch_idx):
            self.log("seen", 1.0, batch_size=1)

    model = Predicting()
    trainer, run = fit(model=model)
    assert trainer.test(model, DataLoader(images().tensors[0], 8), verbose=False) == [{"seen": 1.0}]
    assert load_run(trainer.log_dir, "test").snapshot().profiles.groups[0] == "cluster 1"
    with pytest.warns(NeurogramWarning, match="no snapshot of this test"):
        assert trainer.test(model, DataLoader(["no", "images"], 8), verbose=False) == [{"seen": 1.0}]
    assert load_run(trainer.log_dir).steps == run.steps


def test_pruning_a_padded_transformer_a_compiled_part_and_a_fitted_module():
    encoder = Encoder(batch_first=True)
    encoder.encoder.use_nested_tensor = True
    smaller = prune(encoder, DataLoader(sentences(), 8, collate_fn=padded), 0.5, criterion="weight_norm")
    assert (smaller.encoder.layers[1].linear1.out_features, smaller.encoder.layers[1].self_attn.num_heads) == (8, 1)
    assert prune(Lit(torch.compile(mlp(), backend="eager")), images(), 0.5).net[1].out_features == 6

    class Attached(Lit):
        def on_after_batch_transfer(self, batch, dataloader_idx):
            return [batch[0] + self.trainer.training, batch[1]]

    model = Attached(mlp())
    trainer = make_trainer()
    trainer.fit(model, *loaders())
    smaller = prune(model, images(), 0.5)
    assert (smaller.net[1].out_features, smaller._trainer, model.trainer) == (6, None, trainer)


def test_a_layer_that_an_auxiliary_head_reads_is_left_alone():
    class WithHead(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.head, self.aux = (
                nn.Linear(64, 16),
                nn.Linear(16, 8),
                nn.Linear(8, 3),
                nn.Linear(16, 3),
            )

        def forward(self, x):
            hidden = F.relu(self.first(x.flatten(1)))
            return self.head(F.relu(self.second(hidden))) + (self.aux(hidden) if self.training else 0)

    smaller = prune(WithHead(), images(), 0.5)
    assert (smaller.first.out_features, smaller.second.out_features) == (16, 4)
