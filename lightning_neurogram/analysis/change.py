"""How fast profiles change over training."""

import numpy as np


def relative_change(before: np.ndarray, after: np.ndarray, final: np.ndarray | None = None) -> float:
    """The distance between two [groups, units] profiles, over the size of the larger. Empty groups are left out.

    In hindsight, a change among profiles that are faint beside the `final` one counts for less, as it shows less.
    """
    both = ~(np.isnan(before) | np.isnan(after))
    size = max(np.linalg.norm(before[both]), np.linalg.norm(after[both]))
    if final is not None:
        size = max(size, np.sqrt(size * np.linalg.norm(np.nan_to_num(final))))
    return float(np.linalg.norm(after[both] - before[both]) / size) if size else 0.0


def spread_by_change(travelled: np.ndarray, count: int) -> list[int]:
    """`count` snapshots, the first and the last among them, with about as much change from each to the next.

    Args:
        travelled: For each snapshot, the sum of the changes up to it.
    """
    travelled = travelled + 1e-9 * np.arange(len(travelled))
    last = len(travelled) - 1
    if last < count:
        return list(range(last + 1))
    picks = [0]
    for left in range(count - 1, 1, -1):
        goal = travelled[picks[-1]] + (travelled[last] - travelled[picks[-1]]) / left
        picks.append(int(np.clip(abs(travelled - goal).argmin(), picks[-1] + 1, last - left + 1)))
    return [*picks, last]
