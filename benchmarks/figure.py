"""One line of a benchmark's table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """`ratio` is ours over the baseline's; for a target of `least`, it is the other way round if they are times."""

    what: str
    takes: float | str  # Seconds, or any text.
    against: str
    ratio: float
    most: float | None = None
    least: float | None = None

    def row(self) -> list[str]:
        takes = self.takes if isinstance(self.takes, str) else _duration(self.takes)
        target, met = "", ""
        if self.most is not None:
            target, met = f"\u2264 {self.most:g}", "yes" if self.ratio <= self.most else "no"
        if self.least is not None:
            target, met = f"\u2265 {self.least:g}", "yes" if self.ratio >= self.least else "no"
        return [self.what, takes, self.against, f"{self.ratio:.{0 if self.ratio >= 20 else 3}f}", target, met]


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
