"""Which server a device talks to and who it says it is, and the options that tell it so."""

import argparse
import os
import socket
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from fewbytes.address import DEFAULT_URL, Address, is_loopback, parse_address
from fewbytes.cli import note
from fewbytes.errors import UserError

if TYPE_CHECKING:
    import ssl

TOKEN_VARIABLE = "FEWBYTES_TOKEN"
MAX_TOKEN_CHARACTERS = 4096  # brokers take signed web tokens as passwords
TIMEOUT_S = 10.0  # for one reply
PATIENCE_S = 30.0  # for a server to come back


class LinkError(UserError):
    """The server is out of reach for now, so that trying again may help."""


@dataclass(frozen=True)
class Endpoint:
    url: str = DEFAULT_URL
    device: str = field(default_factory=socket.gethostname)
    token: str | None = field(default=None, repr=False)  # at an MQTT broker, the password
    ca_file: Path | None = None  # None trusts the system's authorities
    cert_file: Path | None = None
    key_file: Path | None = None
    timeout_s: float = TIMEOUT_S
    mqtt_client_id: str | None = None  # None is a random one for each connection

    def __post_init__(self) -> None:
        if not self.address.is_tls and (self.ca_file or self.cert_file):
            raise UserError(f"{self.url} does not use certificates; write tls:// or mqtts://.")
        if self.mqtt_client_id and not self.address.is_mqtt:
            raise UserError(f"{self.url} is no MQTT broker; leave out --mqtt-client-id.")
        if self.key_file and not self.cert_file:
            raise UserError("A private key needs its certificate; give --cert-file as well.")

    @property
    def address(self) -> Address:
        return parse_address(self.url)

    def tls_context(self) -> "ssl.SSLContext | None":
        if not self.address.is_tls:
            return None
        import ssl

        files = str(self.ca_file)
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                files = f"{self.cert_file} with its key"
                context.load_cert_chain(self.cert_file, self.key_file, password="")
        except OSError as error:
            raise UserError(
                f"{files} cannot be loaded ({error.strerror}); give unencrypted PEM files."
            ) from None
        return context

    def link_error(self, error: OSError) -> LinkError:
        """What a socket's failure means to the user."""
        if isinstance(error, ConnectionRefusedError):
            program = "the broker" if self.address.is_mqtt else "python -m server_runtime"
            text = f"Nothing is listening at {self.address}; start {program}, or correct --server."
        elif isinstance(error, TimeoutError):
            text = (
                f"{self.address} gave no answer in {self.timeout_s:g} s; "
                "check the server, or raise --timeout on a slow link."
            )
        elif problem := getattr(error, "verify_message", None):
            text = (
                f"The certificate of {self.address} is not trusted ({problem.rstrip('.')}); give "
                "its authority with --ca-file, and check the host name and this device's clock."
            )
        else:
            text = (
                f"The link to {self.address} failed ({error.strerror or error}); check the "
                "network, the server, and that both ends agree on TLS."
            )
        return LinkError(text)


def read_token(path: Path | None) -> str | None:
    """The token in this file or, with no file, in the environment."""
    if path is None and not os.environ.get(TOKEN_VARIABLE):
        return None
    text = path.read_text("utf-8-sig", "replace") if path else os.environ[TOKEN_VARIABLE]
    token = text.strip()
    if not (0 < len(token) <= MAX_TOKEN_CHARACTERS and token.isprintable()):
        raise UserError(
            f"{path or TOKEN_VARIABLE} does not hold a token; "
            "put this device's token there alone, on one line of UTF-8."
        )
    return token


def positive(text: str) -> float:
    if not 0 < (number := float(text)) < 1e9:
        raise ValueError(text)
    return number


def add_endpoint_options(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    group = parser.add_argument_group("the server")
    group.add_argument(
        "--server",
        metavar="URL",
        default=DEFAULT_URL,
        required=required,
        help="tcp://HOST:PORT, tls://HOST:PORT or mqtt[s]://[USER@]HOST:PORT[/PREFIX]"
        + ("" if required else f" (default: {DEFAULT_URL})"),
    )
    group.add_argument(
        "--device", metavar="NAME", help="the device's name (default: its host name)"
    )
    for option, meaning in {
        "--token-file": f"holds the device's token or MQTT password (default: ${TOKEN_VARIABLE})",
        "--ca-file": "the authority that signed the server's certificate (default: the system's)",
        "--cert-file": "the device's own certificate",
        "--key-file": "its private key, if that is a separate file",
    }.items():
        group.add_argument(option, type=Path, metavar="FILE", help=meaning)
    group.add_argument(
        "--mqtt-client-id", metavar="ID", help="for a broker that prescribes one (default: random)"
    )
    group.add_argument(
        "--timeout",
        type=positive,
        metavar="S",
        default=TIMEOUT_S,
        help=f"seconds to wait for a reply before reconnecting (default: {TIMEOUT_S:g})",
    )


def endpoint_from_options(options: argparse.Namespace) -> Endpoint:
    endpoint = Endpoint(
        options.server,
        options.device or socket.gethostname(),
        read_token(options.token_file),
        options.ca_file,
        options.cert_file,
        options.key_file,
        options.timeout,
        options.mqtt_client_id,
    )
    if endpoint.token and not (endpoint.address.is_tls or is_loopback(endpoint.address.host)):
        note("The token travels unencrypted; outside a private network use tls:// or mqtts://.")
    return endpoint
