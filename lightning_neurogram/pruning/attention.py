"""Multi-head attention that can lose heads. `nn.MultiheadAttention` requires its heads to add up to its input width."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class PrunedAttention(nn.Module):
    """Takes the place of an `nn.MultiheadAttention` that has lost heads, and is called in the same way."""

    in_proj_bias = None  # Keeps torch's transformer layers off their fused path.

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.num_heads, self.head_dim = original.num_heads, original.head_dim
        self.dropout, self.batch_first = original.dropout, original.batch_first
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (_linear(*pair) for pair in _weights_of(original))
        self.train(original.training)

    @staticmethod
    def can_replace(module: nn.Module) -> bool:
        """Whether it is a plain `nn.MultiheadAttention`, without the options and hooks that this class would drop."""
        return (
            type(module) is nn.MultiheadAttention
            and module.bias_k is None
            and not (module.add_zero_attn or module._forward_hooks or module._forward_pre_hooks)
        )

    def written_to(self, original: Any) -> nn.Module:
        """Copies the weights back into an `nn.MultiheadAttention`, and returns that. No head may have been removed."""
        original.out_proj.bias = self.out_proj.bias  # Refitting may have added one.
        layers = self.q_proj, self.k_proj, self.v_proj, self.out_proj
        for layer, (weight, bias) in zip(layers, _weights_of(original), strict=True):
            weight.data.copy_(layer.weight)
            if bias is not None:
                bias.data.copy_(layer.bias)
        return original

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """As in torch, `is_causal` is only a hint about `attn_mask`. A per-head mask is for the remaining heads."""
        sequence_axis = 1 if self.batch_first and query.ndim == 3 else 0
        queries, keys, values = (
            layer(inputs).unflatten(-1, (self.num_heads, self.head_dim)).movedim(sequence_axis, -2)
            for layer, inputs in ((self.q_proj, query), (self.k_proj, key), (self.v_proj, value))
        )
        mask = None if attn_mask is None else _additive(attn_mask, queries)
        if mask is not None and mask.ndim == 3:
            mask = mask.unflatten(0, queries.shape[:-2])
        if key_padding_mask is not None:
            padding = _additive(key_padding_mask, queries)[..., None, None, :]
            mask = padding if mask is None else mask + padding
        dropout, weights = self.dropout * self.training, None
        if need_weights:
            scores = queries @ keys.mT / self.head_dim**0.5
            weights = F.dropout((scores if mask is None else scores + mask).softmax(-1), dropout)
            mixed, weights = weights @ values, weights.mean(-3) if average_attn_weights else weights
        else:
            mixed = F.scaled_dot_product_attention(queries, keys, values, mask, dropout)
        return self.out_proj(mixed.movedim(-2, sequence_axis).flatten(-2)), weights


def _weights_of(attention: Any) -> list[tuple[Tensor, Tensor | None]]:
    """The weight and the bias of the query, key, value and output projections."""
    joint, bias = attention.in_proj_weight, attention.in_proj_bias
    apart = attention.q_proj_weight, attention.k_proj_weight, attention.v_proj_weight
    pairs = zip(apart if joint is None else joint.chunk(3), [None] * 3 if bias is None else bias.chunk(3), strict=True)
    return [*pairs, (attention.out_proj.weight, attention.out_proj.bias)]


def _linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), bias is not None, device="meta")
    layer.weight = nn.Parameter(weight.detach().clone(), weight.requires_grad)
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach().clone(), bias.requires_grad)
    return layer


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    """The mask as numbers to add to the attention scores."""
    return like.new_zeros(mask.shape).masked_fill(mask, -torch.inf) if mask.dtype == torch.bool else mask.to(like.dtype)
