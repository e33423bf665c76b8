"""Give a fleet one more profile. The classifier and every other profile stay as they are.

With --name, the profile is for a device with data of its own. Without, it is trained on the
fleet's data, or on --data read in the same way, and measured on the fleet's test part.
"""

import argparse
from typing import TYPE_CHECKING

from fewbytes import cli
from fewbytes.errors import UserError
from train import options
from train.data.options import READING_OPTIONS, add_data_options, dataset_from_options
from train.devices import Device, require_names

if TYPE_CHECKING:
    from train.fleet import Profile


def _parser() -> cli.Parser:
    parser = cli.Parser(
        "train.add_device",
        __doc__,
        "--d 8",
        "--bytes 4 --max-flash 20000",
        "--name shed --data shed.npz --d 6",
    )
    add, size = parser.add_argument, parser.add_mutually_exclusive_group(required=True).add_argument
    size("--d", type=int, help="values a sample")
    size("--bytes", type=int, help="a payload of at most so many; the values and bits are chosen")
    add("--bits", type=int, help="of each value, 1 to 8 (with --d: 8)")
    add("--name", help="of a device with --data of its own")
    options.add_projection_options(parser)
    options.add_fitting_options(parser)
    add_data_options(parser)
    return parser


def _add_named(args: argparse.Namespace) -> "Profile":
    from train.fleets import add_devices
    from train.store import load_fleet

    require_names([args.name], [profile.name for profile in load_fleet(args.fleet).profiles])
    if args.data is None:
        raise UserError(f"Device {args.name} needs samples of its own; give them with --data.")
    data = dataset_from_options(args, args.data, args.test)
    device = Device(args.name, data, args.d, args.bits, args.bytes)
    return add_devices(args.fleet, [device], **options.choices(args), progress=True)[0]


def _add_common(args: argparse.Namespace) -> "Profile":
    from train.fleets import add_profile

    for option in ("test", *READING_OPTIONS, "spectrum", "projection", "front_end"):
        if getattr(args, option):
            raise UserError(
                f"The fleet settles --{option.replace('_', '-')}; leave it out, or give a --name."
            )
    return add_profile(
        args.fleet,
        args.d,
        args.bits,
        payload_bytes=args.bytes,
        data=args.data,
        max_flash=args.max_flash,
        effort=args.effort,
        seed=args.seed,
        unknown_percent=args.unknown_percent,
        progress=True,
    )


def main() -> None:
    args = _parser().parse_args()
    profile = _add_common(args) if args.name is None else _add_named(args)
    options.print_profiles([profile], args.json, fleet=str(args.fleet))
    options.print_next_export(profile, args.fleet)


if __name__ == "__main__":
    cli.run(main)
