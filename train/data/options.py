"""The options that say what to train on and how to read it. Quick to import."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from fewbytes.cli import note

if TYPE_CHECKING:
    from train.data.datasets import Dataset

# Each is an option of the commands and an argument of load_dataset.
READING_OPTIONS: tuple[str, ...] = ("label", "ignore", "columns", "window", "stride", "shape")
READING_OPTIONS += ("order", "names", "group", "sensor", "kind", "events", "continuous")


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9]\d*([x×,][1-9]\d*)*", text.lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 32x32 or 128x3")
    return tuple(map(int, re.findall(r"\d+", text)))


def _readings(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a count of readings such as 512")
    return int(text)


def add_data_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the data").add_argument
    add(
        "--data",
        type=Path,
        metavar="PATH",
        help="class folders of pictures or recordings, a table, an Edge Impulse export, an .npz, "
        ".npy or .mat, or mnist, fashion-mnist or cifar10 (default: scikit-learn's digits)",
    )
    add(
        "--test",
        type=Path,
        metavar="PATH",
        help="test samples (default: the data's own test part, or else a quarter of it)",
    )
    add(
        "--label",
        metavar="COLUMN",
        help="where the classes are: first, last, a column's name or number (from 1), "
        "an array's key, or a file of labels",
    )
    add(
        "--names",
        metavar="PATTERN",
        help="where files' names have the class and the group, as in '{label}_{group}_*'",
    )
    add(
        "--group",
        metavar="COLUMN",
        help="the column or key that says who or what made each sample; groups are tested whole",
    )
    add("--sensor", metavar="NAME", help="whose file to read, of an export with one for each")
    add(
        "--kind",
        choices=("picture", "signal", "features"),
        help="what a sample is (default: what the files say, or else what the values suggest)",
    )
    lists = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
    add("--ignore", **lists, help="columns or keys to leave out")  # type: ignore[arg-type]
    add("--columns", **lists, help="the only columns to use")  # type: ignore[arg-type]
    add("--window", type=_readings, metavar="N", help="cut recordings into samples of N readings")
    add(
        "--events",
        action="store_true",
        help="each recording is one event, of any length; the device then finds them in its stream",
    )
    add("--continuous", action="store_true", help="blank lines divide no log into captures")
    add(
        "--stride",
        type=_readings,
        metavar="N",
        help="readings from one window to the next (default: the window; less in the training "
        "part, where that is small)",
    )
    add(
        "--shape",
        type=_shape,
        help="of one sample, to resize pictures or unfold flat rows: 32x32, 32x32x3, 128x3",
    )
    add(
        "--order",
        choices=("rows", "columns"),
        help="how flat rows fill --shape (default: columns in a MATLAB file, else rows)",
    )


def dataset_from_options(
    args: argparse.Namespace, path: str | Path | None, test: str | Path | None = None
) -> "Dataset":
    """Read a data set as the options say, and tell the user what was understood."""
    from train.data.loading import load_dataset

    asked = {name: getattr(args, name) for name in READING_OPTIONS}
    data = load_dataset(path, test, **asked, seed=getattr(args, "seed", 0), progress=True)
    note(data.summary())
    return data
