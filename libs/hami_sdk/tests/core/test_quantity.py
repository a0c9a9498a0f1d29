from fractions import Fraction

import pytest

from hami_sdk.model.quantity import parse_quantity


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("3k", 3000),
        ("1536Mi", 1536 * 2**20),
        ("1.5Gi", 1536 * 2**20),
        ("1e3", 1000),
        ("1E3", 1000),
        ("1E", 10**18),
        ("1Ei", 2**60),
        ("10e18", 10**19),
        ("9223372036854775807", 2**63 - 1),
        ("1000m", 1),
        ("500m", Fraction(1, 2)),
        ("12e-1", Fraction(6, 5)),
        ("100n", Fraction(1, 10**7)),
        ("+.5k", 500),
        ("5.", 5),
        ("-1", -1),
        (3000, 3000),
        (0.5, Fraction(1, 2)),
    ],
)
def test_quantities_are_exact_and_whole_ones_are_ints(written, value):
    parsed = parse_quantity(written)
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize("written", ["", "abc", "1GB", "1K", "1 Gi", "1e", "1e3k", "0x10", "٣", True])
def test_anything_else_is_refused(written):
    with pytest.raises(ValueError, match="not a Kubernetes quantity"):
        parse_quantity(written)


def test_absurd_values_that_the_api_server_takes_stay_huge_or_tiny_and_cost_nothing():
    assert all(
        10**100 < parse_quantity(huge) < 10**120 for huge in ("1e999999999", "1e" + "9" * 99, "7" * 10**5 + "Ki")
    )
    assert 0 < parse_quantity("1e-999999999") < Fraction(1, 10**100)
