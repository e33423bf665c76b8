"""What HTTP offers, and to whom: classifying a packet, the profiles, health, metrics, the page."""

import asyncio
import json
import re
from base64 import b64decode
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from fewbytes.packet import MAX_AGE_S, Status, is_device_name, parse_count
from server_runtime.access import Access, names_loopback
from server_runtime.batcher import Batcher
from server_runtime.catalog import Route
from server_runtime.page.site import PATHS, Response
from server_runtime.results import findings
from server_runtime.tokens import digest

JSON = "application/json; charset=utf-8"
_CODES = {
    Status.UNKNOWN_TAG: 404,
    Status.MALFORMED: 400,
    Status.TOO_LARGE: 413,
    Status.UNAUTHORISED: 401,
    Status.OVERLOADED: 503,
}
_DECODERS: dict[str, Callable[[bytes], bytes]] = {
    "raw": bytes,
    "hex": lambda body: bytes.fromhex(body.decode()),
    "base64": lambda body: b64decode(b"".join(body.split()), validate=True),
}
_OVERVIEW_S = 5
_GET = ("GET", "HEAD")
_METHODS = {"/classify": ("POST",), "/profiles": _GET, "/health": _GET, "/metrics": _GET}


class Head(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]  # by names in lower case

    def path_and_query(self) -> tuple[str, str]:
        path, _, query = re.sub(r"^https?://[^/]*", "", self.url).partition("?")
        return unquote(path), query


@dataclass(frozen=True, slots=True)
class Upload:
    """How to take the packet of any request with this head, while these tokens are in force."""

    head: Head
    tokens: dict[str, str] | None
    device: str
    decode: Callable[[bytes], bytes]
    age_s: int


def json_response(body: object, status: int = 200, **headers: str) -> Response:
    return Response(status, {"Content-Type": JSON, **headers}, json.dumps(body).encode())


def refusal(status: Status, explanation: str | None = None) -> Response:
    body = {"status": status.name.lower(), "error": explanation or status.explanation}
    headers = {"WWW-Authenticate": "Bearer"} if status is Status.UNAUTHORISED else {}
    return json_response(body, _CODES[status], **headers)


def answer_text(route: Route, packet: bytes, reply: bytes) -> str:
    results = "},{".join(findings(route, packet, reply))
    return f'{{"status":"ok"{route.members},"sequence":{reply[1]},"results":[{{{results}}}]}}'


@dataclass(frozen=True)
class Api:
    access: Access
    batcher: Batcher
    overview: Callable[[Head], Awaitable[Response]]  # answers what spans all workers

    def refuse(self, status: Status, explanation: str | None = None) -> Response:
        self.batcher.stats.add_refused(status)
        return refusal(status, explanation)

    def _identify(self, headers: dict[str, str], certified: str | None, own: str) -> str | None:
        """The sender's name, or None if it may not use the server."""
        if (tokens := self.access.tokens) is not None:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            owner = tokens.get(digest(token.strip())) if scheme.lower() == "bearer" else None
            return owner and (certified or owner)
        # A page in a browser can reach loopback too, but not without showing where it came from.
        is_local = names_loopback(headers.get("host", "localhost")) and "origin" not in headers
        return certified or (own if is_local else None)

    def admit(self, head: Head, certified: str | None, host: str) -> Upload | Response | None:
        """How to take a packet, or a refusal, or None for a request that get() answers."""
        path, query = head.path_and_query()
        if head.method in _GET and (path == "/health" or path in PATHS):  # the page has its guard
            return None
        given = dict(reversed(parse_qsl(query, keep_blank_values=True)))
        device = self._identify(head.headers, certified, given.get("device") or host)
        if device is None:
            cure = "Send Authorization: Bearer TOKEN, with a token issued for this server."
            if self.access.tokens is None:
                cure = "With no --tokens, only requests to localhost and not from a page are taken."
            return self.refuse(Status.UNAUTHORISED, cure)
        if head.method not in (allowed := _METHODS.get(path, _GET * (path in PATHS))):
            error = {"error": "Send POST /classify, or GET /, /profiles, /health or /metrics."}
            return json_response(error, 405 if allowed else 404, Allow=", ".join(allowed))
        if head.method in _GET:
            return None
        if not is_device_name(device):
            return self.refuse(Status.MALFORMED, "The device's name is too long or not printable.")
        if not (decode := _DECODERS.get(given.get("encoding", "raw"))):
            cure = f"The encoding is unknown; give one of {', '.join(_DECODERS)}."
            return self.refuse(Status.MALFORMED, cure)
        if (age_s := parse_count(given.get("age", "0"), MAX_AGE_S)) is None:
            return self.refuse(Status.MALFORMED, "The age is not a whole number of seconds.")
        return Upload(head, self.access.tokens, device, decode, age_s)

    async def get(self, head: Head) -> Response:
        if head.path_and_query()[0] != "/profiles":
            try:
                return await asyncio.wait_for(self.overview(head), _OVERVIEW_S)
            except OSError:  # the first process is stuck or gone
                return json_response({"status": "failing", "faults": ["workers"]}, 503)
        profiles = [
            {
                "name": route.profile.name,
                "tag": tag.hex(),
                "d": route.profile.d,
                "bits": route.profile.bits,
                "payload_bytes": route.payload_bytes,
                "model": str(route.folder),
                "backend": route.model.backend.name,
                "classifier": route.model.classifier_id,
                "classes": route.model.classes,
            }
            for tag, route in self.batcher.catalog.routes.items()
        ]
        return json_response({"profiles": profiles})
