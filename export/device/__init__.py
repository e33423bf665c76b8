"""Everything that a device needs of one profile. Quick to import."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from train.fleet import Fleet, Profile


def export_device(
    fleet: "Fleet",
    profile: "Profile | str",
    out: str | Path,
    *,
    target: str = "portable",
    c_name: str | None = None,
) -> dict[str, Any]:
    """Write the export of a profile, or of the one so named, and return its costs and errors."""
    from export.device.c_source import default_c_name
    from export.device.folder import write_device_folder

    if isinstance(profile, str):
        profile = fleet.profile(profile)
    if c_name is None:
        c_name = default_c_name(profile.name, [each.name for each in fleet.profiles])
    return write_device_folder(
        profile.encoder,
        Path(out),
        target=target,
        c_name=c_name,
        metrics=profile.flashed_metrics,
        max_flash=profile.training.get("max_flash"),
    )
