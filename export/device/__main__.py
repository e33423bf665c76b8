"""Export one profile for the device: an int8 .tflite, a C library, a manifest and a self-test."""

import json
from pathlib import Path
from typing import Any

from export.device import export_device
from export.device.speeds import STREAMED_PIECE
from export.device.targets import TARGETS
from fewbytes import cli

_NAMED_CHANNELS = 8


def _summary(report: dict[str, Any]) -> str:
    lines = ["Profile {profile} for {target}, in {out}", "  input          {input}"]
    core = " on a Cortex-M0" if report["target"] == "portable" else ""
    if report.get("unused_readings"):
        channels = report["unused_channels"]
        report = report | {"named": ", ".join(channels[:_NAMED_CHANNELS])}
        more = len(channels) - _NAMED_CHANNELS
        lines.append(
            "  not needed     {unused_readings:,} of the {readings:,} readings"
            + (", with all of {named}" if channels else "")
            + (f" and {more:,} more" if more > 0 else "")
            + f"; see {report['c_name'].upper()}_NEEDED_MASK"
        )
    if "c_name" in report:  # the raw profile has no C
        lines += [
            "  C identifiers  start with {c_name}",
            "  flash          {flash_bytes:,} bytes of constants, plus code; "
            "model.tflite is {tflite_bytes:,}",
            "  RAM            {ram_bytes:,} bytes while streaming, plus stack; no heap",
        ]
    if "front_end_instructions" in report:
        lines += [
            "  before W       {front_end}",
            "                 {front_end_flash_bytes:,} of that flash and {front_end_ram_bytes:,} "
            "of that RAM, plus up to {front_end_code_bytes:,} bytes of code;",
            "                 about {front_end_instructions:,} instructions a sample"
            + ", and {quiet_second_instructions:,} a second of quiet"
            * ("quiet_second_instructions" in report)
            + f"{core} (modelled);",
            "                 model.tflite takes the {x_bytes:,} bytes that this makes of a sample",
        ]
    if "form" in report:
        lines += [
            "  multiply-adds  {multiply_adds:,} a sample; W is stored {form}",
            "  instructions   about {instructions:,} for W, or {streamed_instructions:,} "
            f"in pieces of {STREAMED_PIECE}{core} (modelled)",
        ]
    lines.append(
        "  bytes a sample {payload_bytes:,} ({packet_bytes:,} as a packet), from {raw_bytes:,} raw"
    )
    if "error_percent" in report:
        lines += [
            "  clipped        {clipped_percent:.2f}% of values",
            "  test error     {float_error_percent:.2f}% before quantisation, "
            "{error_percent:.2f}% after, on {test_samples:,} samples",
        ]
    else:
        lines.append("  clipping and test error are unknown: the fleet has no test part")
    return "\n".join(lines).format_map(report)


def _parser() -> cli.Parser:
    parser = cli.Parser(
        "export.device", __doc__, "--d 6", "--bytes 6 --target cortex-m4 --out firmware/lib/sensor"
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--d", type=int, help="the profile of this many values")
    choice.add_argument("--bytes", type=int, help="the largest profile of at most this many bytes")
    choice.add_argument("--profile", help="the profile of this name, such as d16b3")
    parser.add_argument("--bits", type=int, help="with --d: the bits of each value (default: 8)")
    parser.add_argument("--fleet", type=Path, metavar="DIR", help="default: ./fleet")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: FLEET/device/PROFILE")
    parser.add_argument(
        "--target",
        choices=TARGETS,
        default="portable",
        metavar="TARGET",
        help=", ".join(f"{name} ({row.summary})" for name, row in TARGETS.items())
        + "; default: portable",
    )
    parser.add_argument("--name", help="starts every C identifier (default: fewbytes_PROFILE)")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    return parser


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    if args.bits is not None and args.d is None:
        parser.error("--bits goes with --d")

    from train.default import fleet_folder
    from train.store import DEVICE, load_fleet

    folder = fleet_folder(args.fleet)
    fleet = load_fleet(folder)
    bits = 8 if args.bits is None else args.bits
    profile = fleet.profile(args.profile, d=args.d, bits=bits, payload_bytes=args.bytes)
    out = args.out or folder / DEVICE / profile.name
    report = {"profile": profile.name, "out": str(out)}
    report |= export_device(fleet, profile, out, target=args.target, c_name=args.name)
    print(json.dumps(report) if args.json else _summary(report))
    cli.print_next("export.server", *(["--fleet", folder] if args.fleet else []))


if __name__ == "__main__":
    cli.run(main)
