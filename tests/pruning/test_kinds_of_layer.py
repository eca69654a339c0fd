"""What can shrink, and the reason for what cannot."""

import copy
import io

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from timm.layers import BatchNormAct2d
from timm.models import VisionTransformer
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations
from torch.nn.utils import prune as masks
from torch.utils.data import TensorDataset
from torch.utils.flop_counter import FlopCounterMode
from torchvision.ops import FrozenBatchNorm2d

from lightning_neurogram import NeurogramError, compare_pruning, load_pruned, prune
from lightning_neurogram.pruning.attention import PrunedAttention
from tests.support import Lit, images, loaders, make_trainer, mlp

DATA = images(240)
PIXELS = DATA.tensors[0]
TOKENS = torch.randint(1, 30, (48, 9), generator=torch.Generator().manual_seed(0))


class Wired(nn.ModuleDict):
    def __init__(self, wiring, **modules):
        super().__init__(modules)
        self.wiring = wiring

    def forward(self, x):
        return self.wiring(self, x)


def structure(model, data=DATA):
    return compare_pruning(model, data, [], [], test_data=data)


def residual():
    def wiring(m, x):
        x = m.stem(x).relu()
        return m.head((x + m.second(m.norm(m.first(x)).relu())).relu().mean((2, 3)))

    convolutions = {
        name: nn.Conv2d(*sizes, 3, padding=1)
        for name, sizes in {"stem": (1, 8), "first": (8, 6), "second": (6, 8)}.items()
    }
    return Wired(wiring, **convolutions, norm=nn.BatchNorm2d(6), head=nn.Linear(8, 3))


def gated():
    def wiring(m, x):
        return m.head(F.silu(m.gate(x.flatten(1))) * m.up(x.flatten(1)))

    return Wired(wiring, gate=nn.Linear(64, 10), up=nn.Linear(64, 10), head=nn.Linear(10, 3))


def excited():
    def wiring(m, x):
        x = m.depthwise(m.stem(x)).relu()
        return m.head((x * m.excite(m.squeeze(x.mean((2, 3))).relu()).sigmoid()[..., None, None]).flatten(1))

    linear = {"squeeze": nn.Linear(8, 4), "excite": nn.Linear(4, 8), "head": nn.Linear(128, 3)}
    return Wired(wiring, stem=nn.Conv2d(1, 8, 3), depthwise=nn.Conv2d(8, 8, 3, groups=8), **linear)


def fused_norms():
    stages = nn.Conv2d(1, 6, 3), BatchNormAct2d(6), nn.Conv2d(6, 4, 3), FrozenBatchNorm2d(4)
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(64, 3))


def volumes():
    stages = nn.Conv3d(1, 6, 2), nn.BatchNorm3d(6), nn.ReLU(), nn.Conv3d(6, 4, 2), nn.InstanceNorm3d(4, affine=True)
    return nn.Sequential(
        nn.Flatten(), nn.Unflatten(1, (1, 4, 4, 4)), *stages, nn.PReLU(4), nn.Flatten(), nn.Linear(32, 3)
    )


@pytest.mark.parametrize(
    ("build", "units", "readers"),
    [
        (residual, {"stem": 8, "first": 6}, {"stem": ["first", "head"], "first": ["second"]}),
        (fused_norms, {"0": 6, "2": 4}, {"0": ["2"], "2": ["5"]}),
        (gated, {"gate": 10}, {"gate": ["head"]}),
        (excited, {"stem": 8, "squeeze": 4}, {"stem": ["squeeze", "head"], "squeeze": ["excite"]}),
        (volumes, {"2": 6, "5": 4}, {"2": ["5"], "5": ["9"]}),
    ],
)
def test_joined_units_go_together_as_if_silenced(build, units, readers):
    model = build().eval()
    assert structure(model).units == units
    smaller, silenced = prune(model, DATA, remove=dict.fromkeys(units, (0, 2)), refit=False), copy.deepcopy(model)
    for name, paths in readers.items():
        for path in paths:
            silenced.get_submodule(path).weight.data.unflatten(1, (units[name], -1))[:, [0, 2]] = 0
    assert structure(smaller).units == {name: count - 2 for name, count in units.items()}
    torch.testing.assert_close(smaller(PIXELS), silenced(PIXELS))
    torch.testing.assert_close(load_pruned(model, smaller.state_dict())(PIXELS), smaller(PIXELS))


class Pooled(nn.Module):
    def __init__(self, body, call=lambda body, x: body(x)):
        super().__init__()
        self.embedding, self.body, self.head, self.call = nn.Embedding(30, 16), body, nn.Linear(16, 3), call

    def forward(self, tokens):
        return self.head(self.call(self.body, self.embedding(tokens)).mean(1))


class OwnAttention(nn.Module):
    """Each head's queries, keys and values lie side by side."""

    def __init__(self):
        super().__init__()
        self.n_head, self.qkv, self.out = 4, nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (self.n_head, -1)).transpose(1, 2).chunk(3, -1)
        return self.out(((q @ k.mT / 2).softmax(-1) @ v).transpose(1, 2).flatten(2))


def embedded(body):
    return Pooled(body, lambda body, x: body(inputs_embeds=x).last_hidden_state)


def encoder():
    layer = nn.TransformerEncoderLayer(16, 4, 24, batch_first=True)
    return Pooled(nn.TransformerEncoder(layer, 1), lambda body, x: body(x, src_key_padding_mask=x[..., 0] > 1.5))


SIZES = {"vocab_size": 30, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 24}
ATTENTIONS = {
    "body.layers.0.self_attn.q_proj": encoder,
    "body.qkv": lambda: Pooled(OwnAttention()),
    "body.encoder.layer.0.attention.self.query": lambda: embedded(
        transformers.BertModel(transformers.BertConfig(**SIZES))
    ),
    "body.h.0.attn.c_attn": lambda: embedded(transformers.GPT2Model(transformers.GPT2Config(**SIZES, use_cache=False))),
    "body.attn.qkv": lambda: Pooled(VisionTransformer(8, 4, embed_dim=16, depth=1, num_heads=4).blocks[0]),
}


@pytest.mark.parametrize("layer", ATTENTIONS)
def test_heads_go_whole_and_the_model_trains_exports_and_loads(layer):
    model, data = ATTENTIONS[layer]().eval(), TensorDataset(TOKENS, torch.arange(48) % 3)
    smaller = prune(model, data, remove={layer: range(4, 8)})
    assert (structure(model, data).units[layer], structure(smaller, data).units[layer]) == (16, 12)
    with torch.no_grad():
        expected = smaller(TOKENS)
        assert F.mse_loss(expected, model(TOKENS)) < 0.2 * model(TOKENS).var(0).mean()
    buffer = io.BytesIO()
    torch.export.save(torch.export.export(smaller, (TOKENS,)), buffer)
    torch.testing.assert_close(torch.export.load(io.BytesIO(buffer.getvalue())).module()(TOKENS), expected)
    smallest = prune(smaller, data, remove={layer: range(4)}, refit=False)
    smallest.train()(TOKENS).square().mean().backward()
    assert smallest.get_parameter(f"{layer}.weight").grad.any()
    torch.testing.assert_close(load_pruned(model, smallest.state_dict())(TOKENS), smallest.eval()(TOKENS))
    with pytest.raises(NeurogramError, match="heads of 4 each, which go whole"):
        prune(model, data, remove={layer: [5]})


def test_a_speedup_counts_the_products_inside_attention():
    model, tokens = Pooled(OwnAttention()), TOKENS.repeat(1, 20)
    smaller, counts = prune(model, TensorDataset(tokens), speedup=1.9, refit=False), []
    for one in (model, smaller):
        with FlopCounterMode(display=False) as counter:
            one(tokens)
        counts.append(counter.get_total_flops())
    assert (smaller.body.n_head, counts[0] / counts[1]) == (2, pytest.approx(2, abs=0.1))


def test_attentions_that_need_equal_numbers_of_heads_are_left_alone():
    def call(body, x):
        x = x + body["second"](x + body["first"](x)) + body["third"](x)
        assert body["first"].n_head == body["third"].n_head
        return x

    model = Pooled(nn.ModuleDict({name: OwnAttention() for name in ("first", "second", "third")}), call)
    assert list(structure(model, TensorDataset(TOKENS, torch.arange(48) % 3)).units) == ["body.second.qkv"]


def test_channels_that_are_concatenated_and_shuffled_are_left_alone():
    def wiring(m, x):
        return m.head(m.mix(torch.stack([m.left(x), m.right(x)], 2).flatten(1, 2)).relu().flatten(1))

    sides = {name: nn.Conv2d(1, 4, 3) for name in ("left", "right")}
    found = structure(Wired(wiring, **sides, mix=nn.Conv2d(8, 4, 6), head=nn.Linear(4, 3)))
    assert (list(found.units), found.left_alone["left"]) == (["mix"], "its units are regrouped with others")


def test_max_loss_spares_a_head_that_is_not_scored():
    def wiring(m, x):
        features = m.trunk(x.flatten(1)).tanh()
        return m.head(features), m.other(features)

    model = Wired(wiring, trunk=nn.Linear(64, 32), head=nn.Linear(32, 3), other=nn.Linear(32, 20))
    smaller = prune(model, images(1200), max_loss=0.1)
    wanted = model(PIXELS)[1]
    assert smaller.trunk.out_features < 32
    assert F.mse_loss(smaller(PIXELS)[1], wanted) < 0.31**2 * wanted.var()


def test_a_hugging_face_model_without_a_head_keeps_its_hidden_states():
    model = transformers.BertModel(transformers.BertConfig(**SIZES)).eval()
    smaller = prune(model, [{"input_ids": tokens} for tokens in TOKENS], 0.3)
    assert smaller.encoder.layer[0].intermediate.dense.out_features < 24
    torch.testing.assert_close(smaller(TOKENS)[0], model(TOKENS)[0], atol=0.05, rtol=0)


def test_torchs_attention_stays_its_own_while_it_has_all_heads():
    model, data = encoder().eval(), TensorDataset(TOKENS)
    smaller = prune(model, data, remove={"body.layers.0.linear1": [0]}, refit=False)
    model.body.layers[0].linear2.weight.data[:, 0] = 0
    assert smaller.state_dict().keys() == model.state_dict().keys()
    torch.testing.assert_close(smaller(TOKENS), model(TOKENS))


@settings(max_examples=30)
@given(
    st.fixed_dictionaries(
        dict.fromkeys(["first", "bias", "apart", "batched", "padded", "weights", "mean"], st.booleans())
    ),
    st.sampled_from([None, 2, 3]),
)
def test_our_attention_is_torchs(case, mask_axes):
    original = nn.MultiheadAttention(
        8, 2, bias=case["bias"], kdim=5 if case["apart"] else None, batch_first=case["first"]
    )
    batch = (3,) * case["batched"]
    inputs = [torch.randn(*batch, *size) for size in ((4, 8), (6, original.kdim), (6, 8))]
    inputs = [one.transpose(0, 1) if batch and not case["first"] else one for one in inputs]
    masks = {2: torch.ones(4, 6).triu(1) > 0, 3: torch.rand(6 if batch else 2, 4, 6) > torch.linspace(1, 0.5, 6)}
    padding = (torch.arange(6) > 3).expand(*batch, 6) if case["padded"] else None
    arguments = *inputs, padding, case["weights"], masks.get(mask_axes), case["mean"]
    torch.testing.assert_close(PrunedAttention(original)(*arguments), original(*arguments))


class Adapted(nn.Linear):
    """Merges its adapter into the weight for evaluation."""

    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.down, self.up = nn.Parameter(torch.randn(2, sizes[0])), nn.Parameter(torch.randn(sizes[1], 2) / 20)

    def train(self, mode=True):
        self.weight.data += (self.training - mode) * (self.up @ self.down).detach()
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (x @ self.down.T @ self.up.T if self.training else 0)


def around(between, first=None, **modules):
    def wiring(m, x):
        return m.head(m.free(between(m, m.first(x.flatten(1)))).relu())

    return Wired(wiring, first=first or nn.Linear(64, 12), free=nn.Linear(12, 8), head=nn.Linear(8, 3), **modules)


def masked():
    masks.l1_unstructured(layer := nn.Linear(64, 12), "weight", 0.3)
    return layer


def scaled():
    model = around(lambda m, x: x * m.scale)
    model.scale = nn.Parameter(torch.ones(12))
    return model


REASONS = {
    "further parameters, such as an adapter's": lambda: around(lambda m, x: x.relu(), Adapted(64, 12)),
    "under weight norm": lambda: around(lambda m, x: x.relu(), parametrizations.weight_norm(nn.Linear(64, 12))),
    "or a mask": lambda: around(lambda m, x: x.relu(), masked()),
    "normalised together, by a LayerNorm": lambda: around(lambda m, x: m.norm(x), norm=nn.LayerNorm(12)),
    "read by again, which runs more than once": lambda: around(
        lambda m, x: m.again(m.again(x)), again=nn.Linear(12, 12)
    ),
    r"read by rnn, .* \(GRU\)": lambda: around(lambda m, x: m.rnn(x[None])[0][0], rnn=nn.GRU(12, 12)),
    "concatenated": lambda: around(lambda m, x: torch.cat([x, m.other(x)], 1), nn.Linear(64, 6), other=nn.Linear(6, 6)),
    "parameter scale outside any layer": scaled,
    "fails with fewer units": lambda: around(lambda m, x: x.view(len(x), 12)),
    "mixes its units": lambda: around(lambda m, x: 9 * F.normalize(x)),
}


@pytest.mark.parametrize("reason", REASONS)
def test_a_layer_that_is_left_alone_has_its_true_reason(reason):
    model = REASONS[reason]()
    model(PIXELS).sum().backward()
    with pytest.raises(NeurogramError, match=f"first cannot shrink: .*{reason}"):
        prune(model.eval(), DATA, remove={"first": [0]})
    smaller = prune(model, DATA, 0.5)
    assert smaller.free.out_features == 4
    torch.testing.assert_close(smaller(PIXELS), smaller.train()(PIXELS), atol=1e-4, rtol=0)


def test_a_second_head_keeps_its_outputs_too():
    def wiring(m, x):
        m.features = m.trunk(x.flatten(1)).relu()
        return m.head(m.features), m.parity(m.features)

    model = Wired(wiring, trunk=nn.Linear(64, 16), head=nn.Linear(16, 3), parity=nn.Linear(16, 2))
    model.head.weight.data[:, 2:] = model.parity.weight.data[:, :14] = 0
    model.trunk.bias.data += 1
    model(PIXELS)[0].sum().backward()
    smaller = prune(model, DATA, 0.75)
    assert smaller.parity.in_features == 4
    torch.testing.assert_close(smaller(PIXELS), model(PIXELS), atol=5e-3, rtol=0)


def test_the_checkpoint_of_a_module_that_compiles_its_network_loads():
    class Compiling(Lit):
        def setup(self, stage):
            self.net = torch.compile(self.net, backend="eager")

    smaller, trainer = prune(Compiling(mlp()), DATA, 0.5), make_trainer()
    trainer.fit(smaller, *loaders())
    trainer.save_checkpoint("pruned.ckpt")
    torch.testing.assert_close(load_pruned(Compiling(mlp()), "pruned.ckpt")(PIXELS), smaller(PIXELS))
