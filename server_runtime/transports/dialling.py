"""What it takes to reach an MQTT broker: credentials, protocol version and session."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fewbytes.address import Address
from fewbytes.errors import UserError
from server_runtime.access import load_authority, load_identity
from server_runtime.settings import PASSWORD_VARIABLE, Broker

KEEPALIVE_S = 30


class Session(NamedTuple):
    client_id: str
    topic: str
    is_basic: bool  # MQTT 3.1.1 with QoS 0, else MQTT 5 with QoS 1
    expiry_s: int | None  # how long it outlives a connection; if None, each starts afresh


def tls_context(broker: Broker) -> ssl.SSLContext | None:
    if not broker.address.is_tls:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if broker.ca:
        load_authority(context, broker.ca)
    else:
        context.load_default_certs()
    if broker.cert:
        load_identity(context, broker.cert, broker.key)
    return context


def password(broker: Broker) -> str | None:
    if broker.password_file:
        if not broker.password_file.is_file():
            raise UserError(f"There is no {broker.password_file}; give a file with the password.")
        return broker.password_file.read_text("utf-8-sig", "replace").strip("\r\n")
    return os.environ.get(PASSWORD_VARIABLE) if broker.address.username else None


@contextmanager
def dialling(address: Address) -> Iterator[None]:
    """Says what a failure to connect means to the user."""
    if not address.port:
        raise UserError(f"No broker can be at {address}; give its port.")
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise UserError(
            f"The certificate of {address} is not trusted ({error.verify_message}); "
            "check the host's name, or give its issuer with --mqtt-ca."
        ) from None
    except OSError as error:
        raise UserError(
            f"No broker answers at {address} ({error.strerror or str(error) or 'timed out'}); "
            "start one, or check the URL."
        ) from None
