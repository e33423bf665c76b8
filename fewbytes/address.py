"""Where a server or a broker is, and the MQTT topics of a device."""

import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

from fewbytes.errors import UserError

DEFAULT_PORT = 7461
DEFAULT_URL = f"tcp://127.0.0.1:{DEFAULT_PORT}"
DEFAULT_PREFIX = "fewbytes"
PORTS = {
    "tcp": DEFAULT_PORT,
    "tls": DEFAULT_PORT,
    "mqtt": 1883,
    "mqtts": 8883,
    "http": DEFAULT_PORT + 1,
    "https": DEFAULT_PORT + 1,
}
DEVICE_SCHEMES = ("tcp", "tls", "mqtt", "mqtts")


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    prefix: str = DEFAULT_PREFIX  # of MQTT topics
    username: str | None = None  # at an MQTT broker

    @property
    def is_mqtt(self) -> bool:
        return self.scheme in ("mqtt", "mqtts")

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def is_tls(self) -> bool:
        return self.scheme in ("tls", "mqtts", "https")

    def __str__(self) -> str:
        user = f"{quote(self.username, safe='')}@" if self.username else ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        path = f"/{quote(self.prefix)}" if self.prefix != DEFAULT_PREFIX else ""
        return f"{self.scheme}://{user}{host}:{self.port}{path}"

    def up_topic(self, device: str) -> str:
        return f"{self.prefix}/{_topic_level(device)}/up"

    def down_topic(self, device: str) -> str:
        return f"{self.prefix}/{_topic_level(device)}/down"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _topic_level(device: str) -> str:
    """A name as one level of a topic, with no separator or wildcard. unquote() undoes it."""
    return quote(device, safe="")


def parse_address(url: str, schemes: Collection[str] = DEVICE_SCHEMES) -> Address:
    """Reads scheme://host[:port], and for MQTT scheme://[user@]host[:port][/prefix]."""
    if re.search(r":.*@|\?.*=", url.split("://", 1)[-1]):
        raise UserError(
            "A secret in a URL shows in the list of processes; "
            "leave it out, and give it in a file or the environment."
        )
    forms = " or ".join(f"{scheme}://HOST:PORT" for scheme in schemes)
    mistake = UserError(f"{url!r} is not a URL that works here; write it as {forms}.")
    try:
        parts = urlsplit(url)
        port = parts.port
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError:
        raise mistake from None
    if parts.scheme not in schemes or not host or re.search("[?#]", url):
        raise mistake
    prefix = unquote(parts.path).strip("/")
    address = Address(
        parts.scheme,
        host,
        PORTS[parts.scheme] if port is None else port,
        prefix or DEFAULT_PREFIX,
        unquote(parts.username) if parts.username else None,
    )
    if not address.is_mqtt and (prefix or address.username):
        raise mistake
    if re.search(r"^\$|[+#]", prefix) or not prefix.isprintable():
        raise UserError(f"The topic prefix {prefix!r} holds a reserved character; choose another.")
    return address
