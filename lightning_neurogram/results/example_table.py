"""How the model fared on each held-out example."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike

import fsspec
import numpy as np

from lightning_neurogram.errors import UnknownName
from lightning_neurogram.results.groups import product_names
from lightning_neurogram.results.members import GroupMembers
from lightning_neurogram.results.spreadsheet import csv_bytes

COLUMNS = ("index", "label", "predicted", "confidence", "loss", "error", "doubt")

Preview = np.ndarray | str  # An input as bytes, [height, width] or [height, width, 3], or as text.


class ExampleTable(Mapping[str, np.ndarray]):
    """Columns by name, each with a row for every held-out example, by rising index.

    `pandas.DataFrame(dict(table))` makes a data frame of it. What is not known is -1, NaN or "".

    - "index": in the dataset.
    - "label", "predicted": class numbers; for a regression, the first target and its prediction.
    - "confidence": the probability of the prediction.
    - "loss": the cross-entropy; for a regression, the squared error. Of frames, pixels or tokens, their mean.
    - "error": 0 if the prediction is right, and else 1; the share of wrong positions; or the absolute error.
    - "doubt": the higher, the likelier it is that the label is wrong. It is like the loss, but of all snapshots.
    - One column of text for each metadata field that was grouped by.

    Attributes:
        class_names: By class number; empty if the labels are not classes.
        members: By grouping, which rows each group has.
        inputs: With `Options(example_inputs=True)`, small copies of some of the inputs, by index.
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
        """The rows of these dataset indices, such as a finding's `examples`, in their order."""
        rows = {index: row for row, index in enumerate(self["index"].tolist())}
        if missing := [index for index in indices if index not in rows]:
            raise UnknownName("example", missing[0], rows)
        return self._with_rows(np.array([rows[index] for index in indices], int))

    def of_group(self, group: str, grouping: str | None = None) -> "ExampleTable":
        """The examples behind one map, the worst first; by default of the first grouping.

        Where an example is in several groups, as with pixels and tokens: the 200 that have most of this one.
        """
        if (members := self.members.get(grouping := grouping or next(iter(self.members), ""))) is None:
            raise UnknownName("grouping", grouping, self.members)
        if str(group) not in (names := product_names(members.axes)):
            raise UnknownName("group", group, names)
        rows = members.rows[members.groups == names.index(str(group))]
        return self._with_rows(rows[np.argsort(self.places_by_loss()[rows])] if members.is_whole else rows)

    def places_by_loss(self) -> np.ndarray:
        """For each row, its place if the worst come first. Without predictions, those are the most doubtful."""
        return np.argsort(np.lexsort((-self["doubt"], -self["loss"])))

    def with_inputs(self, inputs: Mapping[int, Preview]) -> "ExampleTable":
        return ExampleTable(self, self.class_names, self.members, inputs)

    def _with_rows(self, rows: np.ndarray) -> "ExampleTable":
        columns = {name: column[rows] for name, column in self.items()}
        return ExampleTable(columns, self.class_names, inputs=self.inputs)

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Write it for a spreadsheet, with the classes' names beside their numbers. `path` may be an fsspec URL."""
        with fsspec.open(str(path), "wb", expand=False) as file:
            file.write(self.as_csv())

    def as_csv(self) -> bytes:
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
    return ["" if value != value else float(f"{value:.7g}") for value in column.tolist()]
