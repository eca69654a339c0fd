"""What a task of the user's own has to implement."""

from typing import Any, Protocol, runtime_checkable

from torch import nn


@runtime_checkable
class Task(Protocol):
    """Your own way to get a classifier's logits and labels from a batch. Pass an instance as `task=`.

    Write one if Neurogram cannot work these out from the validation step, and naming keys in `Classification` is not
    enough. Any object with `forward` and `targets` will do; it need not inherit from this class. Its `forward` is
    called in place of the validation step, on a copy of the model.

    Two more methods are optional:

    - `lengths(batch)` returns each example's unpadded length, [examples], or a mask that is true where the input is
      not padding, [examples, steps].
    - `metadata(batch)` returns a dict of columns with one value per example. Each key can be passed as `groups=`.
      They replace the batch's own fields.

    Example:
        >>> from lightning_neurogram import compute_profiles, demo
        >>> model, held_out = demo.trained()
        >>> records = [{"pixels": image.flatten(), "digit": label} for image, label in held_out]
        >>> class FlatDigits:
        ...     def forward(self, model, batch):
        ...         return model(batch["pixels"].view(-1, 1, 8, 8))
        ...
        ...     def targets(self, batch):
        ...         return batch["digit"]
        ...
        ...     def metadata(self, batch):
        ...         return {"parity": ["odd" if digit % 2 else "even" for digit in batch["digit"]]}
        >>> compute_profiles(model, records, groups="parity", task=FlatDigits()).groups
        ['even', 'odd']
    """

    def forward(self, model: nn.Module, batch: Any) -> Any:
        """Runs `model` on `batch`, which is already on its device, and returns the logits, [examples, classes]."""

    def targets(self, batch: Any) -> Any:
        """Returns the labels of `batch`, or None if it has none.

        They are class numbers, [examples], or rows of 0 and 1 or of probabilities, [examples, classes].
        """
