"""A running server: its parts put together, kept up to date, and drained at the end."""

import asyncio
import logging
import resource
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Set
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from time import monotonic
from typing import TYPE_CHECKING, Any

from fewbytes.address import Address, is_loopback
from fewbytes.errors import UserError
from server_runtime.access import Access, hosts_to_bind
from server_runtime.batcher import Batcher
from server_runtime.catalog import Catalog
from server_runtime.channel import Channel
from server_runtime.page.notes import Notes
from server_runtime.results import ResultsFile
from server_runtime.settings import Settings
from server_runtime.stats import Report, Stats
from server_runtime.transports.tcp import GREETING_TIMEOUT_S, Connection, Connections, Stream
from server_runtime.watch import Watch
from server_runtime.workers import Worker

if TYPE_CHECKING:
    from server_runtime.transports.mqtt import Bridge

log = logging.getLogger(__name__)
_POLL_S = 0.5
_REPORT_S = 60
_QUIET_S = 0.05
_GRACE_S = 2  # for senders that never fall quiet
_DRAIN_S = 5  # for readers that are slow
_SPARE_FILES = 384  # for HTTP, the broker and exports


@dataclass
class Server:
    batcher: Batcher
    connections: Connections
    urls: list[str] = field(default_factory=list)  # with the ports that were really bound
    bridge: "Bridge | None" = None
    workers: list[Worker] = field(default_factory=list)
    stop: asyncio.Event = field(default_factory=asyncio.Event)  # set if a worker has ended

    def report(self, with_metrics: bool) -> Report:
        """On this process. It also hands the fleet page what has been noted for it."""
        from server_runtime.metrics import collect

        if self.batcher.notes:
            self.batcher.notes.flush()
        is_cut_off = self.bridge and not self.bridge.link.is_responsive
        checks = {"broker": is_cut_off, "batches": self.batcher.is_failing}
        faults = [name for name, is_faulty in checks.items() if is_faulty]
        return Report(faults, list(collect(self.connections)) if with_metrics else [])

    async def reports(self, with_metrics: bool) -> list[Report]:
        others = await asyncio.gather(*(worker.report(with_metrics) for worker in self.workers))
        return [self.report(with_metrics), *others]


@dataclass(frozen=True)
class _Relay:
    """A worker's recorder for the results topic."""

    first: Channel

    async def record(self, lines: list[str]) -> None:
        await self.first.call("record", lines)


def allow_connections(wanted: int) -> int:
    """Raise the limit on open files as far as is allowed, and say how many connections fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = wanted + _SPARE_FILES
    files = files if hard == resource.RLIM_INFINITY else min(files, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, files), hard))
    return files - _SPARE_FILES


@asynccontextmanager
async def serving(settings: Settings, first: Channel | None = None) -> AsyncIterator[Server]:
    """Serve while the block runs. Leaving it answers the packets that have arrived.

    Only a worker gives first, its channel to the process that started it.
    """
    hosts = [hosts_to_bind(address, settings) for address in settings.listen]
    access, catalog = Access(settings), Catalog(settings.models, settings.backend)
    watches = [Watch(catalog.files, catalog.load), *access.watches]
    batcher = Batcher(catalog)
    if settings.results:
        batcher.recorders.append(ResultsFile(settings.results))
    limit = allow_connections(settings.max_connections)
    if limit < settings.max_connections:
        log.warning("The limit on open files leaves room for only %d connections.", limit)
    server = Server(batcher, Connections(batcher, access, limit, settings.idle_timeout_s))
    services: dict[str, Callable[..., Any]] = {}  # what the first process does for all
    if settings.has_page:
        services = _page_services(settings, server, watches, first)
        batcher.notes = Notes(services["digest"])
    async with AsyncExitStack() as stack:

        def keep(chore: Coroutine[Any, Any, None]) -> None:
            stack.callback(asyncio.create_task(chore).cancel)

        if settings.broker and not first:
            from server_runtime.transports.mqtt import bridged

            bridging = bridged(settings.broker, batcher, settings.results)
            server.bridge = await stack.enter_async_context(bridging)
            services["record"] = server.bridge.record
        elif first and settings.broker and settings.broker.results_topic:
            batcher.recorders.insert(0, _Relay(first))
        for _ in range(0 if first else settings.workers - 1):
            await (worker := Worker(services, server.stop)).launch()
            stack.push_async_callback(worker.finish)
            server.workers.append(worker)
        pools: list[Set[Stream]] = [server.connections.open]
        stack.push_async_callback(_drain, server, pools)
        accept: dict[bool, Callable[[], Any]] = {False: partial(Connection, server.connections)}
        if settings.has_page:
            from server_runtime.transports.api import Api
            from server_runtime.transports.http import HttpConnection, HttpConnections

            http = HttpConnections(Api(access, batcher, services["get"]), settings.idle_timeout_s)
            accept[True] = partial(HttpConnection, http)
            pools.append(http.open)
            keep(http.keep_sweeping())
        bound, listeners = [], []
        for address, its_hosts in zip(settings.listen, hosts, strict=True):
            bind = partial(_bind, its_hosts, accept[address.is_http], access)
            if server.workers:  # first for ourselves alone, or another server could have it too
                listener, address = await bind(address, False)
                listener.close()
            listener, address = await bind(address, settings.workers > 1)
            stack.callback(listener.close)
            bound.append(address)
            listeners.append(listener)
        shared = replace(settings, listen=tuple(bound))
        await asyncio.gather(*(worker.start(shared) for worker in server.workers))
        for address, its_hosts, listener in zip(bound, hosts, listeners, strict=True):
            with _listening(address):
                await listener.start_serving()
            server.urls.append(str(address))
            if not first:
                _announce(address, its_hosts)
        keep(_keep_house(server.connections, watches))
        keep(_report_refusals(batcher.stats))
        yield server


def _page_services(
    settings: Settings, server: Server, watches: list[Watch], first: Channel | None
) -> dict[str, Callable[..., Any]]:
    if first:
        return {"digest": partial(first.tell, "digest"), "get": partial(first.call, "get")}
    from server_runtime.overview import Overview
    from server_runtime.page.site import Page

    page = Page(settings, server.connections.access)
    watches += page.watches
    return {"digest": page.record.add, "get": Overview(page, server.reports).respond}


@contextmanager
def _listening(address: Address) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = str(error.strerror).rpartition(": ")[2]
        raise UserError(f"Cannot listen on {address} ({reason}); give another --listen.") from None


async def _bind(
    hosts: list[str], accept: Callable[[], Any], access: Access, address: Address, is_shared: bool
) -> tuple[asyncio.Server, Address]:
    """A listener that does not serve yet, and its address with the port that it got."""
    options: dict[str, Any] = {"backlog": 4096, "reuse_port": is_shared, "start_serving": False}
    if address.is_tls:
        options |= {"ssl": access.tls, "ssl_handshake_timeout": GREETING_TIMEOUT_S}
    with _listening(address):
        loop = asyncio.get_running_loop()
        listener = await loop.create_server(accept, hosts, address.port, **options)
    return listener, replace(address, port=listener.sockets[0].getsockname()[1])


def _announce(address: Address, hosts: list[str]) -> None:
    if not address.is_tls and not all(map(is_loopback, hosts)):
        log.warning("On %s tokens travel unencrypted; use TLS unless the network is.", address)
    log.info("Listening on %s.", address)
    if address.is_http:
        log.info("The fleet page is at %s/.", address)


async def _keep_house(connections: Connections, watches: list[Watch]) -> None:
    while True:
        await asyncio.sleep(_POLL_S)
        connections.sweep()
        if notes := connections.batcher.notes:
            notes.flush()
        for watch in watches:
            await asyncio.to_thread(watch.poll)


async def _report_refusals(stats: Stats) -> None:
    """Some devices never read a reply, so the operator hears of refusals too."""
    reported = dict.fromkeys(stats.refusals, 0)
    while True:
        new = {status: count - reported[status] for status, count in stats.refusals.items()}
        reported = dict(stats.refusals)
        for status in filter(new.get, new):
            log.warning("Refused %d: %s", new[status], status.explanation)
        await asyncio.sleep(_REPORT_S if any(new.values()) else _POLL_S)


async def _drain(server: Server, pools: list[Set[Stream]]) -> None:
    """Each pool holds the open connections of one protocol."""
    for worker in server.workers:
        worker.stop()
    stats, seen, deadline = server.batcher.stats, -1, monotonic() + _GRACE_S
    while any(pools) and stats.requests != seen and monotonic() < deadline:
        seen = stats.requests
        await asyncio.sleep(_QUIET_S)
    for connection in list(chain(*pools)):
        connection.finish()
    deadline = monotonic() + _DRAIN_S
    while any(pools) and monotonic() < deadline:
        await asyncio.sleep(_QUIET_S / 5)
    for connection in list(chain(*pools)):
        connection.transport.abort()
