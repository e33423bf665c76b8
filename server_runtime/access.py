"""Who may send packets: tokens, TLS, and the rule for addresses that others can reach."""

import re
import socket
import ssl
from pathlib import Path
from typing import Any

from fewbytes.address import Address, is_loopback
from fewbytes.errors import UserError
from server_runtime.settings import Settings
from server_runtime.tokens import read_tokens
from server_runtime.watch import Watch


def names_loopback(host_header: str) -> bool:
    """Another site's page can reach loopback through a name of its own that points there."""
    return is_loopback(re.sub(r":\d+$", "", host_header).strip("[]").lower())


def hosts_to_bind(address: Address, settings: Settings) -> list[str]:
    """The host's numeric addresses, so that what is bound is what was checked."""
    if address.is_tls and not settings.cert:
        raise UserError(f"{address} needs a certificate; give --cert and --key.")
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    except socket.gaierror:
        raise UserError(f"The host in {address} is unknown; give one of this machine's.") from None
    hosts = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    is_guarded = settings.tokens or (address.is_tls and settings.client_ca)
    if not is_guarded and not all(map(is_loopback, hosts)):
        raise UserError(
            f"Other machines could reach {address}, so it needs --tokens (see python -m "
            "server_runtime.tokens --help), or TLS with --client-ca."
        )
    return hosts


def load_identity(context: ssl.SSLContext, cert: Path, key: Path | None) -> None:
    try:
        context.load_cert_chain(cert, key, password="")  # with no password, OpenSSL would prompt
    except OSError:
        raise UserError(
            f"{cert} and {key or 'the key in it'} are not a certificate and its unencrypted key; "
            "give both as PEM files."
        ) from None


def load_authority(context: ssl.SSLContext, ca: Path) -> None:
    try:
        context.load_verify_locations(ca)
    except OSError:
        raise UserError(f"{ca} holds no certificate; give the authority's PEM file.") from None


def certified_name(certificate: dict[str, Any] | None) -> str | None:
    """The common name in a client's verified certificate, or else its serial number."""
    if not certificate:
        return None
    subject = dict(pair for part in certificate["subject"] for pair in part)
    return str(subject.get("commonName") or certificate["serialNumber"])


class Access:
    """The credentials in force. Poll the watches to follow new tokens and a renewed certificate."""

    def __init__(self, settings: Settings) -> None:
        self.tokens: dict[str, str] | None = None  # device names by digest; None if none is needed
        self.tls: ssl.SSLContext | None = None
        self.watches: list[Watch] = []
        self._settings = settings
        if tokens := settings.tokens:
            self.watches.append(Watch(lambda: [tokens], lambda: self._load_tokens(tokens)))
        if settings.cert:
            paths = [path for path in (settings.cert, settings.key, settings.client_ca) if path]
            self.watches.append(Watch(lambda: paths, self._load_tls))

    def _load_tokens(self, path: Path) -> None:
        self.tokens = read_tokens(path)

    def _load_tls(self) -> None:
        settings = self._settings
        assert settings.cert
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        load_identity(context, settings.cert, settings.key)
        if settings.client_ca:
            load_authority(context, settings.client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
        if self.tls is None:
            self.tls = context
        else:  # listeners keep their first context, so each handshake switches to the newest
            self.tls.sni_callback = lambda connection, *_: setattr(connection, "context", context)
