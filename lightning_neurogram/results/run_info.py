"""What is stored about a run as a whole, apart from its snapshots."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class RunInfo:
    """How Neurogram interpreted a run's model and data, and what it left out. `Run.info` gives it.

    Attributes:
        reading: Sentences that say which task was recognised, and where the predictions and labels came from.
        remarks: Sentences that say what was left out, and which limits were reached.
        meaning_of_scores: How to interpret the accuracy, if it is not simply the share of examples predicted right.
        task: Python source for the `task` argument that interprets the model in the same way. Empty if none is needed.
        task_import: The import statement that `task` needs, if any.
        has_ended: False while the run is going on, and if it was interrupted.
        why_no_pruning: Why the cost of pruning was not measured at the end of the run, if it was not.

    Example:
        >>> from lightning_neurogram import demo
        >>> info = demo.stored_run().info
        >>> info.has_ended, "validation_step" in " ".join(info.reading)
        (True, True)
    """

    reading: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    meaning_of_scores: str = ""
    task: str = ""
    task_import: str = ""
    has_ended: bool = False
    why_no_pruning: str = ""
