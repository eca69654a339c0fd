"""A pseudo-random number for each index, the same in any batch, on any rank and on any device."""

from typing import Any

_MODULUS, _MULTIPLIER = 2**31, 0x45D9F3B


def hashed(indices: Any, seed: int) -> Any:
    """A number in [0, 1) for each entry of an int64 array or tensor."""
    values = (indices + (seed + 1) * 1_000_003) % _MODULUS
    for _ in range(3):
        values = (values ^ (values >> 15)) * _MULTIPLIER % _MODULUS
    return (values >> 8) / (_MODULUS >> 8)
