"""Where the spool lies if the user does not say, and what becomes of others that lie there."""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from edge_runtime import STDIN
from edge_runtime.endpoint import Endpoint
from edge_runtime.spool import DATABASE, Spool
from fewbytes.cli import note
from fewbytes.errors import UserError

_RELEASED = "spool-" + "[0-9a-f]" * 12  # the first release's, whose key had the server in it


def _place(name: str, key: list[str | None]) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    digest = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:12]
    return state / "fewbytes" / f"{name}-{digest}"


def default_folder(device: str | None, source: str) -> Path:
    """One for each --device and source. Another server or host name does not change it."""
    return _place("spool-2", [device, source])


def adopt_released(spool: Spool, endpoint: Endpoint, source: str, tag: int, *, named: bool) -> None:
    """Take over what the first release left for this source, whichever server it was meant for.

    Its folders do not tell whose they are. So a device that was named with --device takes
    another server's spool of stdin only if there is no other that could be its own.
    """
    own = _place("spool", [endpoint.device, str(endpoint.address), source])
    folders = sorted(own.parent.glob(f"{_RELEASED}/{DATABASE}"))
    is_clear = source != STDIN or not named or len(folders) == 1
    for folder in (database.parent for database in folders):
        with suppress(UserError, OSError):  # in use, or damaged: it stays where it is
            with Spool(folder, wait_s=0) as old:
                if folder != own and not (is_clear and _is_for(old, source, tag)):
                    continue
                spool.merge(old)
            (folder / DATABASE).unlink()
            folder.rmdir()


def _is_for(spool: Spool, source: str, tag: int) -> bool:
    if source == STDIN:
        return STDIN in spool.sources() and spool.has_classes(tag)
    inside = f"{source}{os.sep}"
    return bool(spool.bookmarks(inside)) or any(s.startswith(inside) for s in spool.sources())


def mention_others(own: Path) -> None:
    """Say where samples wait that no running process will send."""
    for database in sorted(own.parent.glob(f"spool-*/{DATABASE}")):
        if (folder := database.parent) != own:
            with suppress(UserError, OSError), Spool(folder, wait_s=0) as other:
                if count := other.samples():
                    note(
                        f"{count:,} samples of another device name or source wait in {folder}; "
                        "send them with python -m edge_runtime, that --spool and their --device."
                    )
