"""Measure a fleet through a real socket and server, and report how many bytes to send."""

import argparse
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from edge_runtime import AUTO
from edge_runtime.options import add_runtime_option
from fewbytes.cli import Parser, note, print_next, run
from fewbytes.errors import UserError
from harness.radios import parse_link
from server_runtime.backends import BACKENDS


def _percent(text: str) -> float:
    number = text.removesuffix("%")
    if not (number.replace(".", "", 1).isdecimal() and float(number) <= 100):
        raise argparse.ArgumentTypeError("give a percentage from 0 to 100, such as 2.5")
    return float(number)


def _parser() -> Parser:
    parser = Parser(
        "harness",
        __doc__,
        "",
        "--fleet faces --compare --link eu868-sf9",
        "--test north=north.npz south=south.npz",
        "--profile d6 --max-error 5 --no-report --json",
    )
    add = parser.add_argument
    add("--fleet", type=Path, default=Path("fleet"), metavar="DIR", help="default: ./fleet")
    for option, metavar, meaning in (
        ("--profile", "NAME", "measure only these (default: all)"),
        ("--test", "[NAME=]PATH", "labelled samples for all profiles or one (default: its own)"),
        ("--data", "[NAME=]PATH", "the training data for --compare, if it has moved"),
    ):
        add(option, nargs="+", action="extend", default=[], metavar=metavar, help=meaning)
    add("--compare", action="store_true", help="also train and score the baselines")
    add(
        "--link",
        metavar="RADIO[,DELAY]",
        help="model the latency of raw against projected on a radio: LoRaWAN as eu868-sf9 or "
        "us915-sf10, nb-iot, ble, ble-long, or a rate and a round trip as 9.6kbps,50ms",
    )
    add("--link-seconds", help=argparse.SUPPRESS)  # has no effect; scripts may still pass it
    add("--max-error", type=_percent, metavar="PERCENT", help="exit with 1 if a profile is above")
    page = parser.add_mutually_exclusive_group()
    page.add_argument("--report", type=Path, metavar="FILE.html", help="default: FLEET/report.html")
    page.add_argument("--no-report", action="store_true", help="write no page")
    add("--plot", type=Path, metavar="FILE.svg", help="also write the main plot by itself")
    add_runtime_option(parser)
    add("--backend", choices=BACKENDS, default=AUTO, help="what the server runs on")
    add("--json", action="store_true", help="print one JSON object")
    return parser


def _require_writable(path: Path | None, option: str, *suffixes: str) -> None:
    if path is None:
        return
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UserError(f"{path} is no {suffixes[0]} file; give {option} a name that ends so.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"{path} cannot be written; give {option} a place that can.")


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.data and not options.compare:
        parser.error("--data goes with --compare, and the samples to measure on with --test")
    radio = None if options.link is None else parse_link(options.link)

    from harness.advice import advise
    from harness.measure import Disagreement, measure
    from harness.report import write_plot, write_report
    from harness.samples import load_tests, parse_paths
    from harness.table import describe
    from train.store import REPORT, load_fleet

    fleet, progress, limit = load_fleet(options.fleet), sys.stderr.isatty(), options.max_error
    report = None if options.no_report else options.report or options.fleet / REPORT
    _require_writable(report, "--report", ".html", ".htm")
    _require_writable(options.plot, "--plot", ".svg")
    tests = load_tests(fleet, parse_paths(fleet, options.test, "--test"), options.profile)
    baselines = []
    if options.compare:
        from harness.comparison import compare_profiles

        data = parse_paths(fleet, options.data, "--data")
        baselines = compare_profiles(fleet, tests, data, progress=progress)
    runtimes = {"runtime": options.runtime, "backend": options.backend}
    try:
        measurement = measure(fleet, tests, radio=radio, progress=progress, **runtimes)
    except Disagreement as error:
        note(f"error: {error}")
        return 1
    measurement = replace(measurement, baselines=baselines)
    advice, title = advise(measurement, limit), options.fleet.resolve().name
    if report:
        write_report(report, fleet, measurement, title=title, max_error_percent=limit)
    if options.plot:
        write_plot(options.plot, measurement, title=title, max_error_percent=limit)

    over = [p for p in measurement.profiles if limit is not None and p.error_percent > limit]
    if options.json:
        summary = {
            "classes": fleet.classes,
            "recommended": advice.profile and advice.profile.name,
            "over_max_error": [profile.name for profile in over],
            "report": report and str(report),
        }
        print(json.dumps(measurement.to_json() | summary), flush=True)
    else:
        print(f"{describe(measurement)}\n\n{advice.headline}. {advice.reason}", flush=True)
    if report:
        note(f"Report: {report}")
    if over:
        errors = ", ".join(f"{p.name} ({p.wrong:,} of {p.test_samples:,} wrong)" for p in over)
        note(f"Above --max-error {limit:g}%: {errors}. --profile chooses which profiles count.")
        return 1
    chosen = advice.profile or measurement.profiles[0]
    print_next("export.device", "--fleet", options.fleet, "--profile", chosen.name)
    return 0


if __name__ == "__main__":
    run(main)
