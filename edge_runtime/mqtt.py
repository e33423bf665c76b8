"""One connection to the server by way of an MQTT 5 broker, with QoS 1 both ways."""

import queue
import secrets
import socket
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from edge_runtime.endpoint import Endpoint, LinkError
from fewbytes import packet
from fewbytes.errors import UserError
from fewbytes.packet import Reply

_NO_SUBSCRIBERS, _NO_MAXIMUM = 0x10, 0xFFFF
_REFUSALS = (0x85, 0x86, 0x87, 0x8A)  # a bad client id, name or password, not authorised, banned


class MqttConnection:
    """The session is clean: what is unanswered is sent again by the device, not by the broker."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, address = endpoint, endpoint.address
        self._up = address.up_topic(endpoint.device)
        self._events: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        tell = self._events.put
        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            # Random, since two clients with one id push each other off the broker.
            endpoint.mqtt_client_id or f"fewbytes{secrets.token_hex(7)}",
            protocol=MQTTv5,
            reconnect_on_failure=False,
        )
        self._quota = 0  # how many more packets the broker allows to await its acknowledgement
        client.on_connect = self._on_connect
        client.on_subscribe = lambda _c, _u, _id, reasons, _p: tell(("subscription", reasons[0]))
        client.on_publish = lambda _c, _u, _id, reason, _p: tell(("packet", reason))
        client.on_message = lambda _c, _u, message: tell(("reply", message))
        client.on_disconnect = lambda _c, _u, _flags, reason, _p: tell(("end", reason))
        client.on_socket_open = lambda _c, _u, link: link.setsockopt(  # type: ignore[attr-defined]
            socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
        )
        client.connect_timeout = endpoint.timeout_s
        if address.username or endpoint.token:
            client.username_pw_set(address.username or endpoint.device, endpoint.token)
        if context := endpoint.tls_context():
            client.tls_set_context(context)
        client.connect(address.host, address.port, clean_start=True)
        client.loop_start()
        try:
            self._await("connection", time.monotonic())
            client.subscribe(address.down_topic(endpoint.device), qos=1)
            self._await("subscription", time.monotonic())
        except BaseException:
            self.close()
            raise

    def _on_connect(self, _c: Client, _u: Any, _flags: Any, reason: ReasonCode, told: Any) -> None:
        # paho does not heed the Receive Maximum, and brokers disconnect those who exceed it.
        self._quota = getattr(told, "ReceiveMaximum", _NO_MAXIMUM)
        self._events.put(("connection", reason))

    def exchange(
        self, packets: Mapping[int, bytes], ages: Mapping[int, int]
    ) -> Iterator[tuple[int, Reply]]:
        unsent = deque((sequence, body, ages.get(sequence)) for sequence, body in packets.items())
        waiting, since = {str(sequence) for sequence in packets}, time.monotonic()
        while waiting:
            while unsent and self._quota:
                self._publish(*unsent.popleft())
            kind, message = self._next_event(since)
            if kind != "reply":
                continue
            # Only the whole number tells the awaited reply from a late, repeated or foreign one.
            number = dict(getattr(message.properties, "UserProperty", ())).get("sequence")
            if number in waiting:
                waiting.remove(number)
                yield int(number), packet.parse_reply(message.payload)
                since = time.monotonic()

    def _publish(self, sequence: int, body: bytes, age: int | None) -> None:
        properties = Properties(PacketTypes.PUBLISH)
        stated = [("sequence", str(sequence)), ("names", "1")]
        properties.UserProperty = [*stated, ("age", str(age))] if age else stated
        self._client.publish(self._up, body, qos=1, properties=properties)
        self._quota -= 1

    def _await(self, wanted: str, since: float) -> None:
        while self._next_event(since)[0] != wanted:
            pass

    def _next_event(self, since: float) -> tuple[str, Any]:
        try:
            left_s = since + self._endpoint.timeout_s - time.monotonic()
            kind, content = self._events.get(timeout=max(left_s, 0))
        except queue.Empty:
            raise TimeoutError from None
        if kind != "reply":
            self._require_success(kind, content)
        self._quota += kind == "packet"
        return kind, content

    def _require_success(self, kind: str, reason: ReasonCode) -> None:
        address = self._endpoint.address
        if reason.value in _REFUSALS:
            raise UserError(
                f"The broker at {address} refused the {kind} of device {self._endpoint.device!r} "
                f"({reason}); check the user in the URL, --token-file, --mqtt-client-id and the "
                "broker's access list."
            )
        if kind == "end":
            raise ConnectionError("the broker closed the connection")
        if reason.is_failure:
            raise ConnectionError(f"the broker said: {reason}")
        if reason.value == _NO_SUBSCRIBERS:
            raise LinkError(
                f"No server is listening behind the broker at {address}; "
                "start python -m server_runtime --mqtt with that URL."
            )

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()
