"""The options that say how input is read and kept, for the runtime, the gateway and flashing."""

import argparse
from pathlib import Path

from edge_runtime import AUTO, INTERPRETERS, NUMPY, SPOOL_MB
from edge_runtime.endpoint import PATIENCE_S, positive

_MAX_FRAME_SIDE = 16384


def frame_shape(text: str) -> tuple[int, ...]:
    shape = tuple(int(size) for size in text.lower().split("x"))
    is_picture = len(shape) >= 2 and shape[2:] in ((), (1,), (3,), (4,))
    if not is_picture or not all(0 < size <= _MAX_FRAME_SIDE for size in shape):
        raise argparse.ArgumentTypeError("write it as 480x640 for grey or 480x640x3 for RGB")
    return shape


def add_runtime_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--runtime",
        choices=[AUTO, *INTERPRETERS, NUMPY],
        default=AUTO,
        help="what computes the projection (default: the first of these that is installed)",
    )


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="DIR", help="a device export")
    add_runtime_option(parser)
    group = parser.add_argument_group("the input")
    group.add_argument(
        "--delete",
        action="store_true",
        help="delete each file of the watched folder once it is spooled and no longer written",
    )
    group.add_argument(
        "--frame-shape",
        type=frame_shape,
        metavar="HxW[xC]",
        help="height, width and channels of piped pictures, which are resized for the model",
    )
    group.add_argument(
        "--frame-dtype",
        choices=["uint8", "int8", "uint16", "int16", "int32", "float32", "float64"],
        metavar="TYPE",
        help="of piped readings: %(choices)s (default: the model's own)",
    )
    group.add_argument(
        "--scale",
        type=positive,
        metavar="FACTOR",
        help="multiply the readings by this, and do not question their units",
    )
    add_spool_size(group)


def add_spool_size(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--spool-mb",
        type=positive,
        default=SPOOL_MB,
        metavar="MB",
        help=f"the spool's size on disk (default: {SPOOL_MB})",
    )


def add_spool_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--spool",
        type=Path,
        metavar="DIR",
        help="keep packets here until they are answered, and first send those that it holds "
        "(default for input that cannot be read again: under ~/.local/state/fewbytes)",
    )
    parser.add_argument(
        "--patience",
        type=positive,
        default=PATIENCE_S,
        metavar="S",
        help=f"seconds to wait for a lost server if no input is at risk (default: {PATIENCE_S:g})",
    )
