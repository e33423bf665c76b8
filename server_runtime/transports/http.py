"""HTTP, for curl and for operators: classify a packet, list the profiles, health and metrics."""

import asyncio
import logging
import re
from base64 import b64decode
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from time import monotonic, time

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from fewbytes.address import is_loopback
from fewbytes.packet import MAX_AGE_S, MAX_PACKET_BYTES, Status, is_device_name, parse_count
from server_runtime.access import certified_name
from server_runtime.batch import Batch, Labels
from server_runtime.metrics import metrics_registry
from server_runtime.page.site import PATHS, Page
from server_runtime.results import findings
from server_runtime.tokens import digest
from server_runtime.transports.tcp import GREETING_TIMEOUT_S, Connections

MAX_CONNECTIONS = 256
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
_IDLE_S = 75
_DRAIN_S = 2


def _refusal(status: Status, explanation: str | None = None) -> web.Response:
    body = {"status": status.name.lower(), "error": explanation or status.explanation}
    headers = {"WWW-Authenticate": "Bearer"} if status is Status.UNAUTHORISED else {}
    return web.json_response(body, status=_CODES[status], headers=headers)


@dataclass
class _HttpSender:
    device: str
    sequence: int
    reply: asyncio.Future[tuple[bytes, Batch]]
    stamp, labels = None, Labels.ANY

    def answer(self, reply: bytes, batch: Batch) -> None:
        if not self.reply.cancelled():
            self.reply.set_result((reply, batch))


class _Api:
    def __init__(
        self, connections: Connections, faults: Callable[[], list[str]], page: Page
    ) -> None:
        self._page = page
        self._access, self._batcher, self._faults = connections.access, connections.batcher, faults
        self._registry = metrics_registry(connections)
        self.active: dict[web.RequestHandler, float] = {}  # when each connection was last used

    def _refuse(self, status: Status, explanation: str | None = None) -> web.Response:
        self._batcher.stats.add_refused(status)
        return _refusal(status, explanation)

    def _identify(self, request: web.Request) -> str | None:
        """The sender's name, or None if it may not use the server."""
        name = certified_name(request.get_extra_info("peercert"))
        if (tokens := self._access.tokens) is not None:
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            owner = tokens.get(digest(token.strip())) if scheme.lower() == "bearer" else None
            return owner and (name or owner)
        if name:
            return name
        # A page in a browser can reach loopback too, but not without showing where it came from.
        host = re.sub(r":\d+$", "", request.host).strip("[]")
        is_local = is_loopback(host.lower()) and "Origin" not in request.headers
        return (request.query.get("device") or request.remote) if is_local else None

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self.active[request.protocol] = monotonic()
        if request.method == "GET" and request.path in PATHS and (notes := self._batcher.notes):
            notes.flush()
            query = request.rel_url.raw_query_string
            status, headers, body = self._page.respond(request.path, query, request.headers)
            return web.Response(status=status, headers=headers, body=body)
        if request.path != "/health" and self._identify(request) is None:
            cure = "Send Authorization: Bearer TOKEN, with a token issued for this server."
            if self._access.tokens is None:
                cure = "With no --tokens, only requests to localhost and not from a page are taken."
            return self._refuse(Status.UNAUTHORISED, cure)
        return await handler(request)

    async def classify(self, request: web.Request) -> web.Response:
        device = self._identify(request) or ""
        if not is_device_name(device):
            return self._refuse(Status.MALFORMED, "The device's name is too long or not printable.")
        if not (decode := _DECODERS.get(request.query.get("encoding", "raw"))):
            cure = f"The encoding is unknown; give one of {', '.join(_DECODERS)}."
            return self._refuse(Status.MALFORMED, cure)
        if (age := parse_count(request.query.get("age", "0"), MAX_AGE_S)) is None:
            return self._refuse(Status.MALFORMED, "The age is not a whole number of seconds.")
        try:
            packet = decode(await asyncio.wait_for(request.read(), GREETING_TIMEOUT_S))
        except web.HTTPRequestEntityTooLarge:
            return self._refuse(Status.TOO_LARGE)
        except (ValueError, OSError, web.RequestPayloadError):
            return self._refuse(Status.MALFORMED, "The body is cut short or wrongly encoded.")
        sender = _HttpSender(device, int.from_bytes(packet[3:4]), asyncio.Future())
        self._batcher.submit(sender, packet, time() - age if age else None)
        reply, batch = await sender.reply
        if reply[0]:
            return _refusal(Status(reply[0]))
        route = batch.routes[packet[:3]]
        results = "},{".join(findings(route, packet, reply))
        text = f'{{"status":"ok"{route.members},"sequence":{reply[1]},"results":[{{{results}}}]}}'
        return web.json_response(text=text)

    async def profiles(self, request: web.Request) -> web.Response:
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
            for tag, route in self._batcher.catalog.routes.items()
        ]
        return web.json_response({"profiles": profiles})

    async def health(self, request: web.Request) -> web.Response:
        if faults := self._faults():
            return web.json_response({"status": "failing", "faults": faults}, status=503)
        return web.json_response({"status": "ok"})

    async def metrics(self, request: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(self._registry), headers=headers)


@asynccontextmanager
async def http_protocol(
    connections: Connections, faults: Callable[[], list[str]], page: Page
) -> AsyncIterator[Callable[[], asyncio.Protocol]]:
    """Yields what a listener calls for each connection."""
    api = _Api(connections, faults, page)
    # Three characters a byte leave room for hex with spaces.
    app = web.Application(middlewares=[api.guard], client_max_size=3 * MAX_PACKET_BYTES)
    app.router.add_post("/classify", api.classify)
    for handler in (api.profiles, api.health, api.metrics):
        app.router.add_get(f"/{handler.__name__}", handler)
    quiet = logging.Logger(__name__, logging.CRITICAL)  # aiohttp logs a traceback for bad HTTP
    runner = web.AppRunner(
        app, shutdown_timeout=_DRAIN_S, access_log=None, logger=quiet, auto_decompress=False
    )
    await runner.setup()
    server = runner.server
    assert server

    async def sweep() -> None:
        """aiohttp has no limit on connections, and none on the time to a first request."""
        while True:
            await asyncio.sleep(0.25)
            now = monotonic()
            api.active = {each: api.active.get(each, now) for each in server.connections}
            idle_s = min(_IDLE_S, connections.idle_timeout_s)
            newest_first = sorted(api.active, key=api.active.__getitem__, reverse=True)
            for rank, each in enumerate(newest_first):
                if each.transport and (rank >= MAX_CONNECTIONS or now - api.active[each] > idle_s):
                    each.transport.abort()

    sweeper = asyncio.create_task(sweep())
    try:
        yield server
    finally:
        sweeper.cancel()
        await runner.cleanup()
