"""The JSON in which LoRaWAN network servers hand on uplinks and take downlinks.

Both follow Protocol Buffers' mapping, which leaves out a field that is zero or empty.
https://www.thethingsindustries.com/docs/integrations/data-formats/
https://github.com/chirpstack/chirpstack-docs/tree/master/src/chirpstack/integrations
"""

import json
from base64 import b64encode
from binascii import a2b_base64
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import orjson

from fewbytes.packet import is_device_name

_NUMBERS = (int, float)


class Uplink(NamedTuple):
    device: str
    port: int  # 0 if the frame held only the network's own commands
    packet: bytes
    counter: int  # the frame's, which starts again when the device rejoins
    members: str  # for its results: the network's time and the signal, as JSON after commas
    heard_at: float | None  # that time, in seconds since 1970


def _seconds(time: Any) -> float | None:
    try:
        moment = datetime.fromisoformat(time)
    except (TypeError, ValueError):
        return None
    # A gateway with no clock of its own reports 1970, or GPS's 1980.
    return moment.timestamp() if moment.tzinfo and 2015 < moment.year < 9999 else None


def _members(time: Any, gateways: Any) -> str:
    """The signal is that at the gateway which heard best. What is missing or odd becomes null."""
    heard = [
        (rssi, snr)
        for gateway in (gateways if isinstance(gateways, list) else ())
        if isinstance(gateway, dict)
        and type(rssi := gateway.get("rssi", "")) in _NUMBERS
        and type(snr := gateway.get("snr", 0)) in _NUMBERS
        and -1000 < rssi < 1000
        and -1000 < snr < 1000
    ]
    rssi, snr = max(heard) if heard else ("null", "null")
    text = json.dumps(time) if isinstance(time, str) and len(time) <= 64 else "null"
    return f',"network_time":{text},"rssi_dbm":{rssi},"snr_db":{snr}'


def _document(message: bytes) -> Any:
    try:
        return orjson.loads(message)
    except ValueError:  # it is strict, and a NaN among the metadata must not cost the uplink
        return json.loads(message)


@dataclass(frozen=True)
class Network:
    up_topic: str  # with {} for the application
    up_suffix: str
    down_suffix: str
    # An uplink's device, port, base64 packet, frame counter, time and receiving gateways
    fields: Callable[[Any], tuple[Any, Any, Any, Any, Any, Any]]
    downlink_fields: Callable[[Uplink, str], dict[str, Any]]
    is_basic: bool  # its broker speaks only MQTT 3.1.1, with QoS 0, and so keeps nothing

    def parse(self, message: bytes) -> Uplink | None:
        """None for anything but one of this network's uplink messages."""
        try:
            device, port, text, counter, time, gateways = self.fields(_document(message))
            is_typed = type(device) is type(text) is str and type(port) is type(counter) is int
            if is_typed and is_device_name(device) and 0 <= counter < 2**32:
                packet, members = a2b_base64(text, strict_mode=True), _members(time, gateways)
                return Uplink(device, port, packet, counter, members, _seconds(time))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        return None

    def downlink(self, up_topic: str, uplink: Uplink, reply: bytes) -> tuple[str, bytes]:
        """The topic and the message that send this reply to the device."""
        fields = self.downlink_fields(uplink, b64encode(reply).decode())
        topic = up_topic.removesuffix(self.up_suffix) + self.down_suffix
        return topic, orjson.dumps(fields)


NETWORKS = {
    "things-stack": Network(
        "v3/{}/devices/+/up",
        "/up",
        "/down/push",
        lambda message: (
            message["end_device_ids"]["device_id"],
            message["uplink_message"].get("f_port", 0),
            message["uplink_message"].get("frm_payload", ""),
            message["uplink_message"].get("f_cnt", 0),
            message["uplink_message"].get("received_at", message.get("received_at")),
            message["uplink_message"].get("rx_metadata"),
        ),
        lambda uplink, reply: {
            "downlinks": [{"f_port": uplink.port, "frm_payload": reply, "priority": "NORMAL"}]
        },
        is_basic=True,
    ),
    "chirpstack": Network(
        "application/{}/device/+/event/up",
        "/event/up",
        "/command/down",
        lambda message: (
            message["deviceInfo"]["devEui"],
            message.get("fPort", 0),
            message.get("data", ""),
            message.get("fCnt", 0),
            message.get("time"),
            message.get("rxInfo"),
        ),
        lambda uplink, reply: {
            "devEui": uplink.device,
            "confirmed": False,
            "fPort": uplink.port,
            "data": reply,
        },
        is_basic=False,
    ),
}
