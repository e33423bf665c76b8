"""The JSON in which LoRaWAN network servers hand on uplinks and take downlinks.

Both follow Protocol Buffers' mapping, which leaves out a field that is zero or empty.
https://www.thethingsindustries.com/docs/integrations/data-formats/
https://github.com/chirpstack/chirpstack-docs/tree/master/src/chirpstack/integrations
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fewbytes.packet import is_device_name


@dataclass(frozen=True)
class Uplink:
    device: str
    port: int  # 0 if the frame held only the network's own commands
    packet: bytes


@dataclass(frozen=True)
class Network:
    up_topic: str  # with {} for the application
    up_suffix: str
    down_suffix: str
    fields: Callable[[Any], tuple[Any, Any, Any]]  # an uplink's device, port and base64 packet
    downlink_fields: Callable[[Uplink, str], dict[str, Any]]
    is_basic: bool  # its broker speaks only MQTT 3.1.1, with QoS 0

    def parse(self, message: bytes) -> Uplink | None:
        """None for anything but one of this network's uplink messages."""
        try:
            match self.fields(json.loads(message)):
                case str(device), int(port), str(packet) if is_device_name(device):
                    return Uplink(device, port, b64decode(packet, validate=True))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        return None

    def downlink(self, up_topic: str, uplink: Uplink, reply: bytes) -> tuple[str, str]:
        """The topic and the message that send this reply to the device."""
        fields = self.downlink_fields(uplink, b64encode(reply).decode())
        return up_topic.removesuffix(self.up_suffix) + self.down_suffix, json.dumps(fields)


NETWORKS = {
    "things-stack": Network(
        "v3/{}/devices/+/up",
        "/up",
        "/down/push",
        lambda message: (
            message["end_device_ids"]["device_id"],
            message["uplink_message"].get("f_port", 0),
            message["uplink_message"].get("frm_payload", ""),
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
