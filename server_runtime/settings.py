"""All that can be set about a server."""

from dataclasses import dataclass
from pathlib import Path

from fewbytes.address import DEFAULT_URL, Address, parse_address
from fewbytes.errors import UserError

DEFAULT_MODEL = Path("fleet/server")
LISTEN_SCHEMES = ("tcp", "tls", "http", "https")
BROKER_SCHEMES = ("mqtt", "mqtts")
PASSWORD_VARIABLE = "FEWBYTES_MQTT_PASSWORD"
MAX_WORKERS = 64
SESSION_EXPIRY_S = 7 * 24 * 3600


@dataclass(frozen=True)
class Broker:
    address: Address
    format: str = "fewbytes"  # or a key of lorawan.NETWORKS
    group: str = "fewbytes"  # servers of one group share the uplinks; if empty, each gets all
    password_file: Path | None = None  # else the password is in PASSWORD_VARIABLE
    ca: Path | None = None  # else the system's authorities
    cert: Path | None = None
    key: Path | None = None
    results_topic: str | None = None
    lorawan_port: int | None = None  # else every port
    downlinks: bool = False
    client_id: str | None = None  # else one that suits the session
    session_expiry: int | None = None  # seconds; else SESSION_EXPIRY_S, where a session is kept

    def __post_init__(self) -> None:
        if (self.ca or self.cert or self.key) and not self.address.is_tls:
            raise UserError(f"{self.address} would use no certificate; write mqtts:// for TLS.")
        if set(self.group) & set("/+#"):
            raise UserError(f"{self.group!r} cannot name a group; leave out /, + and #.")
        if set(self.results_topic or "") & set("+#"):
            raise UserError(f"The topic {self.results_topic!r} has a wildcard; leave it out.")
        if self.password_file and not self.address.username:
            raise UserError("A password needs a user; write the URL as mqtt://USER@HOST.")
        if self.key and not self.cert:
            raise UserError("--mqtt-key needs its certificate; give --mqtt-cert too.")
        if self.format == "fewbytes" and (self.downlinks or self.lorawan_port is not None):
            raise UserError("The LoRaWAN options need a network server; give --mqtt-format.")
        if self.lorawan_port is not None and not 1 <= self.lorawan_port <= 255:
            raise UserError(f"LoRaWAN carries no data on port {self.lorawan_port}; give 1 to 255.")
        if self.results_topic and self.format == "things-stack":
            raise UserError("The Things Stack's broker takes no results; give --results FILE.")
        name = self.client_id
        if name is not None and not (0 < len(name) <= 128 and name.isprintable()):
            raise UserError(f"{name!r} cannot be a client id; use 1 to 128 printable characters.")
        if self.session_expiry is not None and self.format != "chirpstack":
            raise UserError("Only --mqtt-format chirpstack keeps a session; leave out its expiry.")
        if not 0 <= (self.session_expiry or 0) < 2**32:
            raise UserError(f"--mqtt-session-expiry must be from 0 to {2**32 - 1} seconds.")


@dataclass(frozen=True)
class Settings:
    models: tuple[Path, ...] = (DEFAULT_MODEL,)
    backend: str = "auto"
    listen: tuple[Address, ...] = (parse_address(DEFAULT_URL),)
    broker: Broker | None = None
    tokens: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    client_ca: Path | None = None
    results: Path | None = None
    idle_timeout_s: float = 600
    max_connections: int = 16384
    operators: Path | None = None
    workers: int = 1  # processes

    @property
    def has_page(self) -> bool:
        return any(address.is_http for address in self.listen)

    def __post_init__(self) -> None:
        uses_tls = any(address.is_tls for address in self.listen)
        if (self.cert or self.key or self.client_ca) and not uses_tls:
            raise UserError("No listener would use the certificates; add --listen tls://HOST:PORT.")
        if self.tokens and not self.listen:
            raise UserError("Tokens guard only --listen; over MQTT, use the broker's own accounts.")
        if self.operators and not self.has_page:
            raise UserError("--operators guards the fleet page; add --listen http://HOST:PORT.")
        if not 1 <= self.workers <= MAX_WORKERS:
            raise UserError(f"--workers must be from 1 to {MAX_WORKERS}; give one for each core.")
        if self.workers > 1 and not self.listen:
            raise UserError("Workers share the ports of --listen; for MQTT, start more servers.")
        lorawan = self.broker if self.broker and self.broker.format != "fewbytes" else None
        if lorawan and not (self.results or lorawan.results_topic or lorawan.downlinks):
            raise UserError("The labels of LoRaWAN uplinks would go nowhere; give --results FILE.")
        if not (self.idle_timeout_s > 0 and self.max_connections > 0):
            raise UserError("--idle-timeout and --max-connections must be above zero.")
