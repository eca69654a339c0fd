"""Prints the verdicts."""

from collections.abc import Callable, Iterator

from benchmarks.planted import datalab
from benchmarks.planted.faults import FAULTS
from benchmarks.planted.pairs import TUNING_PAIRS
from benchmarks.planted.scoring import Verdict
from recipes.command import print_table

Test = Callable[[Verdict], object]
Baselines = dict[str, datalab.Signals]


def print_faults(verdicts: list[Verdict], baselines: Baselines, healthy: list[Verdict]) -> None:
    tests: dict[str, Test] = {"named first": lambda each: each.named}
    if baselines:
        tests["named by Datalab"] = lambda each: datalab.names(each.case.fault, each.signals, baselines[each.case.pair])
    if baselines and healthy:
        tests["by Datalab, with no false alarm"] = lambda each: datalab.names_alone(
            each.case.fault, each.signals, [one.signals for one in healthy if one.case.pair == each.case.pair]
        )
    by_fault = [(fault, [each for each in verdicts if each.case.fault == fault]) for fault in FAULTS]
    for title, parts in (("pair", _by_pair(verdicts)), ("fault", by_fault)):
        print_table([title, *tests], [[name, *_counts(part, tests)] for name, part in parts])
    if misses := [each for each in verdicts if not each.named]:
        print_table(
            ["missed", "planted in", "accuracy", "first finding"],
            [[each.case, ", ".join(each.planted_groups), each.accuracy, each.first_finding] for each in misses],
        )


def print_healthy(verdicts: list[Verdict], baselines: Baselines) -> None:
    tests: dict[str, Test] = {
        "healthy, with a problem at any snapshot": lambda each: each.problems,
        "with clean labels accused": lambda each: each.accusations,
    }
    if baselines:
        tests["with a Datalab issue raised"] = lambda each: datalab.raised(each.signals, baselines[each.case.pair])
    print_table(["pair", *tests], [[name, *_counts(part, tests)] for name, part in _by_pair(verdicts)])
    alarms = [(each, "; ".join(dict.fromkeys(each.problems + each.accusations))) for each in verdicts]
    if rows := [[each.case, each.accuracy, findings] for each, findings in alarms if findings]:
        print_table(["false alarm", "accuracy", "findings"], rows)


def _by_pair(verdicts: list[Verdict]) -> Iterator[tuple[str, list[Verdict]]]:
    for title, tuned_on in (("tuning pairs", True), ("other pairs", False)):
        part = [each for each in verdicts if (each.case.pair in TUNING_PAIRS) == tuned_on]
        for pair in dict.fromkeys(each.case.pair for each in part):
            yield pair, [each for each in part if each.case.pair == pair]
        if part:
            yield f"**{title}**", part


def _counts(verdicts: list[Verdict], tests: dict[str, Test]) -> list[str]:
    return [f"{sum(bool(test(each)) for each in verdicts)} of {len(verdicts)}" for test in tests.values()]
