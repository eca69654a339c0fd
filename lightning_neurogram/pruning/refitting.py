"""Makes up for removed units in the weights of the layers that read them."""

import numpy as np
import torch
from torch import Tensor, nn

from lightning_neurogram.pruning.moments import Moments

_RIDGE = 1e-4


def predict_removed(reader: nn.Module, moments: Moments, kept: np.ndarray) -> None:
    """Before the removal: regress the removed units on the kept ones, and fold that into the reader."""
    mean, covariance = moments.mean, moments.covariance
    removed = np.setdiff1d(np.arange(len(mean)), kept)
    slopes = _ridge(covariance[kept][:, kept], covariance[kept][:, removed], moments.count, 0.1)
    weight: Tensor = reader.weight  # type: ignore[assignment]
    by_unit = weight.detach().cpu().double().reshape(len(weight), len(mean), -1).clone()
    lost = by_unit[:, removed]
    by_unit[:, kept] += torch.einsum("kr,ort->okt", slopes, lost)
    _update(reader, by_unit, lost.sum(2) @ (mean[removed] - mean[kept] @ slopes))


def correct(reader: nn.Module, moments: Moments) -> None:
    """After it: regress what the reader still gets wrong on all that it reads. `moments` are of [patch, error]."""
    weight: Tensor = reader.weight  # type: ignore[assignment]
    mean, covariance, features = moments.mean, moments.covariance, weight[0].numel()
    slopes = _ridge(covariance[:features, :features], covariance[:features, features:], moments.count, 1)
    _update(reader, weight.detach().cpu().flatten(1) + slopes.T, mean[features:] - mean[:features] @ slopes)


def _ridge(covariance: Tensor, cross: Tensor, count: int, caution: float) -> Tensor:
    """The fewer rows there are for each feature, the more the slopes are held back."""
    penalty = covariance.diagonal().mean() * (_RIDGE + caution * (len(covariance) / count) ** 2) + 1e-30
    return torch.linalg.solve(covariance + penalty * torch.eye(len(covariance)), cross)


def _update(reader: nn.Module, weights: Tensor, added_bias: Tensor) -> None:
    weight: Tensor = reader.weight  # type: ignore[assignment]
    if reader.bias is None:
        reader.bias = nn.Parameter(weight.new_zeros(len(weight)), weight.requires_grad)
    bias: Tensor = reader.bias  # type: ignore[assignment]
    weight.data.copy_(weights.view(weight.shape))
    bias.data += added_bias.to(bias)
