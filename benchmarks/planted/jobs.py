"""What the worker processes run. They cannot import it from a package's __main__."""

from threadpoolctl import threadpool_limits

from benchmarks.planted.catalogue import Case
from benchmarks.planted.corpora import Folders
from benchmarks.planted.datalab import label_doubt
from benchmarks.planted.fitting import default_callback, fit
from benchmarks.planted.scoring import Verdict, judge, ranking_error


def use_one_thread() -> None:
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
