"""Devices that have data of their own, as users name and size them. Quick to import."""

import argparse
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fewbytes.errors import UserError

if TYPE_CHECKING:
    from train.data.datasets import Dataset

MAX_DEVICES = 128
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
_SIZE = re.compile(r"d(?P<d>[0-9]+)(b(?P<bits>[0-9]+))?|(?P<bytes>[0-9]+)bytes?", re.IGNORECASE)


@dataclass(frozen=True)
class Device:
    """Its profile takes its name, and has d values or fills payload_bytes."""

    name: str
    data: "Dataset"
    d: int | None = None
    bits: int | None = None
    payload_bytes: int | None = None

    def __post_init__(self) -> None:
        if (self.d is None) == (self.payload_bytes is None):
            raise UserError(f"Device {self.name} needs a size; give either d or payload_bytes.")


def require_names(names: Sequence[str], taken: Collection[str] = ()) -> None:
    """A name becomes a folder, which some systems read without regard to case, and a C name."""
    if not 0 < len(names) <= MAX_DEVICES:
        raise UserError(f"One fit takes 1 to {MAX_DEVICES} devices; add any more afterwards.")
    seen = {name.lower() for name in taken}
    for name in names:
        if not _NAME.fullmatch(name):
            raise UserError(
                f"{name!r} cannot name a device; use up to 40 of A to Z, a to z, 0 to 9, - and _, "
                "starting with a letter or a digit."
            )
        if re.fullmatch(r"raw|d\d+(b\d)?", name.lower()):
            raise UserError(f"The name {name} is kept for a profile of that size; give another.")
        if name.lower() in seen:
            raise UserError(f"There is already a device {name}; give each a name of its own.")
        seen.add(name.lower())


@dataclass(frozen=True)
class DeviceOption:
    """One --device, whose files are not read yet."""

    name: str
    path: Path
    test: Path | None
    sizes: tuple[int | None, ...]  # d, bits and payload_bytes

    def load(self, args: argparse.Namespace) -> Device:
        from train.data.options import dataset_from_options

        return Device(self.name, dataset_from_options(args, self.path, self.test), *self.sizes)


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        action="append",
        nargs="+",
        metavar=("NAME PATH SIZE", "TEST"),
        help="a device with data of its own, where SIZE is like d6, d16b3 or 4bytes; repeat it",
    )


def device_options(args: argparse.Namespace) -> list[DeviceOption]:
    for other in ("data", "test", "d", "bytes", "bits", "raw"):
        if getattr(args, other, None):
            raise UserError(f"Each --device has its own data and size; leave out --{other}.")
    devices = []
    for words in args.device:
        if len(words) not in (3, 4) or not (size := _SIZE.fullmatch(words[2])):
            raise UserError(
                f"--device {' '.join(words)} is not a name, a path and a size; give it as in "
                "--device porch porch.npz d6, where the size may also be like d16b3 or 4bytes."
            )
        name, path, _, *test = words
        sizes = tuple(int(text) if text else None for text in size.group("d", "bits", "bytes"))
        devices.append(DeviceOption(name, Path(path), Path(*test) if test else None, sizes))
    require_names([device.name for device in devices])
    return devices
