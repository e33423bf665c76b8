"""Train with each device's samples in a process of its own, which sends only z and labels.

On its own this starts torchrun on loopback. For several machines, run it under torchrun on each:
the process of rank 0 is the server, and the others are the devices in the order given.
"""

import argparse
import os
import sys
from dataclasses import asdict

from fewbytes import cli
from fewbytes.errors import UserError
from train import options
from train.data.options import add_data_options
from train.devices import DeviceOption, add_device_option, device_options
from train.fitting.recipe import Settings
from train.model.architecture import add_architecture_options, architecture_from_options

_MIN_TIMEOUT_S = 2


def _parser() -> cli.Parser:
    parser = cli.Parser(
        "train.split",
        __doc__,
        "--device porch porch.npz d6 --device gate gate.npz 4bytes",
        "--join --device shed shed.npz d8",
    )
    add = parser.add_argument
    add_device_option(parser)
    exclusive = parser.add_mutually_exclusive_group().add_argument
    exclusive("--join", action="store_true", help="add the devices to a fleet, which stays frozen")
    exclusive("--overwrite", action="store_true", help="replace an existing fleet and its exports")
    add(
        "--timeout",
        type=float,
        default=30,
        metavar="SECONDS",
        help="give up when another process is silent for this long (default: 30)",
    )
    add("--meeting", default="env://", help=argparse.SUPPRESS)
    options.add_fitting_options(parser)
    options.add_projection_options(parser)
    add_data_options(parser)
    add_architecture_options(parser)
    return parser


def _serve(args: argparse.Namespace, devices: list[DeviceOption], settings: Settings) -> None:
    from train.split.server import run_server

    fleet, traffic = run_server(
        [device.name for device in devices],
        args.fleet,
        architecture_from_options(args),
        settings,
        args.meeting,
        args.timeout,
        join=args.join,
        overwrite=args.overwrite,
    )
    rows = [asdict(each) for each in traffic]
    options.print_profiles(fleet.profiles, args.json, fleet=str(args.fleet), traffic=rows)
    for row in () if args.json else rows:
        line = "{device}: {up_bytes:,} bytes up and {down_bytes:,} down, in {steps:,} steps"
        print(line.format_map(row))
    options.print_next_export(fleet.profiles[0], args.fleet)


def main() -> int:
    parser = _parser()
    args = parser.parse_args()
    if not args.device:
        parser.error("give at least one --device")
    if not args.timeout >= _MIN_TIMEOUT_S:
        parser.error(f"--timeout must be at least {_MIN_TIMEOUT_S} seconds")
    devices, settings = device_options(args), Settings(**options.choices(args))
    architecture_from_options(args)
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        from train.split.launch import launch

        return launch("train.split", sys.argv[1:], [device.name for device in devices])

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if size != 1 + len(devices):
        raise UserError(
            f"torchrun started {size} processes; start {1 + len(devices)}, "
            "one for the server and one for each device."
        )
    if rank == 0:
        _serve(args, devices, settings)
    else:
        from train.fleets import checkpoint_file
        from train.split.device import run_device

        device = devices[rank - 1].load(args)
        path = checkpoint_file(args.fleet, f"split.{device.name}")
        run_device(device, settings, path, args.meeting, args.timeout)
    return 0


if __name__ == "__main__":
    cli.run(main)
