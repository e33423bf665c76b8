"""Who may open the page."""

from base64 import b64decode
from collections.abc import Mapping
from pathlib import Path

from fewbytes.errors import UserError
from server_runtime.access import Access, names_loopback
from server_runtime.settings import Settings
from server_runtime.tokens import digest, read_tokens
from server_runtime.watch import Watch

_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


def _token(authorization: str) -> str:
    """A script sends it as a bearer's, and a browser as the password."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() != "basic":
        return value.strip() if scheme.lower() == "bearer" else ""
    try:
        return b64decode(value).decode().rpartition(":")[2].strip()
    except ValueError:
        return ""


class Guard:
    def __init__(self, settings: Settings, access: Access) -> None:
        operators = settings.operators
        self.watches: list[Watch] = []
        self.takes_tokens = operators is not None
        self._access = access
        self._operators: dict[str, str] = {}
        # Only a server that asks nothing of devices is sure to be meant for this machine alone.
        # Any other may be on loopback behind a proxy, which need not say so.
        self._is_private = not (operators or settings.tokens or settings.client_ca)
        if operators:
            self.watches.append(Watch(lambda: [operators], lambda: self._load(operators)))
            if settings.tokens and operators.samefile(settings.tokens):
                raise UserError("--operators is the devices' file of tokens; make it another file.")

    def _load(self, path: Path) -> None:
        self._operators = read_tokens(path)

    def admits(self, headers: Mapping[str, str]) -> bool:
        if self._is_private:
            is_proxied = any(name in headers for name in _PROXY_HEADERS)
            return names_loopback(headers.get("host", "")) and not is_proxied
        token = _token(headers.get("authorization", ""))
        devices = self._access.tokens or {}
        return bool(token) and digest(token) in self._operators and digest(token) not in devices
