"""The searches that shrink a cure, against every answer that they could give."""

import itertools
import math

import pytest
from packaging.version import Version

from envkit.repairs.shrinking import below, fewest, furthest


@pytest.mark.parametrize("count", [1, 2, 3, 9, 100])
def test_the_needed_items_are_found_in_tests_that_grow_with_the_logarithm(count):
    sizes = (0, 1, 2, 3) if count < 10 else (1,)
    for needed in (set(one) for size in sizes for one in itertools.combinations(range(count), size)):
        tests = []
        found = fewest(range(count), lambda items: tests.append(items) or needed <= {*items})  # noqa: B023
        assert {*found} == needed
        assert len(tests) <= 2 + len(needed) * (1 + math.ceil(math.log2(count)))


def test_of_two_cures_the_earlier_is_taken():
    assert fewest("abcdef", lambda items: "c" in items or "e" in items) == ["c"]


def test_the_last_release_that_works_is_found_wherever_it_is():
    versions = [Version(f"1.{minor}.{patch}") for minor in range(8) for patch in range(1 + minor % 4)]
    for length in range(len(versions) + 1):
        for count in range(length + 1):
            tests = []
            assert furthest(versions[:length], lambda v: tests.append(v) or v in versions[:count]) == count  # noqa: B023
            assert len(tests) <= 7


@pytest.mark.parametrize(
    ("failing", "working", "bound"),
    [
        ("3.0.0", "2.3.8", "<3"),
        ("0.26.0", "0.25.2", "<0.26"),
        ("2.1.3", "2.1.2", "<2.1.3"),
        ("1.0.post1", "1.0", "<=1.0"),
        ("1!2.0", "1!1.4", "<1!2"),
    ],
)
def test_a_bound_is_as_short_as_it_can_be(failing, working, bound):
    assert below(Version(failing), Version(working)) == bound
