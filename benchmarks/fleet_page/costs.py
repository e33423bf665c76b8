"""The page's costs in CPU time, so that they hold on a busy machine too."""

import asyncio
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.synthetic import random_fleet
from export.server import export_server
from fewbytes.errors import UserError
from fewbytes.packet import ANSWER, Status, build_packet, build_reply
from server_runtime.access import Access
from server_runtime.benchmark.load import drive, exchanges, staggered
from server_runtime.catalog import Catalog, Route
from server_runtime.page.history import BARS, SPANS_S
from server_runtime.page.notes import Notes
from server_runtime.page.site import Page
from server_runtime.process import ServerProcess, server_process
from server_runtime.server import allow_connections
from server_runtime.settings import Settings
from train.payloads import NO_CLASS, Payloads, Role

Rows = list[tuple[str, str]]
_HTTP = ("--listen", "http://127.0.0.1:0")
_BATCH = 64


def _cpu_ms(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return 1000 * (time.process_time() - started)


def _record_costs(route: Route, devices: int) -> Rows:
    """In this process. Devices take turns, and half of their answers are "?" at random."""
    rng, page = np.random.default_rng(0), Page(Settings(), Access(Settings()))
    routes, process = {route.profile.tag.to_bytes(3): route}, psutil.Process()
    names = [f"pump-{number}" for number in rng.permutation(devices)]
    packets = [build_packet(route.profile.tag, 0, rng.bytes(route.payload_bytes)) for _ in names]
    answers = np.array([(label, 200 * known) for label in range(10) for known in (0, 1)], ANSWER)
    replies = [build_reply(Status.OK, 0, answer.tobytes()) for answer in answers]
    notes, now, before = Notes(page.record.add), time.time(), process.memory_info().rss

    def one_turn(sampled_at: float) -> list[float]:
        given = [replies[at] for at in rng.integers(len(replies), size=devices)]
        parts = [slice(at, at + _BATCH) for at in range(0, devices, _BATCH)]
        batches = [(names[part], packets[part], given[part], routes, sampled_at) for part in parts]
        return [_cpu_ms(partial(notes.add, *batch)) for batch in batches]

    every_bar = sorted(now - span * bar / BARS for span in SPANS_S.values() for bar in range(BARS))
    first, *turns = map(one_turn, every_bar)
    notes.flush()
    rows = [
        ("noting and folding, µs a packet", 1000 * statistics.median(map(sum, turns)) / devices),
        ("the longest fold, ms", max(map(max, turns))),
        ("the same while all devices are new, ms", max(first)),
        ("memory with every bar filled, MB", (process.memory_info().rss - before) / 1e6),
    ]
    requests = {
        "the first list": ("/", "", 1),
        "the list": ("/", "span=hour", 9),
        "a search": ("/", "q=mp-1&page=3", 9),
        "a device's page": ("/device", "name=pump-7", 9),
    }
    for title, (path, query, repeats) in requests.items():
        respond = partial(page.respond, path, query, {"host": "localhost"})
        rows.append((f"{title}, ms", statistics.median(_cpu_ms(respond) for _ in range(repeats))))
    return [(title, f"{value:.2f}") for title, value in rows]


def _server_costs(route: Route, senders: int, rounds: int) -> Rows:
    """Two real servers, one with the page, are loaded over TCP at once: they share the noise."""
    scripts = staggered([exchanges(route.model, route.profile)], senders)
    seconds = max(1, senders / 1000)  # so that connecting is a small part
    if allow_connections(2 * senders) < 2 * senders:
        raise UserError(f"Twice {senders} connections exceed the limit on open files; raise it.")

    async def cost_us(server: ServerProcess) -> float:
        used = psutil.Process(server.process.pid).cpu_times
        before = sum(used()[:2])
        report = await drive(server.url, scripts, seconds)
        return float(1e6 * (sum(used()[:2]) - before) / report.right)

    async def both(*servers: ServerProcess) -> list[float]:
        return await asyncio.gather(*map(cost_us, servers))

    with server_process(route.folder) as plain, server_process(route.folder, *_HTTP) as paged:
        orders = [(-1) ** turn for turn in range(rounds)]  # the first to connect fares otherwise
        costs = np.array([asyncio.run(both(*(plain, paged)[::way]))[::way] for way in orders])
    without, with_page = np.median(costs, axis=0)
    low, middle, high = np.percentile(100 * (costs[:, 1] / costs[:, 0] - 1), [25, 50, 75])
    return [
        (f"a server with {senders:,} senders and no page, µs a packet", f"{without:.2f}"),
        ("the same with the page", f"{with_page:.2f}"),
        ("the rise in each round, %: median (quartiles)", f"{middle:.1f} ({low:.1f}, {high:.1f})"),
    ]


def costs(folder: Path, devices: int, senders: int, rounds: int) -> Rows:
    """For an untrained fleet of 10 classes at 7 bytes, with a drift reference of full size."""
    fleet, rng = random_fleet(64, [(28, 2)]), np.random.default_rng(0)
    levels, junk = rng.integers(0, 4, (2, 4000, 28), np.uint8)
    trained = Payloads.of(Role.TRAINING, levels, np.arange(4000) % 10, 0)
    payloads = Payloads.joined([trained, Payloads.of(Role.JUNK, junk, NO_CLASS, 0)])
    profile = replace(fleet.profile(), payloads=payloads)
    export_server(replace(fleet, profiles=(profile,)), folder)
    catalog = Catalog([folder])
    catalog.load()
    (route,) = catalog.routes.values()
    return _record_costs(route, devices) + (_server_costs(route, senders, rounds) if rounds else [])
