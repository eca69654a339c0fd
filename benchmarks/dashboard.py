"""python -m benchmarks.dashboard: the tab's first picture and slider steps on a large run, in Chromium."""

import tempfile
import time

import numpy as np

from lightning_neurogram import LayerProfile, Profiles, compute_layout
from lightning_neurogram.profiles.folder import Folder, Manifest
from lightning_neurogram.profiles.groups import GroupTable
from lightning_neurogram.profiles.snapshot import Snapshot
from lightning_neurogram.profiles.store import Store
from recipes.command import print_table, run
from tests.dashboard.browsing import chromium, tensorboard

# From moving the slider until the frame after the one that shows that step.
ONE_STEP = """async place => {
  const [slider, start] = [document.querySelector("input[type=range]"), performance.now()];
  const view = document.querySelector("#view");
  const drawn = new Promise(done => new MutationObserver(done).observe(view, {childList: true}));
  slider.value = place;
  slider.dispatchEvent(new Event("input"));
  await drawn;
  await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""


def write_run(folder: str, snapshots: int, layers: int, groups: int, units: int) -> None:
    rng, ones = np.random.default_rng(0), np.ones(groups, np.float32)
    table = GroupTable("label", (tuple(map(str, range(groups))),), 50 * ones.astype(int), ones, ones, ones, ones)
    final = rng.exponential(size=(groups, 6)).astype(np.float32) @ rng.random((6, units), np.float32) ** 4
    layouts, flags = (
        dict.fromkeys(map(str, range(layers)), compute_layout(final - final.mean(0))),
        np.zeros(units, bool),
    )
    store = Store.start(Folder(folder), "fit", Manifest(), np.inf)
    for step in range(snapshots):
        activity = final * np.float32((step + 1) / snapshots)
        mean = activity.mean(0)
        profiles = {
            name: LayerProfile(name, table, activity - mean, activity, mean, flags, flags, ones) for name in layouts
        }
        store.add(Snapshot(step, step, 0, Profiles([profiles], []), layouts))


def measure(snapshots: int = 200, layers: int = 8, groups: int = 60, units: int = 2048) -> None:
    """The first picture counts from the click on the tab, on a server that has not been asked for one before."""
    with tempfile.TemporaryDirectory() as folder:
        write_run(folder, snapshots, layers, groups, units)
        with tensorboard("--logdir", folder) as url, chromium() as browser:
            page = browser.new_page(viewport={"width": 1500, "height": 1000})
            page.goto(f"{url}#text")
            page.get_by_role("tab", name="Neurogram").wait_for()
            start = time.perf_counter()
            page.get_by_role("tab", name="Neurogram").click()
            tab = page.locator("iframe[src*=neurogram]").element_handle().content_frame()
            tab.wait_for_function(f"document.querySelectorAll('figure canvas').length == {min(groups, 64)}")
            rows = [["first picture", f"{time.perf_counter() - start:.2f} s", ""]]
            for name, wait in (("slider step, at once", 0), ("slider step, with the history loaded", 20)):
                time.sleep(wait)
                times = [tab.evaluate(ONE_STEP, place) for place in range(wait + 1, snapshots - 1, 5)]
                rows.append([name, f"{np.median(times):.0f} ms", f"{np.quantile(times, 0.9):.0f} ms"])
    print_table(["what", "median", "90th percentile"], rows)


if __name__ == "__main__":
    run(measure)
