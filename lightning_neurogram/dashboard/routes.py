"""What the page can ask about one run. The plugin answers as it is asked, and a report answers in advance."""

from collections.abc import Callable, Mapping
from typing import Any

from lightning_neurogram.dashboard.payloads import examples, maps, overview, pruning
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.storage.run import Run

_MOST_TO_COMPARE = 50


def answer(
    route: str, query: Mapping[str, str], open_run: Callable[[str], Run], names: list[str], names_folder: bool = True
) -> Any:
    """`names` are those of all runs, in their order. A report goes to others, so it never `names_folder`."""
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
            return pruning.pruning(run, run.folder.url if names_folder else None)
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
        case _:
            return _comparable(query["run"], query["layer"], open_run, names)


def _comparable(name: str, layer: str, open_run: Callable[[str], Run], names: list[str]) -> list[str]:
    """The runs with that layer and the same groups, the nearest first, and of two the earlier."""

    def groups_of(other: str) -> Any:
        try:
            run = open_run(other)
            last = next(run.outlines(reversed(run.steps)), None)
        except NeurogramError:
            return None
        return last and layer in last.layers and next(iter(last.groupings.items()))

    here, own = names.index(name), groups_of(name)
    places = sorted(range(len(names)), key=lambda place: (abs(place - here), place))[1 : _MOST_TO_COMPARE + 1]
    alike = [names[place] for place in places if own and groups_of(names[place]) == own]
    stage = name.rpartition("/")[2].partition(".")[0]
    return sorted(alike, key=lambda other: other.rpartition("/")[2].partition(".")[0] != stage)
