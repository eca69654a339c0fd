"""The TensorBoard plugin. TensorBoard imports it at start-up, so slow imports are put off until a request."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tensorboard.backend import http_util
from tensorboard.plugins import base_plugin
from werkzeug import Request

from lightning_neurogram.dashboard.catalogue import Catalogue
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.storage.run import Run

STATIC = Path(__file__).with_name("static")
_ROUTES = (
    "runs", "revision", "outline", "health", "trend", "pruning", "geometry", "frame", "training", "inputs", "examples",
    "comparable",
)  # fmt: skip
_TYPES = {".js": "text/javascript", ".css": "text/css"}


class NeurogramPlugin(base_plugin.TBPlugin):
    plugin_name = "neurogram"

    def __init__(self, context: base_plugin.TBContext) -> None:
        self._catalogue = Catalogue(context.logdir, getattr(context.flags, "logdir_spec", None))

    def is_active(self) -> bool:
        return bool(self._catalogue.runs() or self._catalogue.problems)

    def frontend_metadata(self) -> base_plugin.FrontendMetadata:
        return base_plugin.FrontendMetadata(
            es_module_path="/static/index.js", tab_name="Neurogram", disable_reload=True
        )

    def get_plugin_apps(self) -> dict[str, Callable]:
        files = (path for path in STATIC.rglob("*") if path.suffix in _TYPES)
        apps = {f"/static/{path.relative_to(STATIC).as_posix()}": partial(_file, path) for path in files}
        apps |= {f"/{route}": partial(self._answer, route) for route in _ROUTES}
        return {route: Request.application(app) for route, app in apps.items()}

    def _answer(self, route: str, request: Request) -> Any:
        try:
            answer, code = self._payload(route, request.args), 200
        except (NeurogramError, LookupError, ValueError, OSError) as error:
            answer, code = {"error": str(error)}, 404
        # Compressing packed numbers would take longer than sending them.
        request.environ.pop("HTTP_ACCEPT_ENCODING", None)
        return http_util.Respond(request, json.dumps(answer), "application/json", code)

    def _payload(self, route: str, query: Any) -> Any:
        catalogue = self._catalogue
        if route == "runs":
            return {"runs": list(catalogue.runs()), "newest": catalogue.newest, "problems": catalogue.problems}
        from lightning_neurogram.dashboard.routes import answer

        return answer(route, query, self._run, list(catalogue.runs()))

    def _run(self, name: str) -> Run:
        if (folder := self._catalogue.runs().get(name)) is None or not folder.is_run():
            raise NeurogramError(f"Run not found: there is no run {name!r} under the log folder.")
        return Run(folder)


def _file(path: Path, request: Request) -> Any:
    return http_util.Respond(request, path.read_bytes(), _TYPES[path.suffix])
