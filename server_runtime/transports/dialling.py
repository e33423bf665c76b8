"""Opening a connection to an MQTT broker: credentials, protocol version and session."""

import os
import ssl
from typing import NamedTuple

from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from fewbytes.errors import UserError
from server_runtime.access import load_authority, load_identity
from server_runtime.settings import PASSWORD_VARIABLE, Broker

WINDOW = 1024  # messages that are unacknowledged, in either direction
MAX_MESSAGE_BYTES = 1 << 17
_KEEPALIVE_S = 30


class Session(NamedTuple):
    client_id: str
    topic: str
    is_basic: bool  # MQTT 3.1.1 with QoS 0, else MQTT 5 with QoS 1
    expiry_s: int | None  # how long it outlives a connection; if None, each starts afresh


def _tls(broker: Broker) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if broker.ca:
        load_authority(context, broker.ca)
    else:
        context.load_default_certs()
    if broker.cert:
        load_identity(context, broker.cert, broker.key)
    return context


def _password(broker: Broker) -> str | None:
    if broker.password_file:
        if not broker.password_file.is_file():
            raise UserError(f"There is no {broker.password_file}; give a file with the password.")
        return broker.password_file.read_text("utf-8-sig", "replace").strip("\r\n")
    return os.environ.get(PASSWORD_VARIABLE)


def dial(broker: Broker, session: Session) -> Client:
    """A client that has asked to connect. It blocks, and leaves the broker's answer unread."""
    address = broker.address
    if not address.port:
        raise UserError(f"No broker can be at {address}; give its port.")
    client = Client(
        CallbackAPIVersion.VERSION2,
        session.client_id,
        protocol=MQTTv311 if session.is_basic else MQTTv5,
        reconnect_on_failure=False,
        manual_ack=True,
    )
    client.max_inflight_messages = 0  # paho ignores the broker's Receive Maximum; the link does not
    if address.is_tls:
        client.tls_set_context(_tls(broker))
    place = address.host, address.port, _KEEPALIVE_S
    try:
        if address.username:
            client.username_pw_set(address.username, _password(broker))
        if session.is_basic:
            client.connect(*place)
        else:
            terms = Properties(PacketTypes.CONNECT)
            terms.ReceiveMaximum, terms.MaximumPacketSize = WINDOW, MAX_MESSAGE_BYTES
            terms.SessionExpiryInterval = session.expiry_s or 0
            client.connect(*place, clean_start=session.expiry_s is None, properties=terms)
    except ssl.SSLCertVerificationError as error:
        raise UserError(
            f"The certificate of {address} is not trusted ({error.verify_message}); "
            "check the host's name, or give its issuer with --mqtt-ca."
        ) from None
    except OSError as error:
        raise UserError(
            f"No broker answers at {address} ({error.strerror or error}); start one, or "
            "check the URL."
        ) from None
    return client
