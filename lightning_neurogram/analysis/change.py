"""How fast profiles change over training."""

import numpy as np


def relative_change(before: np.ndarray, after: np.ndarray, final: np.ndarray | None = None) -> float:
    """The distance between two [groups, units] profiles, over the norm of the larger. Empty groups are left out.

    If the run's `final` profile is given and is larger than both, the divisor is the geometric mean of the two norms.
    Early maps are faint on the final colour scale, so a change between them should count for less.
    """
    both = ~(np.isnan(before) | np.isnan(after))
    size = max(np.linalg.norm(before[both]), np.linalg.norm(after[both]))
    if final is not None:
        size = max(size, np.sqrt(size * np.linalg.norm(np.nan_to_num(final))))
    return float(np.linalg.norm(after[both] - before[both]) / size) if size else 0.0


def spread_by_change(cumulative_change: np.ndarray, count: int) -> list[int]:
    """Picks `count` snapshots, the first and the last among them, with about equal change from each to the next.

    Args:
        cumulative_change: For each snapshot, the sum of the changes up to it.

    Returns:
        Ascending positions in `cumulative_change`.
    """
    cumulative_change = cumulative_change + 1e-9 * np.arange(len(cumulative_change))  # Breaks ties evenly.
    last = len(cumulative_change) - 1
    if last < count:
        return list(range(last + 1))
    picks = [0]
    for remaining in range(count - 1, 1, -1):
        goal = cumulative_change[picks[-1]] + (cumulative_change[last] - cumulative_change[picks[-1]]) / remaining
        picks.append(int(np.clip(abs(cumulative_change - goal).argmin(), picks[-1] + 1, last - remaining + 1)))
    return [*picks, last]
