"""The JSON in which LoRaWAN network servers hand on uplinks and take downlinks.

Both follow Protocol Buffers' mapping, which leaves out a field that is zero or empty.
https://www.thethingsindustries.com/docs/integrations/data-formats/
https://github.com/chirpstack/chirpstack-docs/tree/master/src/chirpstack/integrations
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from fewbytes.packet import is_device_name


@dataclass(frozen=True)
class Uplink:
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


def _is_decibels(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1000


def _members(time: Any, gateways: Any) -> str:
    """The signal is that at the gateway which heard best. What is missing or odd becomes null."""
    heard = [
        (gateway["rssi"], gateway.get("snr", 0))
        for gateway in (gateways if isinstance(gateways, list) else ())
        if isinstance(gateway, dict)
        and _is_decibels(gateway.get("rssi"))
        and _is_decibels(gateway.get("snr", 0))
    ]
    rssi, snr = max(heard, default=("null", "null"))
    text = json.dumps(time) if isinstance(time, str) and len(time) <= 64 else "null"
    return f',"network_time":{text},"rssi_dbm":{rssi},"snr_db":{snr}'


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
            match self.fields(json.loads(message)):
                case str(device), int(port), str(text), int(counter), time, gateways:
                    if is_device_name(device) and 0 <= counter < 2**32:
                        packet, members = b64decode(text, validate=True), _members(time, gateways)
                        return Uplink(device, port, packet, int(counter), members, _seconds(time))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        return None

    def downlink(self, up_topic: str, uplink: Uplink, reply: bytes) -> tuple[str, bytes]:
        """The topic and the message that send this reply to the device."""
        fields = self.downlink_fields(uplink, b64encode(reply).decode())
        topic = up_topic.removesuffix(self.up_suffix) + self.down_suffix
        return topic, json.dumps(fields).encode()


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
