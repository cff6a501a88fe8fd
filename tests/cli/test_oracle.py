"""The oracle must reject what is not exact, or the other tests prove nothing."""

import numpy as np
import pytest
from oracle import assert_exact

BASE = np.array([[0.1], [0.1], [2.0], [3.0]], np.float32)
QUERY = np.zeros((1, 1), np.float32)


def check(ids, distances):
    assert_exact((np.array([ids]), np.array([distances], np.float32)), BASE, QUERY)


@pytest.mark.parametrize(
    ("ids", "distances"),
    [
        ([1, 0, 2], [0.01, 0.01, 4]),
        ([1], [0.01]),
        ([0, 0, 2], [0.01, 0.01, 4]),
        ([0, 1, 3], [0.01, 0.01, 9]),
        ([0, 1, 2], [0.01, 0.01, 4.00001]),
        ([0, 1, -1], [0.01, 0.01, np.inf]),
    ],
)
def test_wrong_results_are_rejected(ids, distances):
    check([0, 1, 2], [0.01, 0.01, 4])
    with pytest.raises(AssertionError):
        check(ids, distances)
