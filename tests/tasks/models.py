"""Models that are no classifiers, as people write them. Each also says what its maps must be, for the tests alone.

`rows` takes the output of a plain hook on `layer`, and the batch. It gives activations, [n, units], and for each the
number of its label, or -1.
"""

import pytorch_lightning as pl
import torch
import torchmetrics
import transformers
from torch import nn
from torch.nn import functional as F

from tests.support import images

WORDS, STEPS = 80, 9
COUNT = 45


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


class Model(pl.LightningModule):
    measure = "loss"

    def training_step(self, batch, batch_idx):
        return self.loss(batch)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch), batch_size=1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)

    def members(self, labels, groups):
        """[n, groups]."""
        return labels[:, None] == torch.tensor([int(name) for name in groups])


class Autoencoder(Model):
    layer = "encoder.3"

    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 5))
        self.decoder = nn.Sequential(nn.Linear(5, 32), nn.ReLU(), nn.Linear(32, 64))

    def data(self):
        return list(images(COUNT))

    def loss(self, batch):
        return F.mse_loss(self.decoder(self.encoder(batch[0])), batch[0].flatten(1))

    def rows(self, output, batch):
        return output, batch[1]


class Variational(Autoencoder):
    layer = "encoder.2"

    def loss(self, batch):
        pixels = (batch[0] > 0).float()
        mean = self.encoder(pixels)
        drawn = self.decoder(mean + 0.1 * torch.randn_like(mean)).sigmoid().view_as(pixels)
        return F.binary_cross_entropy(drawn, pixels) + 0.01 * mean.square().mean()


class Reparametrised(Autoencoder):
    layer = "net.encoder.2"

    class Net(nn.Module):
        def __init__(self, parts):
            super().__init__()
            self.encoder, self.decoder = parts.encoder, parts.decoder

        def forward(self, x):
            mean = self.encoder(x)
            return self.decoder(mean + torch.randn_like(mean) * mean.exp())

    def __init__(self):
        Model.__init__(self)
        self.net = self.Net(Autoencoder())

    def loss(self, batch):
        return F.mse_loss(self.net(batch[0]), batch[0].flatten(1))


class FlowMatching(Autoencoder):
    def loss(self, batch):
        return F.mse_loss(self.encoder(batch[0]), batch[0][:, 0, 0, :5] - torch.randn(len(batch[0]), 5))


class TwoViews(Autoencoder):
    layer = "encoder.2"

    def data(self):
        return [((x, x.flip(2)), y) for x, y in images(COUNT)]

    def loss(self, batch):
        codes = F.normalize(self.encoder(torch.cat(batch[0])))
        alike = (codes @ codes.T).fill_diagonal_(-9)
        return F.cross_entropy(alike, torch.arange(len(codes), device=codes.device).roll(len(codes) // 2))

    def rows(self, output, batch):
        return output.view(2, -1, 32).mean(0), batch[1]


class Unlabelled(Autoencoder):
    """Its three kinds of input are far apart, so no cluster mixes them."""

    def data(self):
        return [x + 9 * y for x, y in images(COUNT)]

    def loss(self, batch):
        return ((self.decoder(self.encoder(batch)).view_as(batch) - batch) ** 2).mean()


class Regressor(Model):
    layer = "net.1"

    def __init__(self, targets=1):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(6, 24), nn.ReLU(), nn.Linear(24, targets))

    def data(self):
        x = torch.randn(COUNT, 6, generator=generator())
        return list(zip(x, 50 + 9 * x[:, 0], strict=True))

    def targets(self, batch):
        return (batch[1] - 50) / 9

    def loss(self, batch):
        return F.smooth_l1_loss(self.targets(batch), self.net(batch[0])[:, 0])

    def rows(self, output, batch):
        return output, self.targets(batch)

    def members(self, labels, groups):
        edges = [-torch.inf, *(float(name.split()[-1]) for name in groups[:-1]), torch.inf]
        return (labels[:, None] >= torch.tensor(edges[:-1])) & (labels[:, None] < torch.tensor(edges[1:]))


class SeveralTargets(Regressor):
    def __init__(self):
        super().__init__(3)

    def data(self):
        x = torch.randn(COUNT, 6, generator=generator())
        return [{"x": one, "y": one[:3].sigmoid()} for one in x]

    def targets(self, batch):
        return batch["y"][:, 0]

    def loss(self, batch):
        return (self.net(batch["x"]).sigmoid() - batch["y"]).abs().mean()


class MissingTargets(Regressor):
    def data(self):
        return [(x, y if n % 4 else y * torch.nan) for n, (x, y) in enumerate(super().data())]

    def loss(self, batch):
        known = ~batch[1].isnan()
        return F.mse_loss(self.net(batch[0]).squeeze(1)[known], self.targets(batch)[known])


class Quantiles(Regressor):
    def __init__(self):
        super().__init__(3)

    def loss(self, batch):
        missed = self.targets(batch)[:, None] - self.net(batch[0])
        return torch.maximum(0.9 * missed, -0.1 * missed).mean()


class WithMetrics(Regressor):
    def loss(self, batch):
        return 1 - torchmetrics.functional.r2_score(self.net(batch[0])[:, 0], self.targets(batch))


class Segmenter(Model):
    layer, measure, axes, outputs = "down.3", "overlap", 2, 3

    def __init__(self):
        super().__init__()
        convolution = nn.Conv2d if self.axes == 2 else nn.Conv3d
        self.down = nn.Sequential(convolution(1, 6, 3, 1, 1), nn.ReLU(), convolution(6, 8, 3, 2, 1), nn.GELU())
        self.up = nn.Sequential(nn.Upsample(scale_factor=2), convolution(8, self.outputs, 1))

    def forward(self, x):
        return self.up(self.down(x))

    def data(self):
        shape = (COUNT, *[8 if self.axes == 2 else 4] * self.axes)
        masks = torch.randint(3, shape, generator=generator())
        pixels = masks[:, None] + 0.5 * torch.randn(shape, generator=generator(1))[:, None]
        return list(zip(pixels, masks.masked_fill(torch.rand(shape, generator=generator(2)) < 0.2, 255), strict=True))

    def loss(self, batch):
        return F.cross_entropy(self(batch[0]), batch[1], ignore_index=255)

    def labels(self, batch):
        return batch[1]

    def rows(self, output, batch):
        return F.interpolate(output, scale_factor=2).movedim(1, -1).flatten(0, -2), self.labels(batch).flatten()


class Volumes(Segmenter):
    axes = 3


class FlattenedPixels(Segmenter):
    def loss(self, batch):
        logits = self(batch[0]).log_softmax(1).permute(0, 2, 3, 1).reshape(-1, 3)
        return F.nll_loss(logits, batch[1].view(-1), ignore_index=255)


class Dice(Segmenter):
    def loss(self, batch):
        wanted = F.one_hot(batch[1].clamp(max=3), 4).movedim(-1, 1)[:, :3]
        return 1 - (self(batch[0]).softmax(1) * wanted).mean()


class Foreground(Segmenter):
    outputs = 1

    def labels(self, batch):
        return (batch[1] == 1).long()

    def loss(self, batch):
        return F.binary_cross_entropy_with_logits(self(batch[0]).squeeze(1), self.labels(batch).float())


class FocalByClass(Segmenter):
    def loss(self, batch):
        logits = self(batch[0])
        return sum(
            F.binary_cross_entropy_with_logits(logits[:, n].flatten(), (batch[1] == n).float().flatten())
            for n in range(3)
        )


class Trimap(Segmenter):
    def data(self):
        return [(x, y.clamp(max=2) + 1) for x, y in super().data()]

    def labels(self, batch):
        return batch[1] - 1

    def loss(self, batch):
        return 1 - (self(batch[0]).softmax(1) * F.one_hot(batch[1] - 1, 3).movedim(-1, 1)).mean()


class WhiteMasks(Foreground):
    def data(self):
        return [(x, 255 * (y == 1).byte()) for x, y in super().data()]

    def labels(self, batch):
        return batch[1].long() // 255

    def loss(self, batch):
        return 1 - (self(batch[0]).sigmoid()[:, 0] * (batch[1] / 255)).mean()


class PaddedImages(Segmenter):
    def loss(self, batch):
        return F.cross_entropy(self(F.pad(batch[0], (3, 3, 1, 1)))[..., 1:-1, 3:-3], batch[1], ignore_index=255)

    def rows(self, output, batch):
        return F.interpolate(output, scale_factor=2)[..., 1:-1, 3:-3].movedim(1, -1).flatten(0, -2), batch[1].flatten()


class Overlapping(Segmenter):
    def data(self):
        return [(x, torch.stack([y == 0, y < 2, y == 255]).float()) for x, y in super().data()]

    def loss(self, batch):
        return F.binary_cross_entropy(self(batch[0]).sigmoid(), batch[1])

    def rows(self, output, batch):
        return super().rows(output, batch)[0], batch[1].movedim(1, -1).flatten(0, -2)

    def members(self, labels, groups):
        return labels > 0


def sentences():
    """Padded with token 0, and some tokens are far commoner than others."""
    tokens = 1 + ((WORDS - 1) * torch.rand(COUNT, STEPS, generator=generator()) ** 1.3).long()
    mask = torch.arange(STEPS) < (4 + torch.arange(COUNT) % 6)[:, None]
    return [{"input_ids": x * own, "attention_mask": own.long()} for x, own in zip(tokens, mask, strict=True)]


class Tagger(Model):
    layer, measure = "net.bert.encoder.layer.0", "overlap"

    def __init__(self):
        super().__init__()
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
        self.net = transformers.BertForTokenClassification(
            transformers.BertConfig(vocab_size=WORDS, num_labels=4, **sizes)
        )

    def data(self):
        ignored = lambda one: (one["attention_mask"] == 0) | (torch.arange(STEPS) == 0)  # noqa: E731
        return [one | {"labels": (one["input_ids"] % 4).masked_fill(ignored(one), -100)} for one in sentences()]

    def loss(self, batch):
        return self.net(**batch).loss

    def rows(self, output, batch):
        return output.flatten(0, 1), batch["labels"].flatten()


class Gpt(Model):
    """Its loss counts the padding too."""

    layer, measure = "net.transformer.h.0", "perplexity"

    def __init__(self, words=WORDS):
        super().__init__()
        config = transformers.GPT2Config(
            vocab_size=words, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
        )
        self.net = transformers.GPT2LMHeadModel(config)

    def data(self):
        return sentences()

    def loss(self, batch):
        return self.net(batch["input_ids"], attention_mask=batch["attention_mask"], labels=batch["input_ids"]).loss

    def rows(self, output, batch):
        labels = batch["input_ids"][:, 1:].masked_fill(batch["attention_mask"][:, :-1] == 0, -1)
        return output[:, :-1].flatten(0, 1), labels.flatten()


class ShiftedByHand(Gpt):
    def loss(self, batch):
        logits = self.net(batch["input_ids"], attention_mask=batch["attention_mask"]).logits
        return F.cross_entropy(logits[:, :-1].transpose(1, 2), batch["input_ids"][:, 1:], ignore_index=0)

    def rows(self, output, batch):
        labels = batch["input_ids"][:, 1:]
        return output[:, :-1].flatten(0, 1), labels.masked_fill(labels == 0, -1).flatten()


class TimeFirst(Model):
    layer, measure = "rnn", "perplexity"

    def __init__(self):
        super().__init__()
        self.words, self.rnn = nn.Embedding(WORDS, 8), nn.GRU(8, 12)
        self.head = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, WORDS))

    def data(self):
        return [one["input_ids"][:8] for one in sentences()]

    def loss(self, batch):
        logits = self.head(self.rnn(self.words(batch.T[:-1]))[0])
        return F.cross_entropy(logits.view(-1, WORDS), batch.T[1:].reshape(-1), ignore_index=0)

    def rows(self, output, batch):
        return output.flatten(0, 1), batch.T[1:].masked_fill(batch.T[1:] == 0, -1).flatten()


class Translator(Model):
    """Both sequences are as long, yet the encoder's positions have no labels."""

    layer, measure = "net.decoder.block.0.layer.2", "perplexity"

    def __init__(self):
        super().__init__()
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
        self.net = transformers.T5ForConditionalGeneration(transformers.T5Config(vocab_size=WORDS, **sizes))

    def data(self):
        targets = [one["input_ids"].masked_fill(one["input_ids"] == 0, -100) for one in sentences()]
        return [one | {"labels": labels} for one, labels in zip(sentences(), targets[::-1], strict=True)]

    loss, rows = Tagger.loss, Tagger.rows


MODELS = [
    Autoencoder, Variational, TwoViews, Regressor, SeveralTargets, MissingTargets, Segmenter, Volumes, FlattenedPixels,
    Quantiles, WithMetrics, FocalByClass, Trimap, WhiteMasks, PaddedImages, Reparametrised, FlowMatching,
    Dice, Foreground, Overlapping, Tagger, Gpt, ShiftedByHand, TimeFirst, Translator,
]  # fmt: skip
ONE_OF_EACH = [Autoencoder, Regressor, Segmenter, Gpt]


class Oracle(pl.Callback):
    """Keeps the rows of the latest validation, from a plain forward hook."""

    def on_validation_start(self, trainer, module):
        self.rows = []
        self.hook = module.get_submodule(module.layer).register_forward_hook(self.keep)

    def keep(self, layer, inputs, output):
        self.output = output[0] if isinstance(output, tuple) else output

    def on_validation_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.rows.append(module.rows(self.output, batch))

    def on_validation_end(self, trainer, module):
        self.hook.remove()


def validated(model, loader):
    """The oracle's rows, without a Trainer."""
    oracle = Oracle()
    oracle.on_validation_start(None, model.eval())
    with torch.no_grad():
        for batch in loader:
            model.loss(batch)
            oracle.on_validation_batch_end(None, model, None, batch, 0)
    oracle.on_validation_end(None, model)
    return oracle.rows


def assert_plain_means(profiles, model, rows):
    activations, labels = (torch.cat(part) for part in zip(*rows, strict=True))
    members = model.members(labels, profiles.groups).double()
    means = members.T @ activations.double() / members.sum(0)[:, None]
    expected = means - means.nanmean(0)
    assert profiles.counts.tolist() == members.sum(0).tolist()
    assert expected.nan_to_num().abs().max() > 2e-3, "the groups are too alike to tell a wrong map"
    found = torch.from_numpy(profiles[model.layer].values).double()
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-4, equal_nan=True)
    return labels
