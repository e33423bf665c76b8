"""Train a new classifier behind the devices as they are: no tag and no device export changes.

It learns new classes and corrections from raw samples, from logged results that a table names,
or from both. The fleet keeps its training payloads, so the first data need not be there.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from fewbytes import cli
from fewbytes.errors import UserError
from train import options

if TYPE_CHECKING:
    from train.relearn.changes import Change

_TEACHING = ("data", "test", "device", "results", "labels", "unknown_percent", "effort")


def _parser() -> cli.Parser:
    parser = cli.Parser(
        "train.relearn",
        __doc__,
        "--data more-photos/",
        "--results results.jsonl --labels labels.csv",
        "--undo",
    )
    add = parser.add_argument
    add("--data", type=Path, metavar="PATH", help="raw samples, laid out as the fleet's data was")
    add("--test", type=Path, metavar="PATH", help="test samples (default: the data's own, if any)")
    add(
        "--device",
        action="append",
        nargs=2,
        metavar=("NAME", "PATH"),
        help="raw samples for a device that has data of its own; repeat it",
    )
    add("--results", type=Path, nargs="+", metavar="FILE", help="what a server's --results wrote")
    add("--labels", type=Path, metavar="FILE", help="a table of device, from, to and label")
    add("--undo", action="store_true", help="go back to the classifier before the last relearning")
    add(
        "--force",
        action="store_true",
        help="accept a clearly worse classifier, or a new class named almost like another",
    )
    options.add_learning_options(parser, effort=None)
    return parser


def _print_errors(changes: Sequence["Change"]) -> None:
    rows: list[list[object]] = [["profile", "classes", "samples", "error before", "after"]]
    for each in changes:
        for title, own in (("old", each.old), ("new", each.new)):
            if own:
                errors = (f"{x:.2f}%" for x in (own.before_percent, own.after_percent))
                rows.append([each.profile, title, f"{own.samples:,}", *errors])
            elif title == "old" or each.learned:
                rows.append([each.profile, title, "none to test on", "", ""])
    print(cli.table(rows))


def _print_classes(changes: Sequence["Change"]) -> None:
    from fewbytes.files.columns import list_names

    learned = {name for each in changes for name in each.learned}
    for each in changes:
        if each.learned:
            print(f"{each.profile} has learned {list_names([*map(repr, each.learned)])}.")
        if missed := [repr(name) for name in each.untaught if name in learned]:
            print(
                f"{each.profile} has no samples of {list_names(missed)}, so it never answers that."
            )


def _undo(args: argparse.Namespace) -> dict[str, object]:
    from train.relearn.history import undo_relearning

    if given := [name for name in _TEACHING if getattr(args, name) is not None]:
        raise UserError(f"--undo learns nothing; leave out --{given[0].replace('_', '-')}.")
    fleet = undo_relearning(args.fleet)
    if not args.json:
        print(f"The fleet has the classifier {fleet.classifier_id} again.")
    return {"classifier": fleet.classifier_id, "classes": fleet.classes}


def _relearn(args: argparse.Namespace) -> dict[str, object]:
    from train.relearn.relearning import ClearlyWorse, relearn_fleet

    if len(devices := dict(args.device or ())) < len(args.device or ()):
        raise UserError("A --device is named twice; put its samples in one place.")
    names = ("test", "labels", "unknown_percent", "effort", "seed", "force")
    choices = {name: getattr(args, name) for name in names} | {"results": args.results or ()}
    try:
        done = relearn_fleet(args.fleet, args.data, devices=devices, progress=True, **choices)
    except ClearlyWorse as refusal:
        if not args.json:
            _print_errors(refusal.changes)
        raise
    if not args.json:
        _print_errors(done.changes)
        _print_classes(done.changes)
        print(f"The fleet's classifier is now {done.fleet.classifier_id}.")
    changes = [asdict(each) for each in done.changes]
    return {
        "classifier": done.fleet.classifier_id,
        "classes": done.fleet.classes,
        "profiles": changes,
    }


def main() -> None:
    args = _parser().parse_args()
    outcome = _undo(args) if args.undo else _relearn(args)
    if args.json:
        print(json.dumps({"fleet": str(args.fleet), **outcome}))
    cli.print_next("export.server", *options.fleet_arguments(args.fleet))


if __name__ == "__main__":
    cli.run(main)
