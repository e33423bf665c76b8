"""Install the edge runtime and a model on a Raspberry Pi, as a service.

The target is a running Pi (user@host), or the mounted boot partition of a card that Raspberry Pi
Imager has written. The service classifies the files that come to /var/spool/fewbytes on the Pi.
"""

import argparse
import re
import shlex
from pathlib import Path

from edge_runtime.endpoint import add_endpoint_options, endpoint_from_options
from edge_runtime.flash.boot import boot_files, write_boot_files
from edge_runtime.flash.bundle import Service, archive, bundle_files
from edge_runtime.flash.install import SERVICE, STEPS
from edge_runtime.flash.ssh import install_over_ssh, ssh_commands
from edge_runtime.options import add_input_options
from fewbytes.address import is_loopback
from fewbytes.cli import Parser, note, run
from fewbytes.errors import UserError

_HOST = re.compile(r"\w[\w.-]*@\w[\w.:%-]*")


def parse_options() -> argparse.Namespace:
    common = "--model fleet/device/d6 --server tls://hub.example:7461 --token-file token"
    parser = Parser(
        "edge_runtime.flash", __doc__, f"{common} pi@door.local", f"{common} /media/me/bootfs"
    )
    parser.add_argument("target", metavar="user@host | BOOT_FOLDER")
    add_input_options(parser)
    add_endpoint_options(parser, required=True)
    parser.add_argument(
        "--pipe", metavar="COMMAND", help="classify the raw frames that this writes on the Pi"
    )
    parser.add_argument(
        "--ssh",
        type=shlex.split,
        default=["ssh"],
        metavar="COMMAND",
        help='ssh with your own options, such as "ssh -p 2222"',
    )
    parser.add_argument("--dry-run", action="store_true", help="show every step, and do none")
    options = parser.parse_args()
    if options.pipe and options.delete:
        parser.error("--delete is for files, and --pipe reads none")
    if not options.pipe and (options.frame_shape or options.frame_dtype):
        parser.error("--frame-shape and --frame-dtype need --pipe")
    return options


def _service(options: argparse.Namespace) -> Service:
    passed_on = {
        "frame-shape": "x".join(map(str, options.frame_shape or ())),
        "frame-dtype": options.frame_dtype,
        "scale": options.scale,
        "spool-mb": options.spool_mb,
    }
    return Service(
        endpoint_from_options(options),
        options.device,
        options.runtime,
        options.pipe,
        options.delete,
        [f"--{name}={value}" for name, value in passed_on.items() if value],
    )


def _show(files: dict[str, bytes], steps: list[str]) -> None:
    print("Bundle these files:", *(f"  {name}" for name in files), sep="\n")
    print(f"The service's settings are {files['settings.json'].decode()}", *steps, sep="\n")
    print("On the Pi, as root, install.py will:", *(f"  {s}" for s in STEPS.values()), sep="\n")
    note("Next: the same command without --dry-run")


def main() -> None:
    options = parse_options()
    target, folder = options.target, Path(options.target)
    is_host = not folder.exists() and _HOST.fullmatch(target)
    if not (is_host or folder.exists()):
        raise UserError(f"{target} is not user@host and no such folder exists; check the target.")

    service = _service(options)
    files = bundle_files(Path(options.model), service)
    if is_loopback(host := service.endpoint.address.host):
        note(f"On the Pi, {host} means the Pi itself, not this computer.")
    bundle, journal = archive(files), ["journalctl", "--follow", "--unit", SERVICE]
    if is_host and options.dry_run:
        upload, install = map(shlex.join, ssh_commands(target, options.ssh))
        _show(files, [f"Send the bundle to the stdin of: {upload}", f"Run: {install}"])
    elif is_host:
        install_over_ssh(bundle, target, options.ssh)
        note(f"{SERVICE} is running.\nNext: {shlex.join([*options.ssh, target, *journal])}")
    elif options.dry_run:
        steps = [
            f"{'Rewrite' if (folder / name).exists() else 'Write'} {folder / name}"
            for name in boot_files(folder, bundle)
        ]
        _show(files, [*steps, "At first boot, first-boot.sh moves the bundle to /opt/fewbytes."])
    else:
        written = boot_files(folder, bundle)
        write_boot_files(folder, written)
        print(*(folder / name for name in written), sep="\n")
        note(f"Next: eject the card, boot the Pi online, and there run {shlex.join(journal)}")


if __name__ == "__main__":
    run(main)
