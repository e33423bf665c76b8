"""The fleet that a newcomer gets without asking for one."""

from pathlib import Path

from fewbytes.cli import note
from train.store import DEFAULT_FLEET, FLEET, require_writable


def fleet_folder(given: Path | None) -> Path:
    """The folder that --fleet names; with none, ./fleet, trained first if it is not there."""
    if given is None and not (DEFAULT_FLEET / FLEET).exists():
        require_writable(DEFAULT_FLEET, overwrite=False)
        note(
            f"There is no ./{DEFAULT_FLEET} yet, so a demo fleet is trained first, on the digits "
            "that ship with scikit-learn. For your own data, run python -m train --data PATH."
        )
        from train.data.loading import load_dataset
        from train.fleets import create_fleet

        create_fleet(DEFAULT_FLEET, load_dataset(), progress=True)
    return given or DEFAULT_FLEET
