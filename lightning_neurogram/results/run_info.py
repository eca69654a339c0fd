"""What a run says about itself, apart from its snapshots."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class RunInfo:
    """Attributes:
    reading: How the model and its data were read.
    remarks: What was left out, and the limits that were reached.
    meaning_of_scores: What has to be known in order to read its accuracy.
    task: The `task` that reads the model in the same way again, as Python; empty if none is needed.
    task_import: The statement that `task` needs first, if any.
    has_ended: The run came to its end, and was not interrupted.
    why_no_pruning: Why the cost of pruning was not measured then.
    """

    reading: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    meaning_of_scores: str = ""
    task: str = ""
    task_import: str = ""
    has_ended: bool = False
    why_no_pruning: str = ""
