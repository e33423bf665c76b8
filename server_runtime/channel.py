"""Calls between two of the server's own processes, over a socket pair that nobody else holds."""

import asyncio
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import isawaitable
from itertools import count
from typing import Any

_MAX_UNSENT_BYTES = 32 << 20


class Channel:
    """Either end may call the other's handlers, whose errors are raised at the caller."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._numbers = count(1)
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def _send(self, number: int, name: str | None, content: Any) -> bool:
        """A call has a name and its answer has none. Number 0 wants no answer."""
        transport = self._writer.transport
        if transport.is_closing() or transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
            return False
        data = pickle.dumps((number, name, content))
        self._writer.write(len(data).to_bytes(4) + data)
        return True

    def tell(self, name: str, *arguments: Any) -> None:
        """A call with no answer. It is dropped if the other end is gone or far behind."""
        self._send(0, name, arguments)

    async def call(self, name: str, *arguments: Any) -> Any:
        if not self._send(number := next(self._numbers), name, arguments):
            raise ConnectionError("Another of the server's processes does not answer.")
        self._calls[number] = answer = asyncio.get_running_loop().create_future()
        try:
            result = await answer
        finally:
            del self._calls[number]
        if isinstance(result, Exception):
            raise result
        return result

    async def serve(self, handlers: Mapping[str, Callable[..., Any]]) -> None:
        """Take calls and answers until the other end is gone."""
        read = self._reader.readexactly
        with suppress(EOFError, OSError):
            while True:
                number, name, content = pickle.loads(await read(int.from_bytes(await read(4))))
                if name is None:
                    self._settle(number, content)
                else:
                    task = asyncio.create_task(self._answer(number, handlers[name], content))
                    self._tasks.add(task)
                    task.add_done_callback(self._tasks.discard)
        self._writer.close()
        for number in self._calls:
            self._settle(number, ConnectionError("Another of the server's processes has ended."))

    def _settle(self, number: int, result: Any) -> None:
        if (answer := self._calls.get(number)) and not answer.done():
            answer.set_result(result)

    async def _answer(self, number: int, handler: Callable[..., Any], arguments: Any) -> None:
        try:
            result = handler(*arguments)
            result = await result if isawaitable(result) else result
        except Exception as error:
            if not number:
                raise
            result = error
        if number:
            self._send(number, None, result)
