"""The table of the model's results on each held-out example."""

import math
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike

import fsspec
import numpy as np

from lightning_neurogram.errors import UnknownName
from lightning_neurogram.results.groups import product_names
from lightning_neurogram.results.members import GroupMembers
from lightning_neurogram.results.spreadsheet import csv_bytes

COLUMNS = ("index", "label", "predicted", "confidence", "loss", "error", "doubt")

Preview = np.ndarray | str  # A small copy of an input: text, or uint8 [height, width] or [height, width, 3].


class ExampleTable(Mapping[str, np.ndarray]):
    """The model's results on each held-out example, as a mapping from column names to arrays.

    `Run.examples` and `Profiles.examples` give it, with the rows sorted by index. As with a dict, `len(table)` counts
    the columns, and `pandas.DataFrame(dict(table))` makes a data frame. An unknown value is -1, NaN or "". The columns
    are:

    - "index": The example's index in the held-out dataset.
    - "label", "predicted": Class numbers. For a regression, the first target and its prediction.
    - "confidence": The probability of the predicted class.
    - "loss": The cross-entropy, or a regression's squared error. The mean, if there are frames, pixels or tokens.
    - "error": 1 for a wrong prediction and 0 for a right one, averaged likewise. For a regression, the absolute error.
      For CTC, the utterance's symbol error rate, up to 1.
    - "doubt": The higher it is, the likelier the label is wrong. It is like the loss, but averaged over the snapshots.
    - A column of text for each metadata field that was used as a grouping.

    Attributes:
        class_names: The name of each class number. Empty if the labels are not classes.
        members: For each grouping, which rows belong to which group. `of_group` is the easy way to use it.
        inputs: Small copies of some inputs, by dataset index. Empty without `Options(example_inputs=True)`.

    Example:
        >>> from lightning_neurogram import compute_profiles, demo
        >>> table = compute_profiles(*demo.trained()).examples
        >>> table
        ExampleTable of 718 examples: index, label, predicted, confidence, loss, error, doubt
        >>> eights = table.of_group("8")  # The highest loss comes first.
        >>> set(eights["label"].tolist()), bool(eights["loss"][0] == eights["loss"].max())
        ({8}, True)
        >>> table.select([5, 2])["index"].tolist()
        [5, 2]
    """

    def __init__(
        self,
        columns: Mapping[str, np.ndarray],
        class_names: Sequence[str] = (),
        members: Mapping[str, GroupMembers] | None = None,
        inputs: Mapping[int, Preview] | None = None,
    ) -> None:
        self._columns, self.class_names = dict(columns), list(class_names)
        self.members, self.inputs = dict(members or {}), dict(inputs or {})

    def select(self, indices: Sequence[int] | np.ndarray) -> "ExampleTable":
        """Returns a table of some examples only. It has no `members`, so `of_group` does not work on it.

        Args:
            indices: Dataset indices, such as a finding's `examples`. The rows come in this order.

        Raises:
            NeurogramError: If an index is not in the table.
        """
        rows = {index: row for row, index in enumerate(self["index"].tolist())}
        if missing := [index for index in indices if index not in rows]:
            raise UnknownName("example", missing[0], rows)
        return self._with_rows(np.array([rows[index] for index in indices], int))

    def of_group(self, group: str, grouping: str | None = None) -> "ExampleTable":
        """Returns a table of the examples behind one group's map, with the highest loss first.

        If pixels or tokens have the labels, an example can be in several groups. The table then has the 200 examples
        that contain most of this group.

        Args:
            group: The group's name, as in `Profiles.groups`.
            grouping: The grouping that it belongs to. By default the first, or the one chosen with `Profiles.by`.

        Raises:
            NeurogramError: If there is no such group or grouping.
        """
        if (members := self.members.get(grouping := grouping or next(iter(self.members), ""))) is None:
            raise UnknownName("grouping", grouping, self.members)
        if str(group) not in (names := product_names(members.axes)):
            raise UnknownName("group", group, names)
        rows = members.rows[members.groups == names.index(str(group))]
        return self._with_rows(rows[np.argsort(self.places_by_loss()[rows])] if members.is_whole else rows)

    def places_by_loss(self) -> np.ndarray:
        """Returns each row's rank by loss, where 0 is the highest. Without a loss, the rank is by doubt."""
        return np.argsort(np.lexsort((-self["doubt"], -self["loss"])))

    def with_inputs(self, inputs: Mapping[int, Preview]) -> "ExampleTable":
        """Returns the same table with `inputs` as its copies of the inputs."""
        return ExampleTable(self, self.class_names, self.members, inputs)

    def _with_rows(self, rows: np.ndarray) -> "ExampleTable":
        columns = {name: column[rows] for name, column in self.items()}
        return ExampleTable(columns, self.class_names, inputs=self.inputs)

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Writes the table to `path`, a file name or an fsspec URL.

        If the labels are classes, the file also has the columns "label_name" and "predicted_name".
        """
        with fsspec.open(str(path), "wb", expand=False) as file:
            file.write(self.as_csv())

    def as_csv(self) -> bytes:
        """Returns the bytes that `to_csv` writes."""
        columns = {name: _cells(column) for name, column in self.items()}
        for name in ("label", "predicted") if self.class_names else ():
            columns[f"{name}_name"] = np.array([*self.class_names, ""], object)[self[name]].tolist()
        return csv_bytes(list(columns), zip(*columns.values(), strict=True))

    def __getitem__(self, column: str) -> np.ndarray:
        if column not in self._columns:
            raise UnknownName("column", column, self._columns)
        return self._columns[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        return f"ExampleTable of {len(self['index'])} examples: {', '.join(self)}"


def _cells(column: np.ndarray) -> list:
    if column.dtype.kind != "f":
        return column.tolist()
    return ["" if math.isnan(value) else float(f"{value:.7g}") for value in column.tolist()]
