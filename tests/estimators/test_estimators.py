import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import convexsvm as cs
from convexsvm import estimators
from convexsvm._utils.arrays import to_dense
from convexsvm._utils.threads import map_parallel
from convexsvm.estimators import SVC, SVR, NuSVC, OneClassSVM, pairwise

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
FOUR = rng.permutation(80) % 4
TWO = np.where(FOUR < 2, "yes", "no")
X = rng.normal(size=(80, 4)) + 2 * np.eye(4)[FOUR] + 1
NEW = rng.normal(size=(300, 4)) + 1
TARGET = X[:, 0] + rng.normal(size=80) / 2
WEIGHTS = rng.integers(0, 4, 80)
TASKS = [
    ("SVC", TWO),
    ("SVC", FOUR),
    ("NuSVC", TWO),
    ("NuSVC", FOUR),
    ("SVR", TARGET),
    ("OneClassSVM", None),
]
every_task = pytest.mark.parametrize(("name", "y"), TASKS)

NU_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "its weights make ν = 0.5 infeasible",
    "check_sample_weight_equivalence_on_sparse_data": "its weights make ν = 0.5 infeasible",
    "check_class_weight_classifiers": "each class carries half of ν, whatever its weight",
}


def compute_values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [SVC(), NuSVC(), SVR(), OneClassSVM()], ids=str)
def test_check_estimator_passes(model):
    expected = NU_FAILURES if isinstance(model, NuSVC) else {}
    results = check_estimator(model, expected_failed_checks=expected)
    assert {each["check_name"] for each in results if each["status"] == "xfail"} == set(expected)


@every_task
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_attributes_and_values_match_scikit_learn(name, y, kernel, layout):
    options = {"kernel": kernel, "degree": 2, "tol": 1e-10}
    if name == "SVC":
        options |= {"class_weight": {y[0]: 2}, "decision_function_shape": "ovo"}
    elif name != "SVR":
        options |= {"nu": 0.47}  # where νn/2 is whole, ρ need not be unique
    estimator, reference = (
        getattr(m, name)(**options).fit(layout(X), y) for m in (estimators, svm)
    )
    magnitude = abs(compute_values(reference, layout(NEW))).max()
    assert_allclose(
        compute_values(estimator, layout(NEW)),
        compute_values(reference, layout(NEW)),
        atol=2e-5 * magnitude,
    )
    assert estimator.duality_gap_ <= 1e-8

    names = [each for each in vars(reference) if each.endswith("_") and each[0] != "_"]
    for attribute in [*names, "n_support_", *["coef_"] * (kernel == "linear")]:
        actual, expected = getattr(estimator, attribute), getattr(reference, attribute)
        assert (np.shape(actual), sp.issparse(actual)) == (
            np.shape(expected),
            sp.issparse(expected),
        )
        if to_dense(expected).dtype.kind == "f":
            assert_allclose(
                to_dense(actual), to_dense(expected), atol=1e-3 * abs(to_dense(expected)).max()
            )
        elif attribute != "n_iter_":
            assert_array_equal(actual, expected)


@pytest.mark.parametrize("break_ties", [False, True])
def test_votes_and_ties_match_scikit_learn(break_ties):
    options = {"kernel": "linear", "break_ties": break_ties, "tol": 1e-10}
    estimator, reference = SVC(**options).fit(X, FOUR), svm.SVC(**options).fit(X, FOUR)
    votes = np.sort(reference.decision_function(NEW).round())
    assert (votes[:, -1] == votes[:, -2]).any()
    assert_array_equal(estimator.predict(NEW), reference.predict(NEW))


@every_task
@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
def test_weighted_fit_passes_audit_and_pickles_without_cvxpy(name, y, kernel):
    data = rbf_kernel(X) if kernel == "precomputed" else X
    model = getattr(estimators, name)(kernel=kernel).fit(data, y, WEIGHTS)
    assert cs.audit(model, data, y, WEIGHTS, tol=1e-8).verdict == "optimal"
    assert "not fitted on" in " ".join(cs.audit(model, data, y, WEIGHTS + 1).findings)
    assert WEIGHTS[model.support_].all()
    assert b"cvxpy" not in pickle.dumps(model)
    assert_array_equal(
        compute_values(pickle.loads(pickle.dumps(model)), data), compute_values(model, data)
    )


@every_task
def test_named_callable_and_precomputed_kernels_agree(name, y):
    make = getattr(estimators, name)
    named = compute_values(make(gamma="auto").fit(X, y, WEIGHTS), NEW)
    assert_allclose(
        compute_values(make(kernel=rbf_kernel).fit(X, y, WEIGHTS), NEW), named, atol=1e-8
    )
    model = make(kernel="precomputed").fit(rbf_kernel(X), y, WEIGHTS)
    assert_allclose(compute_values(model, rbf_kernel(NEW, X)), named, atol=1e-8)


def test_callable_kernel_accepts_arbitrary_objects():
    def count_common_letters(A, B):
        return [[len(set(a) & set(b)) for b in B] for a in A]

    model = SVC(kernel=count_common_letters).fit(["ab", "ac", "xy", "xz"], [0, 0, 1, 1])
    assert model.predict(["bc", "yz"]).tolist() == [0, 1]


@pytest.mark.parametrize(("name", "y"), TASKS[:5])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_predictions_are_translation_invariant(name, y, kernel):
    far, new = X + 1e11, NEW + 1e11
    model = getattr(estimators, name)(kernel=kernel, gamma=0.2)
    near = compute_values(model.fit(far - 1e11, y), new - 1e11)
    assert_allclose(compute_values(model.fit(far, y), new), near, atol=1e-8)
    assert cs.audit(model, far, y).verdict == "optimal"


def test_pair_is_exact_with_distant_other_classes():
    data, close = X + 1e9 * (FOUR > 1)[:, None], FOUR < 2
    model = SVC(kernel="linear", decision_function_shape="ovo").fit(data, FOUR)
    for column, samples in (0, close), (5, ~close):
        alone = (
            SVC(kernel="linear").fit(data[samples], FOUR[samples]).decision_function(data[samples])
        )
        assert_allclose(-model.decision_function(data[samples])[:, column], alone, atol=1e-5)


@pytest.mark.parametrize("C", [1e-9, 1e-4, 0.1, 100, 1e7])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
@pytest.mark.parametrize("apart", [1, 12], ids=["overlapping", "separable"])
def test_small_pairs_match_separate_binary_fits(apart, kernel, C):
    rng = np.random.default_rng(1)
    y = np.arange(160) % 4  # classes of one size, so that at small C no offset is unique
    data = rng.normal(size=(160, 12)) + apart * np.eye(12)[y]
    data = rbf_kernel(data, gamma=0.05) if kernel == "precomputed" else data
    options = {"kernel": kernel, "C": C, "gamma": 0.05, "decision_function_shape": "ovo"}
    model, samples = SVC(**options).fit(data, y), y < 2
    seen = data[:, samples] if kernel == "precomputed" else data
    alone = SVC(**options).fit(seen[samples], y[samples]).decision_function(seen)

    assert_allclose(-model.decision_function(data)[:, 0], alone, atol=1e-6 * np.ptp(alone))
    assert cs.audit(model, data, y).verdict == "optimal"


def test_multiclass_memory_is_that_of_one_pair():
    y = np.repeat(np.arange(30), 200)
    data = np.random.default_rng(0).normal(size=(6000, 2)) + 4 * y[:, None]
    SVC().fit(data[:600], y[:600])  # so that loading the compiled loops is not counted
    tracemalloc.start()
    SVC().fit(data, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2


@pytest.mark.parametrize("sample_count", [50, 200])
def test_zero_epsilon_interpolates_at_large_C(sample_count):
    rng = np.random.default_rng(0)
    data, y = rng.normal(size=(sample_count, 10)), rng.normal(size=sample_count)
    assert_allclose(SVR(C=1e6, epsilon=0).fit(data, y).predict(data), y, atol=1e-9)


def test_targets_within_tube_give_constant_for_ill_conditioned_kernel():
    data = np.array([[0.0], [1], [2]]) + 1e4
    assert_allclose(SVR(kernel="poly", epsilon=1).fit(data, [0, 1, 0.5]).predict(data), 0.5)


def test_raw_breast_cancer_reaches_known_optimum():
    raw, y = datasets.load_breast_cancer(return_X_y=True)
    model = SVC(kernel="linear").fit(raw, y)
    hinge = np.maximum(0, 1 - (2 * y - 1) * model.decision_function(raw)).sum()
    assert np.sum(model.coef_**2) / 2 + hinge == pytest.approx(48.875725715, rel=1e-9)
    assert len(model.support_) == 58


def test_zero_weight_class_equals_absent_class():
    kept = FOUR != 1
    weighted, dropped = SVC().fit(X, FOUR, kept * 1.0), SVC().fit(X[kept], FOUR[kept])
    assert_array_equal(weighted.predict(NEW), dropped.predict(NEW))
    assert cs.audit(weighted, X, FOUR, kept * 1.0).verdict == "optimal"


def test_tube_containing_all_samples_has_no_support_vectors():
    model = SVR(epsilon=100).fit(X, TARGET)
    assert model.dual_coef_.shape == (1, 0)
    assert abs(model.predict(X) - TARGET).max() <= 100
    assert cs.audit(model, X, TARGET).verdict == "optimal"
    assert cs.audit(svm.SVR(epsilon=100).fit(X, TARGET), X, TARGET).verdict == "optimal"


def test_outlier_fraction_is_at_most_nu():
    for nu in 0.02, 0.1, 0.5:
        assert np.mean(OneClassSVM(nu=nu).fit_predict(X) == -1) <= nu


def test_infinite_C_is_hard_margin():
    model = SVC(C=np.inf, kernel="linear")
    assert_allclose(model.fit([[0], [0.01]], [0, 1]).coef_, [[200]])
    with pytest.raises(ValueError, match="not separable"):
        model.fit([[0], [1], [2]], [0, 1, 0])


def test_fit_below_nu_min_warns_and_predicts_larger_class():
    y = np.arange(80) % 3 == 0
    with pytest.warns(ConvergenceWarning, match="no usable optimum: .*ν_min"):
        model = NuSVC(nu=0.05, kernel="linear").fit(X, y)
    assert not model.predict(NEW).any()
    assert "ν_min" in cs.audit(model, X, y).findings[0]


@pytest.mark.parametrize("y", [TWO, FOUR])
def test_unconverged_fit_warns(y):
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        model = SVC(kernel=cs.Polynomial(gamma=1), C=1e12).fit(X + 1e4, y)
    assert model.duality_gap_ > 1e-8
    assert model.fit_status_ == 1


def test_search_and_calibration_match_scikit_learn():
    def run_grid_search(model):
        pipeline = make_pipeline(StandardScaler(), model)
        return GridSearchCV(pipeline, {"svc__C": [0.1, 1]}, cv=2).fit(X, TWO).cv_results_

    reference = svm.SVC(tol=1e-10)
    assert_allclose(
        run_grid_search(SVC())["mean_test_score"], run_grid_search(reference)["mean_test_score"]
    )
    estimator, expected = (CalibratedClassifierCV(m, cv=2).fit(X, TWO) for m in (SVC(), reference))
    assert_allclose(estimator.predict_proba(NEW), expected.predict_proba(NEW), atol=1e-5)


@pytest.mark.filterwarnings("ignore:The `probability` parameter")
def test_predict_proba_exists_only_with_probability():
    assert not hasattr(SVC(), "predict_proba")
    model = SVC(probability=True, decision_function_shape="ovo", random_state=0).fit(X, FOUR)
    assert_allclose(np.exp(model.predict_log_proba(X)).sum(axis=1), 1)
    assert np.mean(model.predict_proba(X).argmax(axis=1) == model.predict(X)) > 0.9


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (SVC(kernel="sigmoid"), "sigmoid"),
        (SVC(C=-1), "'C' parameter"),
        (SVC(kernel="precomputed"), "square"),
        (NuSVC(nu=0.9), "nu is infeasible"),
    ],
)
def test_invalid_models_raise(model, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(X, FOUR == 0)


def test_multiclass_prediction_is_blocked(monkeypatch):
    y, samples = np.arange(80) % 20, np.tile(NEW, (20, 1))
    estimator, reference = SVC().fit(X, y), svm.SVC(tol=1e-9).fit(X, y)
    monkeypatch.setattr("convexsvm.estimators.base._MAX_BLOCK_VALUES", 100_000)
    assert_array_equal(estimator.predict(samples), reference.predict(samples))
    assert_allclose(
        estimator.decision_function(samples), reference.decision_function(samples), atol=1e-5
    )
    tracemalloc.start()
    estimator.predict(samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(samples) * len(estimator.intercept_) / 2


def test_translated_targets_match_scikit_learn():
    far, near = SVR().fit(X, TARGET + 1.7e9), svm.SVR(tol=1e-9).fit(X, TARGET)
    assert_allclose(far.predict(NEW) - 1.7e9, near.predict(NEW), atol=1e-5)


def test_negative_class_weight_raises():
    with pytest.raises(cs.InputError, match="class_weight must be"):
        SVC(class_weight={"no": -1}).fit(X, TWO)


def test_parallel_pairs_match_serial_pairs(monkeypatch):
    rng, labels = np.random.default_rng(0), np.arange(1200) % 6
    data = rng.normal(size=(1200, 6)) + 2 * np.eye(6)[labels]
    pair_counts = []
    monkeypatch.setattr(
        pairwise,
        "map_parallel",
        lambda f, pairs: pair_counts.append(len(pairs)) or map_parallel(f, pairs),
    )
    parallel = SVC().fit(data, labels)
    monkeypatch.setattr("convexsvm.engine.subsets.MIN_PARALLEL_SIZE", 1000)
    assert_array_equal(parallel.dual_coef_, SVC().fit(data, labels).dual_coef_)
    assert pair_counts == [15]
