"""A shared, parametrised model must verify any data as that data's own model does."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import convexsvm as cs
from convexsvm.kernels import RBF, Linear
from convexsvm.svm.libsvm import ProblemSpecification
from convexsvm.svm.solver import solve_instance

SPECIFICATIONS = [
    (cs.slack_svm, {"C": 3.0}),
    (cs.slack_svm, {"C": np.inf}),
    (cs.nu_svm, {"nu": 0.3}),
    (cs.svr, {"C": 2.0, "epsilon": 0.25}),
    (cs.one_class_svm, {"nu": 0.4}),
    (cs.squared_hinge_svm, {"C": 0.7}),
]


def make_data(constructor, shape, is_weighted=False, seed=0):
    rng = np.random.default_rng(seed)
    signs = np.resize([1.0, -1.0], shape[0])
    X = rng.uniform(size=shape) + 2 * signs[:, None] + 40
    y = 1e3 + rng.normal(size=shape[0]) if constructor is cs.svr else signs
    return X, y, rng.uniform(0.9, 1.1, shape[0]) if is_weighted else None


@pytest.mark.parametrize("shape", [(2, 1), (3, 3), (25, 4)], ids=str)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("kernel", [Linear(), RBF(gamma=0.3)], ids=["linear", "rbf"])
@pytest.mark.parametrize(("constructor", "values"), SPECIFICATIONS)
def test_shared_model_gives_same_certificate(constructor, values, kernel, is_weighted, shape):
    specification = ProblemSpecification(constructor, kernel, values)
    instance = specification.create_instance(*make_data(constructor, shape, is_weighted))
    svm = cs.SVM(instance.rebuild_model())
    svm.solve()
    expected, actual = cs.certify(svm), solve_instance(instance).certificate

    assert actual.verdict == expected.verdict == "optimal"
    assert (actual.lower, actual.upper) == pytest.approx((expected.lower, expected.upper), rel=1e-9)
    assert [each.formula for each in actual.checks] == [each.formula for each in expected.checks]
    assert actual.slater.status == expected.slater.status == "holds"
    for name, value in expected.multipliers.items():
        np.testing.assert_allclose(actual.multipliers[name], value, atol=1e-9, strict=True)


def test_shared_model_retains_no_data():
    specification = ProblemSpecification(cs.svr, Linear(), {"C": 1.0, "epsilon": 0.1})
    first, second = (
        specification.create_instance(*make_data(cs.svr, (9, 2), True, seed)) for seed in (0, 1)
    )
    assert solve_instance(first).status == "optimal"
    assert second.model is first.model
    assert all(leaf.value is None for leaf in first.model.primal.parameters())
    assert all(leaf.value is None for leaf in first.model.primal.variables())


def test_threads_share_model_without_sharing_data():
    def solve(seed):
        X, y, _ = make_data(cs.slack_svm, (20 + seed % 2, 3), seed=seed)
        specification = ProblemSpecification(cs.slack_svm, Linear(), {"C": 0.001 * (1 + seed)})
        instance = specification.create_instance(sp.csr_array(X) if seed % 3 else X, y, None)
        return solve_instance(instance).certificate.upper, cs.SVM(instance.rebuild_model())

    with ThreadPoolExecutor(4) as pool:
        for upper, svm in list(pool.map(solve, range(12))):
            assert upper == pytest.approx(svm.solve(solver="CLARABEL"), rel=1e-6)
