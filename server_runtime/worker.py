"""The program of each further process of --workers. Its argument is a socket to the first one."""

import asyncio
import logging
import os
import signal
import socket
import sys
from contextlib import AsyncExitStack

import uvloop

from server_runtime.channel import Channel
from server_runtime.server import Server, serving
from server_runtime.settings import Settings


async def _work(descriptor: int) -> None:
    first = Channel(*await asyncio.open_connection(sock=socket.socket(fileno=descriptor)))
    stop, starting, servers = asyncio.Event(), asyncio.Lock(), list[Server]()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)

    async def start(settings: Settings) -> None:
        async with starting:
            servers.append(await stack.enter_async_context(serving(settings, first)))

    def report(with_metrics: bool) -> object:
        if not servers:
            raise ConnectionError("This worker has not started yet.")
        return servers[0].report(with_metrics)

    async with AsyncExitStack() as stack:
        calls = asyncio.create_task(
            first.serve({"start": start, "report": report, "stop": stop.set})
        )
        calls.add_done_callback(lambda _: stop.set())  # the first process was killed
        await stop.wait()
        await starting.acquire()


if __name__ == "__main__":
    logging.basicConfig(format=f"Worker {os.getpid()}: %(message)s")
    uvloop.run(_work(int(sys.argv[1])))
