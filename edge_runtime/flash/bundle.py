"""All that a Pi needs, as one tar archive."""

import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from edge_runtime import AUTO, NUMPY
from edge_runtime.endpoint import Endpoint
from edge_runtime.projector import load_projector
from fewbytes import device_model, storage
from fewbytes.files.samples import libraries
from fewbytes.packet import require_device_name

HERE = Path(__file__).parent
_SCRIPTS = ("install.py", "run.py", "fewbytes-edge.service", "fewbytes-install.service")
_MODEL = (device_model.MANIFEST, device_model.ARRAYS, device_model.TFLITE)


@dataclass(frozen=True)
class Service:
    """What the runtime does on the Pi."""

    endpoint: Endpoint
    device: str | None = None  # None is the Pi's host name
    runtime: str = AUTO
    pipe: str | None = None  # a shell command that writes raw frames; None watches the inbox
    delete: bool = False  # each file in the inbox, once it is in the spool
    options: Sequence[str] = ()  # further ones for python -m edge_runtime


def _package(name: str) -> dict[str, bytes]:
    folder = Path(import_module(name).__path__[0])
    place = f"lib/{name.replace('.', '/')}"
    return {f"{place}/{path.name}": path.read_bytes() for path in sorted(folder.glob("*.py"))}


def bundle_files(model: Path, service: Service) -> dict[str, bytes]:
    """Each file's name and content. What would fail on the Pi fails here first, if it can."""
    endpoint = service.endpoint
    preparation = load_projector(model, NUMPY).encoder.preparation
    storage.verify(model, *_MODEL)
    endpoint.tls_context()
    certificates = {"ca": endpoint.ca_file, "cert": endpoint.cert_file, "key": endpoint.key_file}
    private = {name: path.read_bytes() if path else b"" for name, path in certificates.items()}
    private["token"] = (endpoint.token or "").encode()
    options = [f"--server={endpoint.url}", f"--timeout={endpoint.timeout_s}", *service.options]
    if endpoint.mqtt_client_id:
        options.append(f"--mqtt-client-id={endpoint.mqtt_client_id}")
    if service.device:
        options.append(f"--device={require_device_name(service.device)}")
    settings = {
        "runtime": service.runtime,
        "libraries": libraries(preparation),
        "options": options,
        "private": [name for name, content in private.items() if content],
        "pipe": service.pipe,
        "delete": service.delete,
    }
    files = {"settings.json": json.dumps(settings, indent=1).encode()}
    files |= {name: (HERE / name).read_bytes() for name in _SCRIPTS}
    files |= {f"model/{name}": (model / name).read_bytes() for name in (*_MODEL, storage.CHECKSUMS)}
    files |= {f"private/{name}": content for name, content in private.items()}
    files |= _package("fewbytes") | _package("fewbytes.files") | _package("fewbytes.front_ends")
    files |= _package("edge_runtime") | _package("edge_runtime.watch")
    if endpoint.address.is_mqtt:  # Bookworm's own is too old
        files |= _package("paho") | _package("paho.mqtt")
    return files


def archive(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o600
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
