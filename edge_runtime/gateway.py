"""Forward the packets that a microcontroller writes to a serial port, and print their labels."""

import os
import signal
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from edge_runtime import output
from edge_runtime.default_spool import default_folder, mention_others
from edge_runtime.endpoint import add_endpoint_options, endpoint_from_options
from edge_runtime.link import Link
from edge_runtime.options import add_spool_options, add_spool_size
from edge_runtime.relay import Relay
from edge_runtime.spool import Spool
from fewbytes.cli import Parser, note, run
from fewbytes.device_model import load_device_model
from fewbytes.errors import UserError

_BAUD = 115200


def _port_chunks(path: str, baud: int) -> Iterator[bytes]:
    import serial

    try:
        port = serial.Serial(path, baud, exclusive=True)
    except (OSError, ValueError) as error:
        raise UserError(
            f"{path} does not open as a serial port ({error}); check the path, --baud, that you "
            "are in the group dialout, and that no other program has it open."
        ) from None
    note(f"Reading {path} at {baud} baud.")
    return iter(lambda: port.read(port.in_waiting or 1), b"")


def main() -> int:
    model = "--model fleet/device/d6"
    parser = Parser(
        "edge_runtime.gateway",
        __doc__,
        f"{model} /dev/ttyUSB0",
        f"{model} --server tls://hub.example:7461 --token-file token --jsonl /dev/ttyACM0",
    )
    parser.add_argument("port", metavar="PORT", help="a serial port, or - for its bytes on stdin")
    parser.add_argument(
        "--model",
        type=Path,
        action="append",
        required=True,
        metavar="DIR",
        help="the export that the firmware was built from; repeat it for several profiles",
    )
    parser.add_argument("--baud", type=int, default=_BAUD, help=f"default: {_BAUD}")
    parser.add_argument("--jsonl", action="store_true", help="print a JSON object for each sample")
    add_endpoint_options(parser)
    add_spool_options(parser)
    add_spool_size(parser)
    options = parser.parse_args()
    endpoint = endpoint_from_options(options)

    encoders = [load_device_model(folder).encoder for folder in options.model]
    if options.port == "-":
        chunks = iter(partial(os.read, sys.stdin.fileno(), 1 << 16), b"")
    else:
        chunks = _port_chunks(options.port, options.baud)
    folder = options.spool or default_folder(options.device, f"gateway {options.port}")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # to say what is left
    with Link(endpoint, options.patience) as link, Spool(folder, options.spool_mb) as spool:
        if not options.spool:
            mention_others(folder)
        relay = Relay(encoders, spool, link, options.port)
        counts = relay.counts
        try:
            (output.print_records if options.jsonl else output.print_labels)(relay.run(chunks))
        finally:
            note(
                f"Packets: {counts.classified:,} classified, {counts.refused:,} refused, "
                f"{counts.missing:,} missing, {counts.repeated:,} repeated. "
                f"Stretches of noise: {counts.noise:,}."
            )
    return 2 if counts.refused or not counts.classified else 0


if __name__ == "__main__":
    run(main)
