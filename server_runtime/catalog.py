"""The profiles in service, by tag, kept up to date with the exports on disk."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from fewbytes.engines import ENGINES
from fewbytes.errors import UserError
from fewbytes.packet import build_packet
from fewbytes.server_model import MANIFEST, ServedProfile
from server_runtime.model import Model, load_model
from server_runtime.watch import Stamp, stamp

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, slots=True)
class Route:
    folder: Path
    model: Model
    profile: ServedProfile
    payload_bytes: int
    flashed_classes: int
    is_outgrown: bool  # the classifier has more classes than that
    members: str  # of JSON, each after a comma: what every result says of where it came from


def _route(folder: Path, model: Model, profile: ServedProfile) -> Route:
    facts = {
        "profile": profile.name,
        "tag": f"{profile.tag:06x}",
        "classifier": model.classifier_id,
    }
    members = "," + json.dumps(facts, separators=(",", ":"))[1:-1]
    flashed = profile.flashed_classes
    is_outgrown = len(model.classes) > flashed
    return Route(folder, model, profile, profile.payload_bytes, flashed, is_outgrown, members)


def _exports(given: Path) -> list[Path]:
    """The folder itself, or the exports in it if it is a folder of exports."""
    inside = [] if (given / MANIFEST).exists() else sorted(given.glob(f"[!.]*/{MANIFEST}"))
    return [manifest.parent for manifest in inside] or [given]


def _files(export: Path) -> Iterator[Path]:
    # Not the engines, which the server itself writes there.
    return (path for path in export.glob("*") if path.name != ENGINES)


def _routes(models: dict[Path, Model]) -> dict[bytes, Route]:
    routes: dict[bytes, Route] = {}
    for folder, model in models.items():
        for profile in model.profiles:
            route = _route(folder, model, profile)
            other = routes.setdefault(build_packet(profile.tag, 0, b"")[:3], route)
            if other is not route:
                raise UserError(
                    f"Profile {profile.name} in {folder} and profile {other.profile.name} in "
                    f"{other.folder} share the tag {profile.tag:06x}; serve only one of them, "
                    "or train one again with another seed."
                )
    return routes


class Catalog:
    """load() may run in another thread: it only ever replaces routes as a whole."""

    def __init__(self, folders: Sequence[Path], backend: str = "auto") -> None:
        self.routes: dict[bytes, Route] = {}  # by a packet's first three bytes
        self.models: dict[Path, Model] = {}
        self.failed_loads = 0
        self._given, self._backend = folders, backend
        self._stamps: dict[Path, Stamp] = {}

    def _folders(self) -> list[Path]:
        return list(dict.fromkeys(export for given in self._given for export in _exports(given)))

    def files(self) -> list[Path]:
        return [path for folder in self._folders() for path in _files(folder)]

    def load(self) -> None:
        """Load the exports that changed. After the first call, one that fails stays as it was."""
        stamps = {folder: stamp(_files(folder)) for folder in self._folders()}
        models = {folder: model for folder, model in self.models.items() if folder in stamps}
        fresh = {}
        for folder in stamps:
            if stamps[folder] != self._stamps.get(folder):
                try:
                    fresh[folder] = load_model(folder, self._backend)
                except Exception as error:
                    self._refuse(folder, error)
        try:
            _routes(models | fresh)
            models |= fresh
        except UserError:
            for folder, model in fresh.items():
                try:
                    _routes(models | {folder: model})
                    models[folder] = model
                except UserError as error:
                    self._refuse(folder, error)
        if not models:
            raise UserError("No export is left to serve; put one back.")
        for folder in self.models.keys() - models.keys():
            log.info("No longer serving %s.", folder)
            del self._stamps[folder]
        for folder, model in models.items():
            if model is fresh.get(folder):
                self._stamps[folder] = stamps[folder]
                names = ", ".join(f"{each.name} (tag {each.tag:06x})" for each in model.profiles)
                log.info("Serving %s on %s: %s.", folder, model.backend.name, names)
                log.info("Classifier %s has %d classes.", model.classifier_id, len(model.classes))
        routes = _routes(models)
        for tag, route in self.routes.items():
            if tag not in routes:
                log.warning(
                    "No longer serving tag %s (%s of %s): devices that send it are now refused.",
                    tag.hex(),
                    route.profile.name,
                    route.folder,
                )
        self.models, self.routes = models, routes

    def _refuse(self, folder: Path, error: Exception) -> None:
        if not self.routes:
            raise error
        self.failed_loads += 1
        log.warning("%s was not loaded, and what was in service stays. %s", folder, error)
