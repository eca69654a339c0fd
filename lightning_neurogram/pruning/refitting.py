"""Makes up for removed units in the weights of the layers that read them."""

from typing import Any

import numpy as np
import torch
from torch import nn

from lightning_neurogram.pruning.moments import Moments

_RIDGE, _RIDGE_FOR_FEW_ROWS = 1e-4, 0.1


def predict_removed(reader: Any, moments: Moments, kept: np.ndarray) -> None:
    """Fits a ridge regression of the removed units on the kept ones, and adds it into the reader's weight and bias.

    Call it before the units are removed. `moments` are those of the reader's inputs.
    """
    if not moments.count:  # None of its inputs had a gradient.
        return
    mean, covariance, weight = moments.mean, moments.covariance, reader.weight
    removed, among_kept = np.setdiff1d(np.arange(len(mean)), kept), covariance[kept][:, kept]
    # The penalty grows with the number of kept units per row, against overfitting.
    penalty = among_kept.diagonal().mean() * (_RIDGE + _RIDGE_FOR_FEW_ROWS * (len(kept) / moments.count) ** 2) + 1e-30
    slopes = torch.linalg.solve(among_kept + penalty * torch.eye(len(kept)), covariance[kept][:, removed])
    by_unit = weight.detach().cpu().double().reshape(len(weight), len(mean), -1).clone()
    lost = by_unit[:, removed]
    by_unit[:, kept] += torch.einsum("kr,ort->okt", slopes, lost)
    weight.data.copy_(by_unit.view(weight.shape))
    if reader.bias is None:
        reader.bias = nn.Parameter(weight.new_zeros(len(weight)), weight.requires_grad)
    reader.bias.data += (lost.sum(2) @ (mean[removed] - mean[kept] @ slopes)).to(reader.bias)
