"""Each recipe's own command, from start to exit, with its callback and without."""

import re
import tempfile
from collections.abc import Iterator

from benchmarks.figure import Figure
from benchmarks.settings import Settings
from benchmarks.slices import in_slices

TARGETS = {"mnist_cnn": 1.015}


def figures(settings: Settings) -> Iterator[Figure]:
    roots = {"mnist": settings.mnist, "fashion": settings.fashion}
    for name in settings.recipes:
        corpus = name.partition("_")[0]
        recipe = "recipes.w2l" if corpus not in roots else "recipes.mnist"
        command = [recipe, "fit", f"--config=configs/{name}.yaml", f"--data.root={roots.get(corpus, settings.arctic)}"]
        command += [f"--trainer.max_epochs={settings.epochs}"] if settings.epochs else []
        with tempfile.TemporaryDirectory() as folder:
            (bare, _), (watched, output) = in_slices(
                [*command, f"--trainer.default_root_dir={folder}/bare", "--trainer.callbacks=null"],
                [*command, f"--trainer.default_root_dir={folder}/watched"],
            )
        snapshots = " + ".join(re.findall(r"stored (\d+) snapshot", output))
        saving = ", some skipped or smaller" * ("skipping snapshots" in output)
        yield Figure(
            f"`{name}`: {snapshots} snapshots{saving}",
            watched,
            "no callback",
            watched / bare,
            most=TARGETS.get(name, 1.04),
        )
        yield by_its_own_clock(f"`{name}`", output, watched)


def by_its_own_clock(what: str, output: str, whole: float) -> Figure:
    """Free of the luck of two processes, but without the import and the hooks inside the validation step."""
    own = sum(map(float, re.findall(r"took ([\d.]+) s", output)))
    return Figure(f"{what}, by the callback's own clock", own, "the rest of that fit", whole / (whole - own))
