"""With no FPU, the filters' floats are scaled in fixed point, to exactly the floats' levels."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.kernels import cores
from benchmarks.kernels.front_ends import fixed_case, learned_case
from benchmarks.synthetic import encoder_for
from export.device.targets import TARGETS
from tests.toolchains import call, need

# Each float within 40 steps of where a level begins, and every 4,099th of all 2^32.
SWEEP = """
#include <stdio.h>
#include <string.h>
#include "profile.c"

static long wrong, sure;

static void check(uint32_t bits, size_t range)
{
    float reading;
    uint32_t value;
    memcpy(&reading, &bits, 4);
    if (estimate(reading, range, &value))
        sure++, wrong += !is_finite(reading) || value != float_level(reading, range);
}

int main(void)
{
    for (size_t range = 0; range < sizeof lows / sizeof *lows; range++) {
        for (uint32_t bits = 4099; bits >= 4099; bits += 4099)
            check(bits, range);
        for (int at = 0; at <= LEVELS; at++) {
            for (int step = -40; step <= 40; step++)
                check(bits_of((float)(lows[range] + at / (double)gains[range])) + step, range);
        }
        sure = 0;
        for (int at = 0; at < 1000; at++)
            check(bits_of(lows[range] + at * 0.000999123f * LEVELS / gains[range]), range);
        printf("%ld %ld ", wrong, sure);
    }
}
"""
NEAR_ZERO = [(-1, 1), (0, 1e-20), (-3e25, 1e25), (-0.5236, 2.004)]


def with_ranges(preparation, ranges):
    low, high = np.array(ranges, np.float32).T
    return replace(preparation, low=low, high=high)


@pytest.mark.parametrize(
    ("case", "ranges", "has_wide_product"),
    [
        (fixed_case((16, 4), "float32", 1, (1,)), NEAR_ZERO, True),
        (fixed_case((16, 2), "float32", 1, (1,)), [(1005, 1021), (-41.3, -40)], False),
        (learned_case((16, 4), "float32", [(1, 1, 1)]), NEAR_ZERO, False),
    ],
)
def test_every_sure_estimate_is_right_and_most_are_sure(
    case, ranges, has_wide_product, tmp_path, monkeypatch
):
    need("gcc")
    preparation = with_ranges(case[0], ranges)
    target = replace(TARGETS["portable"], has_wide_product=has_wide_product)
    monkeypatch.setitem(TARGETS, "portable", target)
    cores.write_profile(encoder_for(preparation, 1), "portable", tmp_path)
    (tmp_path / "src/main.c").write_text(SWEEP)
    levels = f"-DLEVELS={1 << preparation.scaling.level_bits}"
    call("gcc", "-O1", "-D__SOFTFP__", levels, "main.c", "-o", "main", cwd=tmp_path / "src")
    wrong, sure = np.array(call(tmp_path / "src/main").split(), int).reshape(-1, 2).T
    assert len(wrong) == len(ranges) and not wrong.any() and sure.min() > 900


@pytest.mark.parametrize("ranges", [[(1e6, 1e6 + 1)], [(-1e38, 1e38)], [(0, 1e-29)]])
def test_a_range_that_fixed_point_cannot_hold_is_left_to_floats(ranges):
    preparation = with_ranges(fixed_case((16,), "float32", 1, (1,))[0], ranges)
    assert preparation.scaling.estimate is None
