"""Small copies of the sample's inputs, to show beside the maps."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lightning_neurogram.capture.data.batches import arrays_in
from lightning_neurogram.capture.data.source import Part
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.errors import NeurogramError

_SIDE = 48


def thumbnails(runner: Runner, batches: Iterable[Part]) -> dict[int, np.ndarray]:
    """By place in the sample: [side, side, 3] bytes, each stretched to its own range."""
    found: dict[int, np.ndarray] = {}
    for places, batch in batches:
        images = _images_in(runner.prepare(batch))
        small = F.interpolate(images, (_SIDE, _SIDE), mode="bilinear", antialias=True).nan_to_num(0, 0, 0)
        low, high = small.amin((1, 2, 3), keepdim=True), small.amax((1, 2, 3), keepdim=True)
        pixels = ((small - low) / (high - low).clamp(min=1e-12) * 255).byte().expand(-1, 3, -1, -1)
        found.update(zip(places.tolist(), pixels.permute(0, 2, 3, 1).numpy(), strict=True))
    return found


def _images_in(batch: object) -> Tensor:
    images = next((a for a in arrays_in(batch) if isinstance(a, torch.Tensor) and a.ndim in (3, 4)), None)
    if images is None:
        raise NeurogramError("example_inputs needs images or spectrograms, and no tensor of the batch has their shape.")
    images = images.detach().float().cpu()
    images = images[:, None] if images.ndim == 3 else images
    return images if images.shape[1] == 3 else images.mean(1, keepdim=True)
