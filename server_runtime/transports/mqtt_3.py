"""MQTT 3.1.1 at QoS 0, which is all that The Things Stack offers: paho, run by the event loop.

paho's own thread would wait in select(), which fails once a process has 1,024 sockets open.
"""

import asyncio
import socket
import ssl
from typing import Any

from mqtt5 import PublishPacket
from paho.mqtt.client import Client, MQTTMessage, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from server_runtime.transports.broker import READS_A_TURN, BrokerLink, Incoming, UserProperties
from server_runtime.transports.dialling import KEEPALIVE_S, password, tls_context


class Mqtt3Link(BrokerLink):
    _received = _done = _unsent = 0

    @property
    def backlog(self) -> int:
        return self._received - self._done + self._unsent

    def publish(self, topic: str, payload: bytes, properties: UserProperties = None) -> None:
        if self.is_up:
            self._unsent += 1
            self._client.publish(topic, payload)

    def acknowledge(self, incoming: Incoming) -> None:
        self._done += 1

    async def _dial(self) -> None:
        address, loop = self._broker.address, self._loop
        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            self._session.client_id,
            protocol=MQTTv311,
            reconnect_on_failure=False,
        )
        if context := tls_context(self._broker):
            client.tls_set_context(context)
        client.username_pw_set(address.username, password(self._broker))
        await asyncio.to_thread(client.connect, address.host, address.port, KEEPALIVE_S)
        connection: Any = client.socket()
        if connection is None:
            self._on_close()
            return
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._descriptor, self._unsent = connection.fileno(), 0
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message = self._on_message
        client.on_socket_register_write = self._start_writing
        client.on_socket_unregister_write = self._stop_writing
        client.on_socket_close = self._on_socket_close
        loop.add_reader(self._descriptor, self._read, client)

    def _start_writing(self, client: Client, *_: Any) -> None:
        self._loop.add_writer(self._descriptor, self._write, client)

    def _stop_writing(self, *_: Any) -> None:
        self._loop.remove_writer(self._descriptor)
        self._unsent = 0  # paho's callback for each message would cost more than the message

    def _write(self, client: Client) -> None:
        """paho sends each message by itself, so the socket is corked until it has sent them all."""
        connection: Any = client.socket()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, True)
        client.loop_write()
        if client.socket():
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, False)

    def _read(self, client: Client) -> None:
        """Read all that has come, up to a limit, so that it makes one batch."""
        for _ in range(READS_A_TURN):
            before = self._received
            client.loop_read()
            if self._received == before:
                break
        connection = client.socket()
        if isinstance(connection, ssl.SSLSocket) and connection.pending():
            self._loop.call_soon(self._read, client)

    def _on_connect(self, client: Client, _: Any, __: Any, reason: ReasonCode, ___: Any) -> None:
        if reason.is_failure:
            self._on_refused_connection(reason)
        else:
            client.subscribe(self._session.topic)
            self.is_up = True

    def _on_subscribe(
        self, _: Any, __: Any, ___: int, reasons: list[ReasonCode], *____: Any
    ) -> None:
        self._on_subscription(reasons[0] if reasons[0].is_failure else None)

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        self._received += 1
        packet = PublishPacket(message.topic, bytes(message.payload), retain=bool(message.retain))
        self._receive(Incoming(packet))

    def _on_socket_close(self, *_: Any) -> None:
        self._loop.remove_reader(self._descriptor)
        self._on_close()

    def _keep_alive(self) -> None:
        self._client.loop_misc()

    def _leave(self) -> None:
        self._client.on_unsubscribe = lambda *_: setattr(self, "_has_left", True)
        self._client.unsubscribe(self._session.topic)

    async def disconnect(self) -> None:
        self._client.disconnect()
        self._client.loop_write()
        self.is_up = False
