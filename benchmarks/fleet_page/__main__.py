"""What the fleet page costs in time and memory, how well it tells drift, or its picture."""

import tempfile
from pathlib import Path

from benchmarks.fleet_page.costs import costs
from benchmarks.fleet_page.drift import flagged
from benchmarks.fleet_page.picture import take_picture
from fewbytes import cli
from train.store import load_fleet


def main() -> None:
    examples = "", "--drift build/signals/activity-0", "--picture docs/images/fleet-page.png"
    parser = cli.Parser("benchmarks.fleet_page", __doc__, *examples)
    parser.add_argument("--devices", type=int, default=10_000, help="in the record")
    parser.add_argument("--senders", type=int, default=64, help="connections to each real server")
    parser.add_argument("--rounds", type=int, default=10, help="of load on those servers")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--drift", type=Path, metavar="FLEET", help="count the devices that would be flagged")
    instead("--picture", type=Path, metavar="PNG", help="photograph the page, with Chromium")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "work"
        if args.picture:
            take_picture(folder, args.picture)
        elif args.drift:
            print(cli.table(flagged(load_fleet(args.drift), folder)))
        else:
            print(cli.table(costs(folder, args.devices, args.senders, args.rounds)))


if __name__ == "__main__":
    cli.run(main)
