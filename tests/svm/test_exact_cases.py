"""Tiny problems whose optima were proved in rational arithmetic."""

import json
from fractions import Fraction

import numpy as np
import pytest

import convexsvm as cs

PAIR = [[-1], [1]], [-1, 1]
THREE_TO_ONE = [[0], [1], [2], [5]], [-1, -1, -1, 1]
FOUR = [-1, -1, 1, 1]

# name: the declaration, and what must come out. A tuple is an interval.
CASES = {
    "pair": (lambda: cs.hard_margin_svm(*PAIR), dict(value=1 / 2, w=[1], b=0, alpha=[0.5, 0.5])),
    "at the bound and on the margin": (
        lambda: cs.slack_svm(*PAIR, C=0.5),
        dict(value=1 / 2, w=[1], b=0, alpha=[0.5, 0.5], degenerate=[0, 1]),
    ),
    "no margin vector": (
        lambda: cs.slack_svm(*PAIR, C=0.25),
        dict(value=3 / 8, w=[0.5], b_range=(-0.5, 0.5), alpha=[0.25, 0.25], degenerate=[]),
    ),
    "no margin vector, off centre": (
        lambda: cs.slack_svm([[0], [4]], [-1, 1], C=1 / 16),
        dict(value=3 / 32, w=[0.25], b_range=(-1, 0), alpha=[1 / 16, 1 / 16]),
    ),
    "zero alpha on the margin": (
        lambda: cs.slack_svm([[1, 0], [-1, 0], [1, 1]], [1, -1, 1], C=10),
        dict(value=1 / 2, w=[1, 0], b=0, alpha=[0.5, 0.5, 0], degenerate=[2]),
    ),
    "alpha not unique": (
        lambda: cs.slack_svm([[1, 1], [1, -1], [-1, 1], [-1, -1]], [1, 1, -1, -1], C=10),
        dict(value=1 / 2, w=[1, 0], b=0),
    ),
    "with offset": (
        lambda: cs.slack_svm([[1], [3]], [-1, 1], C=10),
        dict(value=1 / 2, w=[1], b=-2, b_range=(-2, -2), alpha=[0.5, 0.5]),
    ),
    "without offset": (
        lambda: cs.slack_svm([[1], [3]], [-1, 1], C=10, offset=False),
        dict(value=241 / 18, w=[1 / 3], alpha=[10, 31 / 9]),
    ),
    "far from the origin": (
        lambda: cs.slack_svm([[99999.1], [100000.1], [100002.1], [100003.1]], FOUR, C=10),
        dict(value=1 / 2, w=[1], b=-100001.1, alpha=[0, 0.5, 0.5, 0]),
    ),
    "large features": (
        lambda: cs.slack_svm([[-33000], [-10000], [10000], [27000]], FOUR),
        dict(value=5e-9, w=[1e-4], b=0, alpha=[0, 5e-9, 5e-9, 0]),
    ),
    "large C": (
        lambda: cs.slack_svm([[0], [1], [3]], [1, -1, 1], C=1e6),
        dict(value=2e6, w=[0], b=1, alpha=[2e6 / 3, 1e6, 1e6 / 3]),
    ),
    "zero weight": (
        lambda: cs.slack_svm(
            [[-9], [-5], [0], [2]], [-1, -1, -1, 1], 10, sample_weight=[0, 1, 1, 1]
        ),
        dict(value=1 / 2, w=[1], b=-1, alpha=[0, 0, 0.5, 0.5], margin=[2, 3], outside=[0, 1]),
    ),
    "small C": (
        lambda: cs.slack_svm([[-2], [-1], [1], [2]], FOUR, C=0.01),
        dict(value=191 / 5000, w=[0.06], b_range=(-0.88, 0.88), bound=[0, 1, 2, 3]),
    ),
    "nu trivial": (lambda: cs.nu_svm([[1], [1]], [1, -1]), dict(value=0, w=[0], rho=0)),
    "rho not unique": (
        lambda: cs.nu_svm([[1], [-2]], [1, -1]),
        dict(value=-1 / 8, w=[0.5], rho_range=(0.5, 1), alpha=[0.5, 0]),
    ),
    "nu with offset": (
        lambda: cs.nu_svm(*THREE_TO_ONE, 0.25, offset=True),
        dict(value=-9 / 128, w=[3 / 8], b=-21 / 16, rho=9 / 16, alpha=[0, 0, 1 / 8, 1 / 8]),
    ),
    "nu at its maximum": (
        lambda: cs.nu_svm(*THREE_TO_ONE, 0.5, offset=True),
        dict(
            value=-9 / 32,
            w=[0.75],
            alpha=[0, 0, 0.25, 0.25],
            rho_range=(9 / 8, np.inf),
            b_range=(-np.inf, -9 / 4),
        ),
    ),
    "nu above its minimum": (
        lambda: cs.nu_svm([[0], [1], [2], [3]], [-1, 1, -1, 1], 0.75, offset=True),
        dict(value=-1 / 128, w=[1 / 8], b=-3 / 16, rho=3 / 16, alpha=[1 / 8, 1 / 4, 1 / 4, 1 / 8]),
    ),
}


def read_case(svm, name):
    if name in ("margin", "bound", "outside", "degenerate"):
        return getattr(svm.support, name)
    if name.endswith("_range"):
        return svm.offset_range if name == "b_range" else svm.rho_range
    return ({"value": svm.value} | svm.multipliers | svm.primal)[name]


@pytest.mark.parametrize("name", CASES)
def test_optimum_is_exact_and_certified(name):
    constructor, expected = CASES[name]
    svm = constructor()
    svm.solve()
    certificate = cs.certify(svm)
    assert (svm.status, certificate.verdict) == ("optimal", "optimal")
    assert certificate.slater.status == "holds"
    for key, value in expected.items():
        # Zeros of α are exact; others may carry rounding.
        atol = 0 if key in ("alpha", "value") else 1e-13
        np.testing.assert_allclose(read_case(svm, key), value, rtol=1e-10, atol=atol, err_msg=key)


@pytest.mark.parametrize(
    ("X", "y", "ray", "point"),
    [
        ([[1, 1], [-1, -1], [1, -1], [-1, 1]], [1, 1, -1, -1], [1 / 4] * 4, "(0, 0)"),
        ([[0], [1], [3]], [1, -1, 1], [1 / 3, 1 / 2, 1 / 6], "(1)"),
    ],
)
def test_intersecting_hulls_are_proved_infeasible(X, y, ray, point):
    svm = cs.hard_margin_svm(X, y)
    assert (svm.solve(), svm.status) == (np.inf, "infeasible")
    certificate = cs.certify(svm)
    assert (certificate.verdict, certificate.slater.status) == ("infeasible", "fails")
    np.testing.assert_allclose(certificate.ray["alpha"], ray)
    np.testing.assert_allclose(svm.multipliers["alpha"], ray)
    assert f"share the point {point}" in svm.findings[0]


def test_exact_primal_dual_pairs_are_certified(shared):
    def parse_numbers(value):
        return np.vectorize(lambda text: float(Fraction(text)))(value)[()]

    constructors = {"hard": cs.hard_margin_svm, "slack": cs.slack_svm, "nu": cs.nu_svm}
    for case in json.loads((shared / "cases" / "exact.json").read_text()):
        options = {
            key: parse_numbers(case[key]) for key in ("C", "nu", "sample_weight") if key in case
        }
        svm = constructors[case["form"]](case["X"], case["y"], offset=case["offset"], **options)
        if "ray" in case:
            svm.solve()
            assert cs.certify(svm).verdict == "infeasible"
            continue
        primal = {key: parse_numbers(case[key]) for key in ("w", "b", "rho") if key in case}
        certificate = cs.certify(svm, primal, {"alpha": parse_numbers(case["alpha"])})
        assert certificate.verdict == "optimal", case["name"]
        assert certificate.primal_value == pytest.approx(
            parse_numbers(case["value"]), rel=1e-9, abs=0
        )
