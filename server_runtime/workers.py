"""Further processes on the same ports, as the first one sees them. worker.py is their program.

Each loads, reloads and records for itself. The first alone holds the fleet page and talks to the
broker, so that a change in their number leaves no session behind with uplinks in it.
"""

import asyncio
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from fewbytes.errors import UserError
from server_runtime.channel import Channel
from server_runtime.settings import Settings
from server_runtime.stats import Report

_REPORT_S = 2
_EXIT_S = 10  # longer than draining takes


class Worker:
    """Its end sets ended: a server does not go on with a part of itself missing."""

    def __init__(self, handlers: Mapping[str, Callable[..., Any]], ended: asyncio.Event) -> None:
        self._handlers, self._ended = handlers, ended
        self._metrics: list[Any] = []

    async def launch(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = sys.executable, "-m", "server_runtime.worker", str(theirs.fileno())
            self._process = await asyncio.create_subprocess_exec(
                *command,
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the first process, which passes it on
            )
        self._channel = Channel(*await asyncio.open_connection(sock=ours))
        self._serving = asyncio.create_task(self._channel.serve(self._handlers))
        self._serving.add_done_callback(lambda _: self._ended.set())

    async def start(self, settings: Settings) -> None:
        """Returns once it listens."""
        with suppress(ConnectionError):  # finish() tells how it ended
            await self._channel.call("start", settings)

    async def report(self, with_metrics: bool) -> Report:
        try:
            call = self._channel.call("report", with_metrics)
            report: Report = await asyncio.wait_for(call, _REPORT_S)
        except OSError:
            return Report(["workers"], self._metrics)  # its last ones, lest counters go back
        self._metrics = report.metrics or self._metrics
        return report

    def stop(self) -> None:
        self._channel.tell("stop")

    async def finish(self) -> None:
        self.stop()
        try:
            await asyncio.wait_for(self._process.wait(), _EXIT_S)
        except TimeoutError:
            self._process.kill()
        status = await self._process.wait()
        await self._serving
        if status:
            raise UserError(f"A worker ended with status {status}; start the server again.")
