"""Context managers that suspend the user's precision and determinism settings while the sums are computed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def exact_products(device: torch.device) -> Iterator[None]:
    """Matrix products in full float32. TF32 or autocast would round away the small differences between groups."""
    with ExitStack() as stack:
        if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        try:
            before = torch.get_float32_matmul_precision()
        except RuntimeError:  # Torch raises this once the newer per-backend settings have been used.
            for backend in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
                # "none" reads back as the inherited value. If that equals the one before, restore the inheritance.
                own, backend.fp32_precision = backend.fp32_precision, "none"
                stack.callback(setattr, backend, "fp32_precision", "none" if own == backend.fp32_precision else own)
                backend.fp32_precision = "ieee"
        else:
            if before != "highest":
                stack.callback(torch.set_float32_matmul_precision, before)
                torch.set_float32_matmul_precision("highest")
        yield


@contextmanager
def any_algorithms(device: torch.device) -> Iterator[None]:
    """Allows nondeterministic operations on MPS, which has no deterministic `index_add_`. Training is not affected."""
    with ExitStack() as stack:
        if device.type == "mps" and torch.are_deterministic_algorithms_enabled():
            warns_only = torch.is_deterministic_algorithms_warn_only_enabled()
            stack.callback(torch.use_deterministic_algorithms, True, warn_only=warns_only)
            torch.use_deterministic_algorithms(False)
        yield
