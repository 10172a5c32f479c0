import math

import pytest

from zoo.support.display import abbreviate, format_bytes, format_value, join_with_and


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        (0.123456, {}, "0.123"),
        (123.456, {"digits": 4}, "123.5"),
        (999.7, {}, "1,000"),
        (-1234567.8, {}, "-1,234,568"),
        (2.5e15, {}, "2.5e+15"),
        (0.9999, {}, "0.9999"),
        (-0.0, {}, "0"),
        (math.nan, {}, "nan"),
        (math.nan, {"nan": ""}, ""),
        (2024, {}, "2024"),
    ],
)
def test_values(value, options, expected):
    assert format_value(value, **options) == expected


def test_lists_and_sizes():
    assert abbreviate([1, 2], 2, " (2 in total)") == "1, 2"
    assert abbreviate([1, 2, 3], 2, " (3 in total)") == "1, 2, … (3 in total)"
    assert [join_with_and("abc"[:n]) for n in (1, 2, 3)] == ["a", "a and b", "a, b and c"]
    assert format_bytes(3 * 2**29) == "1.5 GiB"
