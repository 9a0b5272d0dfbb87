import cvxpy as cp
import numpy as np
import pytest
from plot.inspection import assert_legible, get_points, get_texts

import convexsvm as cs
from convexsvm import plot


def test_residuals_beyond_the_tolerance_are_the_failed_checks(ax):
    svm = cs.slack_svm([[-1], [1], [3]], [-1, 1, 1])
    svm.solve()
    certificate = cs.certify(svm, primal={"w": 1.01 * svm.primal["w"], "b": svm.primal["b"]})
    exponents = get_points(plot.residuals(certificate, ax=ax), "residual")[:, 0]
    assert len(exponents) == len(certificate.checks)
    assert (exponents > -6).sum() == len(certificate.failed) > 0


@pytest.mark.parametrize("make_svm", [cs.slack_svm, cs.nu_svm, cs.svr])
def test_formulae_are_not_truncated(make_svm, ax):
    svm = make_svm([[-1], [1], [3]], [-1, 1, 1])
    svm.solve()
    certificate = cs.certify(svm)
    texts = {text.replace("\n", " ") for text in get_texts(plot.residuals(certificate, ax=ax))}
    assert {check.formula for check in certificate.checks} <= texts
    assert_legible(ax.figure)


def test_many_checks_are_summarized_by_the_worst(ax):
    x = cp.Variable(30, name="x")
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x)), [x[i] >= i for i in range(30)])
    certificate = cs.certify(problem, primal={"x": np.arange(30) - (np.arange(30) == 7)})
    plot.residuals(certificate, ax=ax)
    assert any("x₈ ≥ b₈\n(the worst of 30)" in text for text in get_texts(ax))
    assert_legible(ax.figure)
