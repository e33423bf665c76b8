"""Export a fleet for the server: one classifier in ONNX, and a transition for each profile."""

import json
from pathlib import Path

from export.server import TRITON, export_engine, export_server
from fewbytes import engines
from fewbytes.cli import Parser, print_next, run, table
from fewbytes.server_model import GRAPHS
from train.default import fleet_folder
from train.store import SERVER, load_fleet


def main() -> None:
    parser = Parser("export.server", __doc__, "", "--fleet fleet --engine fp16", "--triton")
    parser.add_argument("--fleet", type=Path, metavar="DIR", help="default: ./fleet")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: FLEET/server")
    parser.add_argument(
        "--engine",
        nargs="?",
        const="fp32",
        choices=("fp32", "fp16"),
        help="also build a TensorRT engine, in fp32 unless told otherwise",
    )
    parser.add_argument("--triton", action="store_true", help="also write a Triton repository")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()

    if arguments.engine and not engines.is_rtx():
        engines.require_gpu()  # refuses now, and not after the export
    folder = fleet_folder(arguments.fleet)
    out = arguments.out or folder / SERVER
    model = export_server(load_fleet(folder), out, triton=arguments.triton)
    written = {"classifier": str(out / GRAPHS["fp32"])}
    if arguments.engine:
        written["engine"] = str(export_engine(model.graphs[arguments.engine], out))
    if (out / TRITON).is_dir():
        written["triton"] = str(out / TRITON)

    if arguments.json:
        profiles = [profile.to_json() for profile in model.profiles]
        print(json.dumps({"out": str(out), **written, "profiles": profiles}))
    else:
        for kind, path in written.items():
            print(f"{kind}: {path}")
        rows = [(each.name, f"{each.tag:06x}", each.payload_bytes) for each in model.profiles]
        print(table([("profile", "tag", "payload bytes"), *rows]))
    backend = ("--backend", "tensorrt-fp16") if arguments.engine == "fp16" else ()
    print_next("server_runtime", "--model", out, *backend)


if __name__ == "__main__":
    run(main)
