"""The views that are logged for each snapshot while a run goes on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lightning_neurogram.options import Views
from lightning_neurogram.results.groups import CONFIDENCE, CONFUSION, OUTCOMES
from lightning_neurogram.results.profiles import INPUT, LayerProfile, Profiles
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views import maps
from lightning_neurogram.views.arrangement import MOST_PAGES, Arrangement
from lightning_neurogram.views.confidence import confidence_maps
from lightning_neurogram.views.confusion import confusion_maps
from lightning_neurogram.views.entropy import entropy_histograms, entropy_pictures
from lightning_neurogram.views.findings import findings_views
from lightning_neurogram.views.pointers import marked_by_problems, pointer_for
from lightning_neurogram.views.quality import quality_scalars
from lightning_neurogram.views.records import Record
from lightning_neurogram.views.side_by_side import all_layers
from lightning_neurogram.views.similarity import silhouette_scalars
from lightning_neurogram.views.training import training_maps


@dataclass(frozen=True)
class LiveView:
    """Chooses a snapshot's pictures according to the user's `views`. `most_pages` is as in `Arrangement.of`."""

    views: Views
    most_pages: int | None = MOST_PAGES

    def pictures(self, snapshot: Snapshot, prefix: Sequence[str] = ()) -> Iterator[Record]:
        """Yields the snapshot's records. The table of findings names other tags, so it needs their `prefix`."""
        profiles, has_all = snapshot.profiles, self.views.pictures == "all"
        for grouping in profiles.groupings:
            if grouping == CONFIDENCE:
                yield from self._confidence(snapshot)
                continue
            marked = marked_by_problems(profiles, "confusion" if grouping == CONFUSION else "maps", grouping)
            for layer in profiles.by(grouping).values():
                yield from (self._confusion if grouping == CONFUSION else self._topomaps)(snapshot, layer, marked)
        yield from all_layers(snapshot, self.views) if has_all else ()
        yield from entropy_histograms(snapshot)
        yield from entropy_pictures(snapshot, self._layers_for("entropy", profiles, has_last=False), has_all)
        yield from silhouette_scalars(snapshot)
        yield from self.training(snapshot)
        yield from findings_views(snapshot, prefix)
        if self.views.quality:
            yield from quality_scalars(snapshot)

    def training(self, snapshot: Snapshot) -> Iterator[Record]:
        profiles, step = snapshot.profiles, snapshot.logged_step
        for name in self._layers_for("training", profiles):
            if profiles.training is not None and name in profiles.training and profiles.table.filled.any():
                yield Record(
                    ("training", name), step, training_maps(profiles, name, snapshot.layouts[name], step, self.views)
                )

    def _layers_for(self, view: str, profiles: Profiles, has_last: bool = True) -> list[str]:
        """The layers that get this view: the last and those that a finding points at, or all if that is asked for."""
        names = list(profiles.hidden)
        pointers = (pointer_for(one, profiles, profiles.training is not None) for one in profiles.findings or ())
        wanted = {*names[-1:] * has_last, *(one.layer for one in pointers if one.view == view)}
        return [name for name in names if name in wanted or self.views.pictures == "all"]

    def _topomaps(self, snapshot: Snapshot, layer: LayerProfile, marked: set[int]) -> Iterator[Record]:
        step, scale = snapshot.logged_step, maps.Scale.of(layer, snapshot.layouts[layer.name])
        for suffix, page in Arrangement.of(layer, self.most_pages).named_pages():
            if maps.is_picture(layer):
                picture = maps.input_profiles(layer, page, step)
            else:
                picture = maps.topomaps(layer, page, maps.Frame.of(layer, page, step), scale, self.views, marked)
            yield Record(("topomaps", layer.name, layer.table.grouping, *suffix), step, picture)

    def _confusion(self, snapshot: Snapshot, layer: LayerProfile, marked: set[int]) -> Iterator[Record]:
        if layer.name != INPUT:
            step, layout = snapshot.logged_step, snapshot.layouts[layer.name]
            sheet = confusion_maps(layer, layout, step, self.views, marked)
            yield Record(("topomaps", layer.name, CONFUSION), step, sheet)

    def _confidence(self, snapshot: Snapshot) -> Iterator[Record]:
        profiles, step = snapshot.profiles.by(CONFIDENCE), snapshot.logged_step
        is_asked_for = self.views.wrong_predictions or profiles.groupings[0] == CONFIDENCE
        pointers = [pointer_for(one, profiles, False) for one in profiles.findings or ()]
        has_wrong = self.views.wrong_predictions or any(one.outcome == OUTCOMES[1] for one in pointers)
        for name in profiles.hidden if is_asked_for else self._layers_for("confidence", profiles):
            for outcome in range(1 + has_wrong):
                sheets = confidence_maps(profiles[name], snapshot.layouts[name], step, self.views, outcome)
                for number, sheet in enumerate(sheets, 1):
                    suffix = (f"page_{number}",) if number > 1 else ()
                    yield Record(("confidence", name, OUTCOMES[outcome], *suffix), step, sheet)
