"""Answers the page's requests about one run. The plugin calls this for each request, and a report in advance."""

from collections.abc import Callable, Mapping
from typing import Any

from lightning_neurogram.dashboard.payloads import examples, maps, overview, pruning
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.storage.run import Run, read_outlines

_MOST_TO_COMPARE = 50


def answer(
    route: str, query: Mapping[str, str], open_run: Callable[[str], Run], names: list[str], shows_folder: bool = True
) -> Any:
    """Returns the payload of one route.

    Args:
        route: One of the cases below. The plugin lists them in `_ROUTES`.
        query: The request's parameters. "run" is the name of the run.
        open_run: Opens a run by its name.
        names: The names of all runs, in order.
        shows_folder: Whether the run's path may be in the answer. A report leaves it out, since it is passed on to
            others.
    """
    run = open_run(query["run"])
    match route:
        case "revision":
            return overview.revision(run)
        case "outline":
            return overview.outline(run)
        case "health":
            return overview.health(run, int(query["step"]), [int(one) for one in query["groups"].split()])
        case "trend":
            return overview.trend(run)
        case "pruning":
            return pruning.pruning(run, run.folder.url if shows_folder else None)
        case "geometry":
            like = open_run(query["like"]) if "like" in query else None
            return maps.geometry(run, query["layer"], query["grouping"], like)
        case "frame":
            return maps.frame(run, query["layer"], query["grouping"], int(query["step"]))
        case "training":
            return maps.training(run, query["layer"], int(query["step"]))
        case "inputs":
            return maps.input_profiles(run, query["grouping"])
        case "examples":
            return examples.examples(run)
        case "comparable":
            return _comparable(query["run"], query["layer"], open_run, names)
    raise LookupError(f"There is no route {route!r}.")


def _comparable(name: str, layer: str, open_run: Callable[[str], Run], names: list[str]) -> list[str]:
    """The other runs that have this layer and the same groups.

    Runs of the same stage, such as "fit", come first, and among those the ones nearest in `names`.
    """

    def groups_of(other: str) -> Any:
        try:
            run = open_run(other)
            last = next(read_outlines(run, reversed(run.steps)), None)
        except NeurogramError:
            return None
        return last and layer in last.layers and next(iter(last.groupings.items()))

    here, own = names.index(name), groups_of(name)
    places = sorted(range(len(names)), key=lambda place: (abs(place - here), place))[1 : _MOST_TO_COMPARE + 1]
    alike = [names[place] for place in places if own and groups_of(names[place]) == own]
    stage = name.rpartition("/")[2].partition(".")[0]
    return sorted(alike, key=lambda other: other.rpartition("/")[2].partition(".")[0] != stage)
