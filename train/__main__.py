"""Fit a fleet: a learned projection for each profile, and one classifier that they share."""

from typing import Any

from fewbytes import cli
from train import options
from train.data.options import add_data_options, dataset_from_options
from train.devices import add_device_option, device_options
from train.model.architecture import add_architecture_options, architecture_from_options


def _parser() -> cli.Parser:
    parser = cli.Parser(
        "train",
        __doc__,
        "",
        "--data photos/ --d 4 6 10",
        "--data readings.csv --label state --bytes 4 6",
        "--data recordings/ --window 512 --spectrum --bytes 4",
        "--data mnist --classifier rp-cnn --bytes 16 --raw",
        "--device porch porch.npz d6 --device gate gate.npz 4bytes",
    )
    add = parser.add_argument
    add("--d", type=int, nargs="+", help="values a sample, for each profile (default: 4 6 10)")
    add(
        "--bytes",
        type=int,
        nargs="+",
        help="at most so many; the values and bits are chosen",
    )
    add("--bits", type=int, nargs="+", help="1 to 8, for all profiles or for each (with --d: 8)")
    add("--raw", action="store_true", help="a profile that sends the whole sample, to compare with")
    add_device_option(parser)
    options.add_projection_options(parser)
    options.add_fitting_options(parser)
    add(
        "--overwrite",
        action="store_true",
        help="replace a fleet, and keep it in earlier/",
    )
    add_data_options(parser)
    add_architecture_options(parser)
    return parser


def main() -> None:
    args = _parser().parse_args()
    common: dict[str, Any] = options.choices(args) | {
        "architecture": architecture_from_options(args),
        "overwrite": args.overwrite,
        "progress": True,
    }
    devices = device_options(args) if args.device else []

    from train.fleets import create_fleet
    from train.store import fleet_lock, require_writable

    with fleet_lock(args.fleet):  # refuse before the data is read
        require_writable(args.fleet, args.overwrite)
        if devices:
            fleet = create_fleet(args.fleet, [device.load(args) for device in devices], **common)
        else:
            data = dataset_from_options(args, args.data, args.test)
            sizes = {"d": args.d, "bits": args.bits, "payload_bytes": args.bytes, "raw": args.raw}
            fleet = create_fleet(args.fleet, data, **sizes, **common)
    options.print_profiles(fleet.profiles, args.json, fleet=str(args.fleet), **fleet.training)
    options.print_next_export(fleet.profiles[len(fleet.profiles) // 2], args.fleet)


if __name__ == "__main__":
    cli.run(main)
