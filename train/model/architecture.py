"""From what a user asks for to a network's sizes. Quick to import."""

import argparse
import math
from dataclasses import dataclass, replace
from itertools import pairwise

from fewbytes.errors import UserError
from fewbytes.sample import SampleType

KINDS = ("mlp", "rp-mlp", "cnn", "rp-cnn")
PAPER_KINDS = ("dense", "rp-dense")  # the paper's fully connected networks, for its table
KERNEL, POOL = 5, 3
MAX_WIDTH, MAX_LAYERS, MAX_WEIGHTS = 8192, 12, 200_000_000
_DEFAULT_N = {"rp-mlp": 64, "rp-dense": 250, "rp-cnn": 15}
_DEFAULT_N_APPROACH_2 = 5
_LAST_POSITIONS = 64  # at most, in the maps that the default CNN's dense layer reads


@dataclass(frozen=True)
class ClassifierSpec:
    """A network's sizes. Architecture chooses them, and classifiers.py builds it."""

    classes: int
    width: int = 128  # of the features that the transitions put out
    hidden: int = 256  # of a residual block, or of a CNN's dense layer
    blocks: int = 2
    kind: str = "mlp"  # mlp, cnn or dense, with "rp-" in front for random-projection layers
    widths: tuple[int, ...] = ()  # of a CNN's convolutions, or of a dense network's layers
    shape: tuple[int, ...] = ()  # of a CNN's features: rows, columns, channels
    n: int = 0  # rows of each random projection
    approach: int = 1  # of the random-projection convolutions
    channels_first: bool = False  # in the features, whatever the order of shape

    def __post_init__(self) -> None:
        for name in ("widths", "shape"):  # JSON has only lists
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def family(self) -> str:
        return self.kind.removeprefix("rp-")

    @property
    def takes_samples(self) -> bool:
        """Whether the features stand for the sample's own m values."""
        return self.family != "mlp"


def sized_mlp(classes: int, size: str) -> ClassifierSpec:
    """The two that the search chooses between. The small one has a seventh of the weights."""
    large = ClassifierSpec(classes)
    return replace(large, width=64, hidden=128, blocks=1) if size == "small" else large


def _maps(sample: SampleType) -> tuple[int, int, int]:
    """Rows, columns and channels. A signal is one row."""
    if sample.kind == "features":
        raise UserError(
            f"A CNN needs pictures or signals, and these samples are {sample.channels:,} features; "
            "give their --shape, such as 28x28, 32x32x3, or 128x3 for 128 instants of 3 channels."
        )
    return sample.map_shape if sample.kind == "picture" else (1, sample.rows, sample.channels)


def last_positions(shape: tuple[int, ...], stages: int) -> int:
    """How many positions a map has after this many poolings."""
    return math.prod(math.ceil(size / 2**stages) for size in shape[:2])


@dataclass(frozen=True)
class Architecture:
    """A classifier as the user describes it. Whatever is left out gets a default."""

    kind: str = "mlp"
    widths: tuple[int, ...] | None = None  # each convolution's channels, or the MLP's one width
    hidden: int | None = None
    n: int | None = None
    approach: int | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS + PAPER_KINDS:
            raise UserError(f"There is no classifier {self.kind!r}; give {', '.join(KINDS)}.")
        if self.n is not None and not self.kind.startswith("rp-"):
            raise UserError(f"--n needs random projections; add --classifier rp-{self.kind}.")
        if self.approach is not None and (self.kind != "rp-cnn" or self.approach not in (1, 2)):
            raise UserError("--approach is 1 or 2, and goes with --classifier rp-cnn.")
        layers = 1 if self.kind.endswith("mlp") else MAX_LAYERS
        if self.widths is not None and not 0 < len(self.widths) <= layers:
            counts = "one number" if layers == 1 else f"1 to {layers} numbers"
            raise UserError(f"--widths takes {counts} for --classifier {self.kind}.")
        sizes = (*(self.widths or ()), self.hidden, self.n)
        if not all(size is None or 0 < size <= MAX_WIDTH for size in sizes):
            raise UserError(f"--widths, --hidden and --n must be from 1 to {MAX_WIDTH:,}.")

    def spec(self, classes: int, sample: SampleType) -> ClassifierSpec:
        """The sizes for such prepared samples."""
        kind, m, approach = self.kind, math.prod(sample.map_shape), self.approach or 1
        n = self.n or (_DEFAULT_N_APPROACH_2 if approach == 2 else _DEFAULT_N.get(kind, 0))
        hidden = self.hidden or ClassifierSpec.hidden
        if kind.endswith("mlp"):
            (width,) = self.widths or (ClassifierSpec.width,)
            return ClassifierSpec(classes, width, hidden, kind=kind, n=n)
        if kind.endswith("dense"):
            return ClassifierSpec(classes, m, 0, 0, kind, self.widths or (1024, 1024), n=n)
        maps, widths = _maps(sample), self.widths or (64, 128)
        while not self.widths and last_positions(maps, len(widths)) > _LAST_POSITIONS:
            widths += (128,)
        weights = last_positions(maps, len(widths)) * widths[-1] * hidden
        weights += sum(KERNEL**2 * a * b for a, b in pairwise((maps[2], *widths)))
        if weights > MAX_WEIGHTS:
            raise UserError(
                f"This CNN would have about {weights:,} weights and the limit is {MAX_WEIGHTS:,}; "
                "give smaller --widths, or more of them: each halves the sides of the maps."
            )
        return ClassifierSpec(
            classes, m, hidden, 0, kind, widths, maps, n, approach, sample.channels_first
        )


def leaves_size_open(architecture: Architecture | None) -> bool:
    """Whether the search may choose the MLP's size."""
    return architecture in (None, Architecture())


def add_architecture_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the classifier").add_argument
    add(
        "--classifier",
        choices=KINDS,
        default="mlp",
        help="rp- means random-projection layers; a CNN needs pictures or signals (default: mlp)",
    )
    add(
        "--widths",
        type=int,
        nargs="+",
        metavar="N",
        help="each convolution's channels (default: 64 128, and more for large samples), "
        "or the MLP's width (default: 128)",
    )
    add("--hidden", type=int, metavar="N", help="units of each hidden dense layer (default: 256)")
    add(
        "--n",
        type=int,
        help="rows of each random projection (default: 64 for rp-mlp; for rp-cnn 15, or 5 with "
        "approach 2)",
    )
    add(
        "--approach",
        type=int,
        help="rp-cnn projects whole patches (1, the default) or each channel alone (2)",
    )


def architecture_from_options(options: argparse.Namespace) -> Architecture:
    widths = options.widths and tuple(options.widths)
    return Architecture(options.classifier, widths, options.hidden, options.n, options.approach)
