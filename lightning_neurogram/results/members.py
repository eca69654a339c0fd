"""Which examples belong to which group."""

from dataclasses import dataclass

import numpy as np

MOST_LISTED = 200  # Examples for each group, if an example can be in several groups.


@dataclass(frozen=True, eq=False)
class GroupMembers:
    """Says which rows of an `ExampleTable` belong to which group of one grouping.

    `ExampleTable.members` has one for each grouping. The row `rows[n]` belongs to the group `groups[n]`.

    Attributes:
        axes: The names that the groups are made of, as in `GroupTable`.
        groups: [pairs]: indices of groups.
        rows: [pairs]: indices of rows of the table.
        is_whole: True if each example is in one group at most. False if it can be in several, as an image with a label
            for each pixel is. Each group then lists the 200 examples that contain most of it, in that order.

    Example:
        >>> from lightning_neurogram import compute_profiles, demo
        >>> table = compute_profiles(*demo.trained()).examples
        >>> members = table.members["label"]
        >>> set(table["label"][members.rows[members.groups == 7]].tolist())
        {7}
    """

    axes: tuple[tuple[str, ...], ...]
    groups: np.ndarray
    rows: np.ndarray
    is_whole: bool

    @classmethod
    def one_each(cls, axes: tuple[tuple[str, ...], ...], groups: np.ndarray) -> "GroupMembers":
        """Makes the pairs for examples that are in one group each.

        Args:
            axes: As the attribute.
            groups: [rows]: the index of each row's group. It is negative for a row that has none.
        """
        rows = np.flatnonzero(groups >= 0)
        return cls(axes, groups[rows], rows, is_whole=True)
