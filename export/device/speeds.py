"""A model of the instructions that each kernel of targets.py takes, at GCC's -O2.

It is fitted by least squares to the counts of python -m benchmarks.kernels, with and without
--kept, which prints the two side by side.
"""

from typing import NamedTuple

STREAMED_PIECE = 32  # the bytes in each call of feed


class Work(NamedTuple):
    """What a kernel has to do for one sample, or the instructions that it takes for one of each."""

    weights: float  # as stored, with padding
    rows: float
    visits: float  # of a tile or a sparse row to a streamed piece in which it has weights
    ragged: float = 0  # tiles whose last block is not whole
    row_pieces: float = 0  # rows times streamed pieces


class Speed(NamedTuple):
    whole: Work
    streamed: Work


PORTABLE = Speed(Work(3.86, 100, 140), Work(4.93, 52, 180))
M0_BYTES = Speed(Work(3.33, 78, 53, 130), Work(2.82, 61, 95, 0, 30))
M0_PAIRS = Speed(Work(1.48, 85, 140, 140), Work(1.74, 67, 190, 92, 5.4))
M4_PAIRS = Speed(Work(0.719, 18, 45, 65), Work(0, 14, 70, 190, 30))
M4_QUADS = Speed(Work(0.912, 26, 7.5, 300), Work(0.71, 12, 140, 0, 12))
HELIUM = Speed(Work(0.128, 13, 7.1, 190), Work(0, 10, 76, 170))
NEON = Speed(Work(0.309, 22, 0, 220), Work(0.144, 11, 100, 130))
RV32 = Speed(Work(2.54, 28, 140, 65), Work(2.17, 17, 190, 0, 18))

C_ON_AN_M0 = Speed(Work(7.74, 81, 0), Work(13.7, 71, 42, 0, 8.4))
C_ON_AN_M4 = Speed(Work(5.77, 13, 0), Work(14.2, 4.6, 0, 0, 14))
C_ON_A_PI = Speed(Work(5.77, 16, 0), Work(14, 5.5, 0, 0, 13))
C_ON_RV32 = Speed(Work(6.52, 16, 0), Work(15, 9.7, 0, 0, 14))
M0_STEPS = Speed(Work(6.78, 29, 0), Work(13.4, 71, 44, 0, 7.9))
M0_COLUMNS = Speed(Work(5.34, 27, 0), Work(34, 45, 22, 0, 15))
M4_STEPS = Speed(Work(3.71, 10, 0), Work(14.1, 6.1, 0, 0, 14))
HELIUM_GATHER = Speed(Work(0.629, 19, 0), Work(20.9, 8.8, 1.1, 0, 14))
