"""List a fleet's profiles, or retire one."""

from fewbytes import cli
from train import options
from train.store import load_fleet, retire_profile


def main() -> None:
    parser = cli.Parser("train.profiles", __doc__, "", "--retire d4")
    parser.add_argument(
        "--retire",
        metavar="PROFILE",
        help="move it to the fleet's retired/ folder; the next server export leaves it out",
    )
    options.add_fleet_options(parser)
    args = parser.parse_args()

    if args.retire is not None:
        cli.note(f"Retired {args.retire}; it is kept in {retire_profile(args.fleet, args.retire)}.")
    options.print_profiles(load_fleet(args.fleet).profiles, args.json, fleet=str(args.fleet))
    following = "export.server" if args.retire else "harness"
    cli.print_next(following, *options.fleet_arguments(args.fleet))


if __name__ == "__main__":
    cli.run(main)
