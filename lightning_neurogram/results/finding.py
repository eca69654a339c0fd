"""Something that a snapshot says about a model or its data."""

from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["problem", "note"]
View = Literal["maps", "training", "layers", "confidence", "entropy"]


@dataclass(frozen=True)
class Place:
    """A part of an input of `shape`: along each axis, from `start` up to but not including `stop`."""

    shape: list[int]
    start: list[int]
    stop: list[int]

    def __str__(self) -> str:
        """As an index into one input, such as `[:, 0:4, 0:4]`."""
        parts = (
            ":" if stop - start == size else str(start) if stop - start == 1 else f"{start}:{stop}"
            for size, start, stop in zip(self.shape, self.start, self.stop, strict=True)
        )
        return f"[{', '.join(parts)}]"


@dataclass(frozen=True)
class Finding:
    """One cause, with the evidence for it.

    Attributes:
        kind: A fixed name, such as "shortcut".
        layer: The one whose maps show it.
        groups: Those that it is about. For label errors: the true class, then the one given in its place. For a
            metadata group: the field, then the value.
        figures: The numbers of the evidence, by name.
        severity: A "problem" is something to act on before trusting the run. A "note" is context.
        examples: Indices in the held-out dataset, most telling first; at most 1,000.
        symptoms: The messages of other findings that this one explains.
        view: The pictures that show it: the "maps" of `grouping`, the "training" maps beside those, the picture of
            "layers" by steps, the "confidence" maps or the "entropy" map.
        units: Those of `layer` that show it most.
        place: For a shortcut, where it is in the input.
    """

    kind: str
    message: str
    evidence: str
    advice: str
    layer: str | None = None
    groups: list[str] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)
    severity: Severity = "note"
    examples: list[int] = field(default_factory=list, repr=False)
    symptoms: list[str] = field(default_factory=list)
    view: View = "maps"
    grouping: str | None = None
    units: list[int] = field(default_factory=list)
    place: Place | None = None

    def __post_init__(self) -> None:
        plain = {name: value.item() if hasattr(value, "item") else value for name, value in self.figures.items()}
        object.__setattr__(self, "figures", plain)  # NumPy's numbers cannot be stored as JSON.

    @property
    def is_problem(self) -> bool:
        return self.severity == "problem"

    def __str__(self) -> str:
        return " ".join([self.message, self.evidence, self.advice]) + "".join(f"\n  - {one}" for one in self.symptoms)
