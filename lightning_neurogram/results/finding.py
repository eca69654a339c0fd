"""Something that the maps say about a model or its data."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    """`groups` are those that it is about. For label errors: the true class, then the one given in its place."""

    kind: str
    message: str
    evidence: str
    advice: str
    layer: str | None = None
    groups: list[str] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.message} {self.evidence} {self.advice}"
