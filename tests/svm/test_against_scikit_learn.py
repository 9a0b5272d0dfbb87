import numpy as np
import pytest
from sklearn import svm as peer
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from svm_datasets import make_blobs

import convexsvm as cs

X, y = make_blobs(80)
NEW = make_blobs(seed=1)[0]
TARGETS = np.sin(X[:, 0]) + X[:, 1]


def assert_same_model(svm, expected, scale=1.0):
    svm.solve()
    assert cs.certify(svm).verdict == "optimal"
    np.testing.assert_allclose(svm.decision_function(NEW) * scale, expected, atol=2e-4)


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_formulations_match_libsvm(kernel):
    options = dict(kernel=kernel, tol=1e-10)
    svc = peer.SVC(C=2, **options).fit(X, y)
    assert_same_model(svm := cs.slack_svm(X, y, 2, kernel=kernel), svc.decision_function(NEW))
    assert set(svm.support.margin) | set(svm.support.bound) == set(svc.support_)

    nu = cs.nu_svm(X, y, 0.61, kernel=kernel, offset=True)
    nu.solve()
    expected = peer.NuSVC(nu=0.61, **options).fit(X, y).decision_function(NEW)
    assert_same_model(nu, expected, 1 / nu.primal["rho"])

    assert_same_model(
        cs.svr(X, TARGETS, kernel=kernel), peer.SVR(**options).fit(X, TARGETS).predict(NEW)
    )


def test_one_class_ridge_and_squared_hinge():
    expected = peer.OneClassSVM(nu=0.3, tol=1e-10).fit(X).decision_function(NEW)
    assert_same_model(cs.one_class_svm(X, 0.3), expected, 0.3 * len(X))
    expected = KernelRidge(alpha=0.2, kernel="rbf", gamma=0.5).fit(X, TARGETS).predict(NEW)
    assert_same_model(cs.kernel_ridge(X, TARGETS, 0.2, kernel=cs.RBF(gamma=0.5)), expected)
    expected = peer.LinearSVC(fit_intercept=False, tol=1e-12).fit(X, y).decision_function(NEW)
    assert_same_model(cs.squared_hinge_svm(X, y, offset=False), expected)


def test_callable_and_precomputed_kernels():
    expected = peer.SVC(kernel=laplacian_kernel, tol=1e-10).fit(X, y).decision_function(NEW)
    assert_same_model(cs.slack_svm(X, y, kernel=laplacian_kernel), expected)
    given, named = (
        cs.rkhs_svm(rbf_kernel(X, gamma=1), y, kernel="precomputed"),
        cs.rkhs_svm(X, y, kernel=cs.RBF(gamma=1)),
    )
    assert given.solve() == pytest.approx(named.solve(), rel=1e-12)
    assert (given.predict(rbf_kernel(NEW, X, gamma=1)) == named.predict(NEW)).all()
    assert (named.primal["beta"] == y * named.multipliers["alpha"]).all()
