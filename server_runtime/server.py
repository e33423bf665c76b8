"""A running server: its parts put together, kept up to date, and drained at the end."""

import asyncio
import logging
import resource
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any

from fewbytes.address import Address, is_loopback
from fewbytes.errors import UserError
from server_runtime.access import Access, hosts_to_bind
from server_runtime.batcher import Batcher
from server_runtime.catalog import Catalog
from server_runtime.page.notes import Notes
from server_runtime.results import ResultsFile
from server_runtime.settings import Settings
from server_runtime.stats import Stats
from server_runtime.transports.tcp import GREETING_TIMEOUT_S, Connection, Connections
from server_runtime.watch import Watch

log = logging.getLogger(__name__)
_POLL_S = 0.5
_REPORT_S = 60
_QUIET_S = 0.05
_GRACE_S = 2  # for senders that never fall quiet
_DRAIN_S = 5  # for readers that are slow
_SPARE_FILES = 384  # for HTTP, the broker and exports


@dataclass(frozen=True)
class Server:
    urls: list[str]  # with the ports that were really bound
    batcher: Batcher
    connections: Connections


def allow_connections(wanted: int) -> int:
    """Raise the limit on open files as far as is allowed, and say how many connections fit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    files = wanted + _SPARE_FILES
    files = files if hard == resource.RLIM_INFINITY else min(files, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, files), hard))
    return files - _SPARE_FILES


@asynccontextmanager
async def serving(settings: Settings) -> AsyncIterator[Server]:
    """Serve while the block runs. Leaving it answers the packets that have arrived."""
    hosts = [hosts_to_bind(address, settings) for address in settings.listen]
    access, catalog = Access(settings), Catalog(settings.models, settings.backend)
    watches = [Watch(catalog.files, catalog.load), *access.watches]
    batcher = Batcher(catalog)
    if settings.results:
        batcher.recorders.append(ResultsFile(settings.results))
    limit = allow_connections(settings.max_connections)
    if limit < settings.max_connections:
        log.warning("The limit on open files leaves room for only %d connections.", limit)
    connections = Connections(batcher, access, limit, settings.idle_timeout_s)
    if settings.has_page:
        from server_runtime.page.site import Page
        from server_runtime.transports.http import http_protocol

        page = Page(settings, access)
        watches += page.watches
        batcher.notes = Notes(page.record.add)
    async with AsyncExitStack() as stack:
        urls, bridge = [], None

        def faults() -> list[str]:
            is_cut_off = bridge and not bridge.link.is_responsive
            checks = {"broker": is_cut_off, "batches": batcher.is_failing}
            return [name for name, is_faulty in checks.items() if is_faulty]

        if settings.broker:
            from server_runtime.transports.mqtt import bridged

            bridging = bridged(settings.broker, batcher, settings.results)
            bridge = await stack.enter_async_context(bridging)
        stack.push_async_callback(_drain, connections)
        for address, its_hosts in zip(settings.listen, hosts, strict=True):
            accept: Callable[[], Any] = partial(Connection, connections)
            if address.is_http:
                accept = await stack.enter_async_context(http_protocol(connections, faults, page))
            listener = await _listen(address, its_hosts, accept, access)
            stack.callback(listener.close)
            urls.append(str(replace(address, port=listener.sockets[0].getsockname()[1])))
            log.info("Listening on %s.", urls[-1])
            if address.is_http:
                log.info("The fleet page is at %s/.", urls[-1])
        stack.callback(asyncio.create_task(_keep_house(connections, watches)).cancel)
        stack.callback(asyncio.create_task(_report_refusals(batcher.stats)).cancel)
        yield Server(urls, batcher, connections)


async def _listen(
    address: Address, hosts: list[str], accept: Callable[[], Any], access: Access
) -> asyncio.Server:
    if not address.is_tls and not all(map(is_loopback, hosts)):
        log.warning("On %s tokens travel unencrypted; use TLS unless the network is.", address)
    tls: dict[str, Any] = {"ssl": access.tls, "ssl_handshake_timeout": GREETING_TIMEOUT_S}
    try:
        return await asyncio.get_running_loop().create_server(
            accept, hosts, address.port, backlog=4096, **(tls if address.is_tls else {})
        )
    except OSError as error:
        reason = str(error.strerror).rpartition(": ")[2]
        raise UserError(f"Cannot listen on {address} ({reason}); give another --listen.") from None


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


async def _drain(connections: Connections) -> None:
    stats, seen, deadline = connections.batcher.stats, -1, monotonic() + _GRACE_S
    while connections.open and stats.requests != seen and monotonic() < deadline:
        seen = stats.requests
        await asyncio.sleep(_QUIET_S)
    for connection in list(connections.open):
        connection.finish()
    deadline = monotonic() + _DRAIN_S
    while connections.open and monotonic() < deadline:
        await asyncio.sleep(_QUIET_S / 5)
    for connection in list(connections.open):
        connection.transport.abort()
