"""What the worker processes run. They cannot import it from a package's __main__."""

import logging
import warnings

from threadpoolctl import threadpool_limits

from benchmarks.planted.catalogue import Case
from benchmarks.planted.corpora import Folders
from benchmarks.planted.datalab import label_doubt
from benchmarks.planted.fitting import default_callback, fit
from benchmarks.planted.scoring import Verdict, judge, ranking_error
from lightning_neurogram import NeurogramWarning


def start_worker() -> None:
    logging.getLogger("lightning_neurogram").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", NeurogramWarning)  # A detached layer cannot be aligned, and says so.
    threadpool_limits(1)


def verdict(case: Case, folders: Folders, with_datalab: bool) -> Verdict:
    return judge(fit(case, folders, default_callback()), with_datalab)


def doubt_row(case: Case, folders: Folders) -> list[object]:
    result = fit(case, folders, default_callback())
    ours, cleanlabs = (ranking_error(result, doubt) for doubt in (result.doubt, label_doubt(result.held_out)))
    return [
        case.pair,
        result.epochs,
        "held out" if "held out" in case.variant else "all",
        ours,
        cleanlabs,
        ours / cleanlabs if cleanlabs else "-",
    ]
