"""The duality gap, on one variable."""

import numpy as np
import pytest

from convexsvm.engine.gap import compute_duality_gap


@pytest.mark.parametrize(
    ("gradient", "upper", "ridge", "gradient_error", "expected"),
    [
        (3.0, 5.0, None, None, 3 * 4),
        (-3.0, 5.0, None, None, 3 * 1),
        (0.0, 5.0, None, 0.25, 0.25 * 4),
        (-0.1, 5.0, None, 0.25, 0.1 * 1 + 0.15 * 4),
        (3.0, np.inf, 2.0, 0.25, 3**2 / (2 * 2)),
        (0.5, np.inf, 0.0, None, 0.5 / 0.5**2),
        (1.0, np.inf, 0.0, None, np.inf),
    ],
    ids=["up", "down", "error", "error changes sign", "ridge", "hard margin", "misclassified"],
)
def test_duality_gap(gradient, upper, ridge, gradient_error, expected):
    with np.errstate(over="ignore"):
        gap = compute_duality_gap(
            np.ones(1),
            np.array([gradient]),
            np.zeros(1),
            np.array([upper]),
            ridge=None if ridge is None else np.array([ridge]),
            residual_cost=7.0,
            gradient_error=gradient_error,
        )
    assert gap == pytest.approx(expected + 7)
