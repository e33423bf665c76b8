"""Project samples on this device, send the few bytes to a server, and print its labels."""

import argparse
import json
import os
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from edge_runtime import STDIN
from edge_runtime.endpoint import Endpoint, LinkError, add_endpoint_options, endpoint_from_options
from edge_runtime.options import add_input_options, add_spool_options
from fewbytes.cli import Parser, note, print_next, run
from fewbytes.errors import UserError

if TYPE_CHECKING:
    from edge_runtime.projector import Projector

_UNREACHABLE = 75  # EX_TEMPFAIL
_MEMORY_SPOOL_MB = 0.5


def parse_options() -> argparse.Namespace:
    model = "--model fleet/device/d6"
    parser = Parser(
        "edge_runtime",
        __doc__,
        f"{model} samples.npy photo.jpg",
        f"{model} recording.wav",
        f"{model} --server tls://hub.example:7461 --token-file token --watch inbox --jsonl",
        f"{model} --frame-shape 480x640 - < camera.pipe",
    )
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a picture, a recording, a table, an array whose first axis counts samples, "
        "a folder or zip of those, or - for raw frames on stdin",
    )
    parser.add_argument(
        "--watch", metavar="DIR", help="classify the files that are in this folder or come to it"
    )
    add_input_options(parser)
    add_endpoint_options(parser)
    add_spool_options(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object at the end")
    form.add_argument("--jsonl", action="store_true", help="print a JSON object for each sample")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--self-test", action="store_true", help="only test and time the projection")
    only.add_argument(
        "--check", action="store_true", help="only ask the server whether it accepts this device"
    )
    options = parser.parse_intermixed_args()
    if options.watch and (options.inputs or options.json):
        parser.error("--watch never ends, so it takes neither an INPUT nor --json")
    if options.delete and not options.watch:
        parser.error("--delete needs --watch")
    reads_files = (options.inputs or options.watch) and STDIN not in options.inputs
    if reads_files and (options.frame_shape or options.frame_dtype):
        parser.error(f"--frame-shape and --frame-dtype describe stdin, which is the INPUT {STDIN}")
    if not any((options.inputs, options.watch, options.spool, options.self_test, options.check)):
        parser.error("give an INPUT or --watch")
    return options


def _tell_systemd_ready() -> None:
    if place := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(b"READY=1", "\0" + place[1:] if place[0] == "@" else place)


def _check(projector: "Projector", endpoint: Endpoint) -> int:
    import ssl

    from edge_runtime.client import Client
    from edge_runtime.link import Link
    from fewbytes.packet import FrameError

    try:
        with Link(endpoint) as link:
            Client(projector, link).check()
    except LinkError as error:
        has_answered = isinstance(error.__cause__, ConnectionError | ssl.SSLError | FrameError)
        if has_answered and not isinstance(error.__cause__, ConnectionRefusedError):
            raise
        note(str(error))
        return _UNREACHABLE
    note(f"{endpoint.address} accepts device {endpoint.device!r} and its weights.")
    return 0


def _classify(options: argparse.Namespace, projector: "Projector", endpoint: Endpoint) -> None:
    from edge_runtime import output
    from edge_runtime.default_spool import adopt_released, default_folder, mention_others
    from edge_runtime.inputs import Reader
    from edge_runtime.link import Link
    from edge_runtime.pipeline import classify_stream
    from edge_runtime.spool import Spool

    encoder = projector.encoder
    reader = Reader(encoder.preparation, options.scale, options.frame_dtype, options.frame_shape)
    inputs = reader.expand(options.inputs)
    watched = Path(options.watch).resolve() if options.watch else None
    if watched and not watched.is_dir():
        raise UserError(f"{options.watch} is not a folder; make it, or check the path.")
    source = str(watched or STDIN)
    is_default = not options.spool and (watched or STDIN in options.inputs)  # files can be reread
    folder = default_folder(options.device, source) if is_default else options.spool
    with ExitStack() as stack:
        if watched:
            from edge_runtime.watch.folder import Watcher
            from edge_runtime.watch.worker import Worker

            worker = stack.enter_context(Worker(reader))
        link = stack.enter_context(Link(endpoint, options.patience))
        spool = stack.enter_context(Spool(folder, options.spool_mb if folder else _MEMORY_SPOOL_MB))
        if is_default:
            adopt_released(spool, endpoint, source, encoder.tag, named=bool(options.device))
            mention_others(folder)
        blocks = reader.read(inputs)
        if watched:
            blocks = Watcher(watched, reader, worker, spool, options.delete).blocks()
        results = classify_stream(blocks, projector, spool, link)
        _tell_systemd_ready()
        if options.json:
            output.print_object(results, {"profile": encoder.name, "runtime": projector.runtime})
        else:
            (output.print_records if options.jsonl else output.print_labels)(results)


def main() -> int:
    options = parse_options()
    endpoint = endpoint_from_options(options)
    # A projection is too small to share out, and each idle BLAS thread costs time and memory.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from edge_runtime.projector import load_projector

    projector = load_projector(options.model, options.runtime)
    passed = f"Profile {projector.encoder.name} passed its self-test on {projector.runtime}"
    if options.self_test:
        took_us = projector.time_us()
        fields = {"profile": projector.encoder.name, "runtime": projector.runtime}
        in_words = f"{passed}: {took_us:.1f} µs a sample."
        print(json.dumps({**fields, "projection_us": took_us}) if options.json else in_words)
        return 0
    note(f"{passed}.")
    if options.check:
        return _check(projector, endpoint)
    _classify(options, projector, endpoint)
    print_next("edge_runtime.flash", "--model", options.model, "--server", "URL", "user@host")
    return 0


if __name__ == "__main__":
    run(main)
