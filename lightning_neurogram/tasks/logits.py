"""Turns a model's output into one logit per class."""

import torch
from torch import Tensor


def standard_logits(output: Tensor, are_probabilities: bool, has_sigmoids: bool) -> Tensor:
    """From [examples, outputs, *positions] to [examples, classes, *positions].

    Probabilities are turned back into logits. A single output becomes two logits whose softmax is its sigmoid.
    """
    if are_probabilities:
        output = output.float().logit(1e-7) if has_sigmoids else output.float().clamp(min=1e-30).log()
    return torch.cat([-output, output], 1) / 2 if output.shape[1] == 1 else output
