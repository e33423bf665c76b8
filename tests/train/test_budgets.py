import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewbytes.errors import UserError
from fewbytes.preparation import Preparation
from train.model.sizes import flash_bytes, plan_profiles, renamed

PIXELS = Preparation.of_bytes((32, 32))


def names(d=None, bits=None, budgets=None, max_flash=None):
    plans = plan_profiles(PIXELS, d, bits, budgets, max_flash)
    return [[shape.name for shape in choices] for choices in plans]


def test_d_means_values_of_8_bits_unless_told():
    assert names() == [["d4"], ["d6"], ["d10"]]
    assert names([6, 6]) == [["d6"]]
    assert names([16, 8], 3) == [["d16b3"], ["d8b3"]]
    assert names(16, [3, 2], 6) == [["d16b3"], ["d24b2"]]


def test_a_budget_offers_each_width_that_adds_a_value():
    assert names(budgets=4) == [["d32b1", "d16b2", "d10b3", "d8b4", "d6b5", "d5b6", "d4"]]


@given(st.integers(1, 200), st.integers(40, 100_000))
def test_choices_keep_within_the_bytes_and_the_flash(budget, max_flash):
    (choices,) = plan_profiles(PIXELS, None, None, budget, max_flash)
    assert choices
    for shape in choices:
        assert shape.payload_bytes <= budget
        assert flash_bytes(PIXELS, shape.d, shape.kept) <= max_flash
        assert not shape.kept or flash_bytes(PIXELS, shape.d, shape.kept + 4) > max_flash


def test_a_budget_gives_up_a_value_where_its_name_is_taken():
    given, budget = plan_profiles(PIXELS, 6, (8, 1), 6, None)
    assert renamed(given, {"d6"}) == ()
    assert [size.name for size in renamed(budget, {"d48b1", "d47b1"})] == ["d46b1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"d": 0}, "--d 0"),
        ({"d": 2.5}, "whole number"),
        ({"d": 4, "bits": 9}, "--bits 9"),
        ({"budgets": -1}, "--bytes -1"),
        ({"d": [4, 6, 8], "bits": [2, 3]}, "2 numbers for 3 profiles"),
        ({"d": 6, "max_flash": 150}, "180 bytes of flash"),
        ({"budgets": 6, "max_flash": 39}, "40 bytes of flash"),
        ({"d": range(1, 200)}, "up to 128 profiles"),
    ],
)
def test_impossible_requests_are_named(arguments, message):
    with pytest.raises(UserError, match=message):
        names(**arguments)
