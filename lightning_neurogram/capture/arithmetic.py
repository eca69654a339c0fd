"""Keeps the user's settings for speed or determinism away from our sums."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def exact_products(device: torch.device) -> Iterator[None]:
    """In float32: with TF32's ten bits, the small differences between groups drown in their common mean."""
    with ExitStack() as stack:
        if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        try:
            before = torch.get_float32_matmul_precision()
        except RuntimeError:  # It refuses once the newer settings, one for each backend, are in use.
            for backend in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
                own, backend.fp32_precision = backend.fp32_precision, "none"  # It then reads as its parent's.
                stack.callback(setattr, backend, "fp32_precision", "none" if own == backend.fp32_precision else own)
                backend.fp32_precision = "ieee"
        else:
            if before != "highest":
                stack.callback(torch.set_float32_matmul_precision, before)
                torch.set_float32_matmul_precision("highest")
        yield


@contextmanager
def any_algorithms(device: torch.device) -> Iterator[None]:
    """Apple's GPU has no deterministic way to add by index, and the order of our additions changes no training."""
    with ExitStack() as stack:
        if device.type == "mps" and torch.are_deterministic_algorithms_enabled():
            warns_only = torch.is_deterministic_algorithms_warn_only_enabled()
            stack.callback(torch.use_deterministic_algorithms, True, warn_only=warns_only)
            torch.use_deterministic_algorithms(False)
        yield
