"""python -m benchmarks.planted --help: does the first finding name a planted fault, and is a healthy fit left alone?"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Literal, get_args

from benchmarks.planted import Case, Folders, cases, doubt_cases, tables
from benchmarks.planted.jobs import doubt_row, start_worker, verdict
from lightning_neurogram.errors import check_count
from recipes.command import print_table, run

PairName = Literal["mlp", "cnn", "text", "resnet", "audio", "table"]
Section = Literal["faults", "healthy", "doubt"]


def main(
    folders: Folders,
    pairs: tuple[PairName, ...] = get_args(PairName),
    seed: int = 0,
    sections: tuple[Section, ...] = get_args(Section),
    datalab: bool = False,
    processes: int = 2,
) -> None:
    """Prints tables for each section.

    Args:
        folders: Where the data lies.
        pairs: Of model and data. The findings were tuned on mlp, cnn and text.
        seed: Picks the examples, the first weights, and the classes and places of the faults.
        sections: "faults" plants each fault at two strengths, "healthy" runs as many fits without one, and "doubt"
            ranks wrong labels beside cleanlab's score.
        datalab: Also run cleanlab's Datalab on every faulty and healthy fit.
        processes: How many fits run at once, each on one thread.
    """
    check_count("processes", processes)
    with ProcessPoolExecutor(processes, get_context("spawn"), start_worker) as pool:
        judged, baselines = partial(verdict, folders=folders, with_datalab=datalab), {}
        healthy = []
        if datalab and {"faults", "healthy"} & set(sections):
            # On a seed of their own, so that no healthy fit is compared with itself.
            plain = [Case(pair, None, "plain", -1 - seed) for pair in pairs]
            baselines = {each.case.pair: each.signals for each in pool.map(judged, plain)}
        if "healthy" in sections:
            healthy = list(pool.map(judged, [case for case in cases(pairs, seed) if not case.fault]))
            tables.print_healthy(healthy, baselines)
        if "faults" in sections:
            faulty = [case for case in cases(pairs, seed) if case.fault]
            tables.print_faults(list(pool.map(judged, faulty)), baselines, healthy)
        if "doubt" in sections:
            rows = pool.map(partial(doubt_row, folders=folders), doubt_cases(pairs, seed))
            print_table(
                ["pair", "epochs", "wrong labels in", "1 - AP of doubt", "1 - AP of cleanlab", "ratio"], list(rows)
            )


if __name__ == "__main__":
    run(main)
