"""An estimator's `duality_gap_` comes from the verifier's two bounds."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import convexsvm as cs
from convexsvm import engine
from convexsvm.duality.verification.kkt import KKTResiduals
from convexsvm.estimators import SVC, SVR, NuSVC, OneClassSVM, binary_fit

X = np.random.default_rng(0).normal(size=(120, 3))
y = np.sign(X[:, 0] * X[:, 1] + X[:, 2])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_gap_matches_certificate(kernel):
    svm = cs.slack_svm(X, -y, kernel=kernel)
    svm.solve()
    expected = cs.certify(svm).relative_gap
    assert SVC(kernel=kernel).fit(X, y).duality_gap_ == pytest.approx(expected, rel=0.5, abs=0)


@pytest.mark.parametrize("estimator", [SVC, NuSVC, SVR, OneClassSVM])
def test_optimal_fit_computes_no_kkt_residual(estimator, monkeypatch):
    monkeypatch.delattr(KKTResiduals, "check_primal")
    assert 0 < estimator().fit(X, y).duality_gap_ < 1e-12


@pytest.mark.parametrize(
    "estimator, owner, name", [(SVC, binary_fit, "solve_small_qp"), (SVR, engine, "solve")]
)
def test_false_status_from_engine_is_detected(estimator, owner, name, monkeypatch):
    solve = getattr(owner, name)

    def solve_with_wrong_offset(qp, **options):
        solution = solve(qp, **options)
        return replace(solution, offset=solution.offset + 0.01)

    monkeypatch.setattr(owner, name, solve_with_wrong_offset)
    with pytest.warns(ConvergenceWarning):
        assert estimator().fit(X, y).duality_gap_ > 1e-4
