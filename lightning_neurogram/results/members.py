"""Which examples are behind each group's map."""

from dataclasses import dataclass

import numpy as np

MOST_LISTED = 200  # For each group, where an example can be in several.


@dataclass(frozen=True, eq=False)
class GroupMembers:
    """Of one grouping, as pairs: the example in `rows[n]` of a table is in the group `groups[n]`.

    Attributes:
        axes: The groups are their product.
        is_whole: If not, an example can be in several groups, as an image is whose pixels have labels. Each group then
            lists the examples that have most of it, in that order.
    """

    axes: tuple[tuple[str, ...], ...]
    groups: np.ndarray
    rows: np.ndarray
    is_whole: bool

    @classmethod
    def one_each(cls, axes: tuple[tuple[str, ...], ...], groups: np.ndarray) -> "GroupMembers":
        """From each row's group, which is negative if it has none."""
        rows = np.flatnonzero(groups >= 0)
        return cls(axes, groups[rows], rows, is_whole=True)
