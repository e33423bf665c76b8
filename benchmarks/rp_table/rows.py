"""The table's rows as published, and the networks of the paper's Table 1. Quick to import."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from fewbytes.sample import picture_type
from train.fitting.recipe import Recipe
from train.model.architecture import Architecture

if TYPE_CHECKING:
    from train.model.architecture import ClassifierSpec

SHAPES = {"mnist": (28, 28), "cifar10": (32, 32, 3)}
_DENSE_WIDTHS = {"mnist": (1024, 1024), "cifar10": (4096, 4096)}
_CNN_WIDTHS = {"mnist": (64, 128), "cifar10": (128, 192, 256)}
_CNN_HIDDEN = 512
# Our recipe is train.fit with these settings. The lengths are what one CPU core can afford.
_OUR_RECIPES = {
    "mnist": Recipe(noise=0, warp=0.03),
    "cifar10": Recipe(noise=0, warp=0.03, mirror=0.5),
}
_CIFAR_SHIFT = 0.1  # for CNNs: 3 pixels
_OUR_EPOCHS = {
    "mnist": {"dense": 5, "cnn": 4, "I": 4, "II": 3},
    "cifar10": {"dense": 4, "cnn": 20, "I": 20, "II": 20},
}
_LONGER = {"mnist-I-15": 8}


@dataclass(frozen=True)
class Row:
    data: str
    network: str  # dense, cnn, or the approach: I or II
    n: int | None
    error_percent: float
    mflops: float
    kilo_parameters: float

    @property
    def name(self) -> str:
        return f"{self.data}-{self.network}" + (f"-{self.n}" if self.n else "")

    @property
    def architecture(self) -> Architecture:
        prefix = "rp-" if self.n else ""
        if self.network == "dense":
            return Architecture(f"{prefix}dense", _DENSE_WIDTHS[self.data], n=self.n)
        approach = {"I": 1, "II": 2}.get(self.network)
        return Architecture(f"{prefix}cnn", _CNN_WIDTHS[self.data], _CNN_HIDDEN, self.n, approach)

    @property
    def our_recipe(self) -> Recipe:
        shifts = self.data == "cifar10" and self.network != "dense"
        return replace(_OUR_RECIPES[self.data], shift=_CIFAR_SHIFT * shifts)

    @property
    def our_epochs(self) -> int:
        return _LONGER.get(self.name, _OUR_EPOCHS[self.data][self.network])

    @property
    def spec(self) -> "ClassifierSpec":
        return self.architecture.spec(10, picture_type(SHAPES[self.data]))


ROWS = {
    row.name: row
    for row in (
        Row("mnist", "dense", None, 1.44, 3.70, 1851.39),
        Row("mnist", "dense", 250, 1.48, 1.93, 512.00),
        Row("mnist", "dense", 150, 1.83, 1.16, 307.20),
        Row("mnist", "dense", 100, 2.29, 0.77, 204.80),
        Row("mnist", "dense", 50, 3.42, 0.39, 102.40),
        Row("cifar10", "dense", None, 40.69, 58.72, 29360.13),
        Row("cifar10", "dense", 1500, 41.34, 46.08, 12288.00),
        Row("cifar10", "dense", 1000, 41.80, 30.72, 8192.00),
        Row("cifar10", "dense", 700, 42.89, 21.50, 5734.40),
        Row("cifar10", "dense", 500, 43.05, 15.36, 4096.00),
        Row("mnist", "cnn", None, 0.48, 82.79, 206.40),
        Row("mnist", "I", 15, 0.56, 12.25, 2.88),
        Row("mnist", "I", 10, 0.66, 8.17, 1.92),
        Row("mnist", "I", 5, 0.84, 4.08, 0.96),
        Row("mnist", "I", 3, 1.05, 2.45, 0.58),
        Row("mnist", "II", 10, 0.50, 39.78, 82.56),
        Row("mnist", "II", 7, 0.60, 27.85, 57.79),
        Row("mnist", "II", 5, 0.59, 19.89, 41.28),
        Row("mnist", "II", 3, 0.87, 11.93, 24.77),
        Row("cifar10", "cnn", None, 15.15, 491.52, 1852.80),
        Row("cifar10", "I", 40, 21.41, 111.98, 23.04),
        Row("cifar10", "I", 25, 22.20, 69.99, 14.40),
        Row("cifar10", "I", 15, 24.69, 41.99, 8.64),
        Row("cifar10", "I", 10, 27.13, 28.00, 5.76),
        Row("cifar10", "II", 15, 15.62, 331.01, 1111.68),
        Row("cifar10", "II", 10, 17.67, 220.67, 741.12),
        Row("cifar10", "II", 7, 18.92, 154.47, 518.78),
        Row("cifar10", "II", 5, 20.49, 110.34, 370.56),
    )
}
