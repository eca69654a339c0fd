"""Small copies of inputs, to show beside the maps."""

from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from lightning_neurogram.capture.data.batches import arrays_in
from lightning_neurogram.errors import NeurogramError

_SIDE = 48


def thumbnail(batch: Any, row: int) -> np.ndarray:
    """[side, side, 3] bytes, stretched to its own range."""
    images = next((array for array in arrays_in(batch) if isinstance(array, Tensor) and array.ndim in (3, 4)), None)
    if images is None:
        raise NeurogramError("example_inputs needs images or spectrograms, and no tensor of the batch has their shape.")
    image = images[row].detach().float().cpu()
    image = image[None] if image.ndim == 2 else image if len(image) == 3 else image.mean(0, keepdim=True)
    small = F.interpolate(image[None], (_SIDE, _SIDE), mode="bilinear", antialias=True)[0].nan_to_num(0, 0, 0)
    pixels = (small - small.min()) / (small.max() - small.min()).clamp(min=1e-12) * 255
    return pixels.byte().expand(3, -1, -1).permute(1, 2, 0).numpy()
