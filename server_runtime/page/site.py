"""Requests in, responses out. Nothing that a browser sends changes anything."""

from collections.abc import Mapping
from importlib.resources import files
from time import time
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from jinja2 import Environment, PackageLoader, StrictUndefined

from server_runtime.access import Access
from server_runtime.page import views, wording
from server_runtime.page.guard import Guard
from server_runtime.page.record import Record
from server_runtime.settings import Settings

_FILES = {"/page.css": "text/css", "/page.js": "text/javascript", "/icon.svg": "image/svg+xml"}
PATHS = frozenset({"/", "/device", *_FILES})
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="fewbytes operators", charset="UTF-8"'}


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


def _response(status: int, kind: str, body: bytes) -> Response:
    return Response(status, {"Content-Type": f"{kind}; charset=utf-8", **_HEADERS}, body)


class Page:
    def __init__(self, settings: Settings, access: Access) -> None:
        self.record = Record()
        self._guard = Guard(settings, access)
        self.watches = self._guard.watches
        self._files = {
            path: files(__package__).joinpath(f"static{path}").read_bytes() for path in _FILES
        }
        templates = Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        templates.filters |= wording.FILTERS
        has_results = settings.results or (settings.broker and settings.broker.results_topic)
        templates.globals |= {"keeps_results": bool(has_results), "titles": wording.TITLES}
        # All are compiled now, so that no request holds up packets for it.
        self._templates = {n: templates.get_template(n) for n in templates.list_templates()}

    def respond(self, path: str, query: str, headers: Mapping[str, str]) -> Response:
        """The answer to a GET of one of PATHS. Headers are looked up by names in lower case."""
        if path in _FILES:  # the same on every server, and the refusal needs its style
            return _response(200, _FILES[path], self._files[path])
        if not self._guard.admits(headers):
            takes_tokens = self._guard.takes_tokens
            refusal = self._html(401 if takes_tokens else 403, "closed", takes_tokens=takes_tokens)
            refusal.headers.update(_CHALLENGE if takes_tokens else {})
            return refusal
        given, now = dict(parse_qsl(query)), time()
        self.record.timeline.advance(now, len(self.record.names))
        if path == "/":
            return self._html(200, "fleet", **views.fleet(self.record, given, now))
        if (name := given.get("name", "")) not in self.record.slots:
            return self._html(404, "unheard", name=name)
        return self._html(200, "device", **views.device(self.record, name, now))

    def _html(self, status: int, template: str, /, **values: Any) -> Response:
        text = self._templates[f"{template}.html.jinja"].render(values)
        return _response(status, "text/html", text.encode(errors="replace"))
