"""A connection to an MQTT broker that mends itself. mqtt_5.py and mqtt_3.py speak its versions."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from time import monotonic

from mqtt5 import PublishPacket

from fewbytes.errors import UserError
from server_runtime.settings import PASSWORD_VARIABLE, Broker
from server_runtime.transports.dialling import Session, dialling

log = logging.getLogger(__name__)
READS_A_TURN = 256  # so that a flood waits in the broker while the batch before it is answered
_CONNECT_S = 10
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.25, 8
UserProperties = list[tuple[str, str]] | None


@dataclass(slots=True)
class Incoming:
    message: PublishPacket  # at QoS 0, it has no packet_id
    is_done: bool = False


class BrokerLink(ABC):
    """Call acknowledge for each message received: until then the broker answers for it.

    Nothing is sent again after a lost connection, since whoever waited for it asks again.
    """

    def __init__(
        self, broker: Broker, session: Session, receive: Callable[[Incoming], None]
    ) -> None:
        self.is_up = False
        self._broker, self._session, self._receive = broker, session, receive
        self._loop = asyncio.get_running_loop()
        self._has_left = False  # no further message will be taken
        self.warn_once = cache(log.warning)

    @property
    @abstractmethod
    def backlog(self) -> int:
        """Messages in hand, in either direction."""

    @property
    def is_responsive(self) -> bool:
        return self.is_up

    @abstractmethod
    def publish(self, topic: str, payload: bytes, properties: UserProperties = None) -> None: ...

    @abstractmethod
    def acknowledge(self, incoming: Incoming) -> None: ...

    @abstractmethod
    async def disconnect(self) -> None: ...

    @abstractmethod
    async def _dial(self) -> None:
        """Ask to connect and then to subscribe; _conclude is told how that went."""

    @abstractmethod
    def _keep_alive(self) -> None: ...

    @abstractmethod
    def _leave(self) -> None:
        """Take no more messages, and set _has_left once that is so."""

    async def connect(self) -> None:
        """Returns once the subscription is granted."""
        self._verdict: asyncio.Future[str] = self._loop.create_future()  # empty if all is well
        with dialling(self._broker.address):
            await asyncio.wait_for(self._dial(), _CONNECT_S)
        try:
            fault = await asyncio.wait_for(self._verdict, _CONNECT_S)
        except TimeoutError:
            fault = "does not answer in MQTT; check the URL"
        if fault:
            await self.disconnect()
            raise UserError(f"The broker at {self._broker.address} {fault}.")

    def _conclude(self, fault: str) -> None:
        if not self._verdict.done():
            self._verdict.set_result(fault)

    def _on_refused_connection(self, reason: object) -> None:
        self._conclude(
            f"refused the connection ({reason}); put the user in the URL, and the password "
            f"in --mqtt-password-file or {PASSWORD_VARIABLE}, and check --mqtt-client-id"
        )

    def _on_subscription(self, refusal: object) -> None:
        fault = (
            f"refused the subscription to {self._session.topic} ({refusal}); check this "
            "user's rights, or give --mqtt-group '' if the broker cannot share one"
        )
        self._conclude(fault if refusal else "")

    def _on_close(self) -> None:
        self.is_up = False
        # In MQTT 3.1.1 paho may close the socket before it tells of a refusal.
        self._loop.call_soon(self._conclude, "hung up; check the URL's scheme and the certificates")

    async def stay_connected(self) -> None:
        retry_s, connected_at = _FIRST_RETRY_S, monotonic()
        while True:
            while self.is_up:
                self._keep_alive()
                await asyncio.sleep(_FIRST_RETRY_S)
            log.warning(
                "The connection to %s ended. If another server is %r there too, give each its own "
                "--mqtt-client-id.",
                self._broker.address,
                self._session.client_id,
            )
            # Two servers of one id push each other out, and should not do so all the time.
            if monotonic() - connected_at > 2 * _LONGEST_RETRY_S:
                retry_s = _FIRST_RETRY_S
            while True:
                await asyncio.sleep(retry_s)
                retry_s = min(2 * retry_s, _LONGEST_RETRY_S)
                try:
                    await self.connect()
                    break
                except UserError as error:
                    log.warning("%s Trying again.", error)
            log.info("Connected to %s again.", self._broker.address)
            connected_at = monotonic()

    async def drain(self, is_hopeless: Callable[[], bool]) -> None:
        """Take no more messages, and see those already taken through."""
        if self.is_up:
            self._leave()
        while self.is_responsive and (self.backlog or not self._has_left) and not is_hopeless():
            await asyncio.sleep(0.01)
