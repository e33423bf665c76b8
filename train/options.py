"""Options and output that the training commands share. Quick to import."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewbytes import cli
from train.fitting.recipe import EFFORTS, FRONT_END_CHOICES, PROJECTIONS

if TYPE_CHECKING:
    from train.fleet import Profile


def add_fleet_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--fleet", type=Path, default=Path("fleet"), metavar="DIR", help="default: ./fleet")
    add("--json", action="store_true", help="print the result as one JSON object")


def add_fitting_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--max-flash",
        type=int,
        metavar="BYTES",
        help="the most flash that a profile's constants may take on the device; W is pruned to fit",
    )
    add_learning_options(parser)


def add_learning_options(parser: argparse.ArgumentParser, effort: str | None = "normal") -> None:
    add = parser.add_argument
    add(
        "--unknown-percent",
        type=float,
        metavar="P",
        help="the share of good samples that may be answered with ? (default: the fleet's, or 2)",
    )
    add(
        "--effort",
        choices=EFFORTS,
        default=effort,
        help=f"trades time for error (default: {effort or 'as the fleet was trained'})",
    )
    add("--seed", type=int, default=0, help="the same seed gives the same result (default: 0)")
    add_fleet_options(parser)


def add_projection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--projection",
        choices=PROJECTIONS,
        help="learned (the default), or one of scikit-learn's, frozen, to compare with",
    )
    parser.add_argument(
        "--front-end",
        choices=FRONT_END_CHOICES,
        help="what stands between a signal and W (default: auto, chosen on validation data)",
    )
    parser.add_argument(
        "--spectrum",
        nargs="?",
        const=True,
        type=int,
        metavar="FRAME",
        help="project each window's log spectrum, with no trials, in frames of this many "
        "readings (a power of two; default: chosen from the window)",
    )


def choices(args: argparse.Namespace) -> dict[str, Any]:
    """The fitting and projection options, as fields of Settings."""
    names: tuple[str, ...] = ("effort", "seed", "max_flash", "projection", "spectrum", "front_end")
    names += ("unknown_percent",)
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def fleet_arguments(folder: Path) -> list[str]:
    """What the next command needs to find this fleet."""
    return [] if folder == Path("fleet") else ["--fleet", str(folder)]


def print_next_export(profile: "Profile", folder: Path) -> None:
    d = profile.encoder.d
    picked = ["--d", str(d)] if profile.name == f"d{d}" else ["--profile", profile.name]
    cli.print_next("export.device", *picked, *fleet_arguments(folder))


def print_profiles(profiles: Sequence["Profile"], as_json: bool, **more: Any) -> None:
    rows = [
        {
            "name": profile.name,
            "d": profile.encoder.d,
            "bits": profile.encoder.bits,
            "payload_bytes": profile.encoder.payload_bytes,
            "tag": f"{profile.encoder.tag:06x}",
            **(asdict(profile.metrics) if profile.metrics else {}),
        }
        for profile in profiles
    ]
    if as_json:
        print(json.dumps({**more, "profiles": rows}))
        return
    lines: list[list[object]] = [["profile", "values", "bits", "bytes", "tag", "test error", "?"]]
    for row in rows:
        cells = [row[key] for key in ("name", "d", "bits", "payload_bytes", "tag")]
        scores = "{error_percent:.2f}% of {test_samples:,}", "{unknown_percent:.1f}%"
        scores = scores if "test_samples" in row else ("no test part", "")
        lines.append([*cells, *(score.format(**row) for score in scores)])
    print(cli.table(lines))
