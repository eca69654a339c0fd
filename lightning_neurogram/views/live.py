"""What is shown of each snapshot as it is taken."""

from collections.abc import Iterator, Sequence

from lightning_neurogram.drawing.limits import colour_limit
from lightning_neurogram.options import Views
from lightning_neurogram.results.groups import CONFIDENCE, CONFUSION, OUTCOMES, RANDOM
from lightning_neurogram.results.profiles import INPUT, LayerProfile
from lightning_neurogram.results.snapshot import Snapshot
from lightning_neurogram.views import maps
from lightning_neurogram.views.arrangement import MOST_PAGES, Arrangement
from lightning_neurogram.views.confidence import confidence_maps
from lightning_neurogram.views.confusion import confusion_maps
from lightning_neurogram.views.entropy import entropy_views
from lightning_neurogram.views.findings import findings_views
from lightning_neurogram.views.records import Record
from lightning_neurogram.views.reports import quality_scalars
from lightning_neurogram.views.side_by_side import all_layers
from lightning_neurogram.views.similarity import silhouette_scalars
from lightning_neurogram.views.training import training_views


class LiveView:
    """Remembers the order of each layer's groups, so that maps do not swap places without cause."""

    def __init__(self, views: Views, most_pages: int | None = MOST_PAGES) -> None:
        self.views, self.most_pages = views, most_pages
        self._arrangements: dict[tuple[str, str], Arrangement] = {}

    def pictures(self, snapshot: Snapshot, prefix: Sequence[str] = ()) -> Iterator[Record]:
        """`prefix` is that of their tags."""
        for grouping in snapshot.profiles.groupings:
            for layer in snapshot.profiles.by(grouping).values():
                if grouping == CONFIDENCE:
                    yield from self._confidence(snapshot, layer)
                elif grouping == CONFUSION:
                    yield from self._confusion(snapshot, layer)
                else:
                    yield from self._topomaps(snapshot, layer)
        yield from all_layers(snapshot, self.views)
        yield from entropy_views(snapshot)
        yield from silhouette_scalars(snapshot)
        yield from training_views(snapshot, self.views)
        yield from findings_views(snapshot, prefix)
        if self.views.quality:
            yield from quality_scalars(snapshot)

    def _topomaps(self, snapshot: Snapshot, layer: LayerProfile) -> Iterator[Record]:
        key, step = (layer.name, layer.table.grouping), snapshot.logged_step
        self._arrangements[key] = Arrangement.of(layer, self._arrangements.get(key), self.most_pages)
        # On a scale of their own, random groups would look as strong as any.
        least = colour_limit(snapshot.profiles[layer.name].values) if layer.table.grouping == RANDOM else 0
        scale = maps.Scale.of(layer, snapshot.layouts[layer.name], least)
        for suffix, page in self._arrangements[key].named_pages():
            if maps.is_picture(layer):
                picture = maps.input_profiles(layer, page, step)
            else:
                frame = maps.Frame.of(layer, page, step)
                picture = maps.topomaps(layer, page, frame, scale, self.views)
            yield Record(("topomaps", *key, *suffix), step, picture)

    def _confusion(self, snapshot: Snapshot, layer: LayerProfile) -> Iterator[Record]:
        if layer.name != INPUT:
            step, layout = snapshot.logged_step, snapshot.layouts[layer.name]
            yield Record(("topomaps", layer.name, CONFUSION), step, confusion_maps(layer, layout, step, self.views))

    def _confidence(self, snapshot: Snapshot, layer: LayerProfile) -> Iterator[Record]:
        if layer.name == INPUT:
            return
        step, layout = snapshot.logged_step, snapshot.layouts[layer.name]
        for outcome in range(1 + self.views.wrong_predictions):
            for number, sheet in enumerate(confidence_maps(layer, layout, step, self.views, outcome), 1):
                suffix = (f"page_{number}",) if number > 1 else ()
                yield Record(("confidence", layer.name, OUTCOMES[outcome], *suffix), step, sheet)
