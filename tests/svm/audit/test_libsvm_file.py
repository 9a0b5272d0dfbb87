import numpy as np
import pytest
from libsvm import svmutil
from sklearn.metrics.pairwise import rbf_kernel

import convexsvm as cs
from convexsvm.data import read_model, read_samples
from convexsvm.svm.audit import audit_libsvm

rng = np.random.default_rng(0)
CODES = np.arange(90) % 3
X = (rng.normal(size=(90, 4)) + 2 * np.eye(4)[CODES]) / 2
TWO, THREE = np.where(CODES == 1, 1, -1), np.array([7, 2, 4])[CODES]
TOL = 1e-5  # above the error of LIBSVM's float32 on these data


@pytest.fixture
def write_data(tmp_path):
    def write_data(X, y, first=1):
        path = tmp_path / "data"
        lines = (
            " ".join(f"{j}:{x!r}" for j, x in enumerate(row, first) if x) for row in X.tolist()
        )
        path.write_text("".join(f"{label} {row}\n" for label, row in zip(y, lines, strict=True)))
        return path

    return write_data


def train_model(path, options):
    problem = svmutil.svm_problem(*svmutil.svm_read_problem(str(path)), isKernel="-t 4" in options)
    model = svmutil.svm_train(problem, f"-q {options}")
    svmutil.svm_save_model(f"{path}.model", model)
    return read_model(f"{path}.model"), read_samples(path)


@pytest.mark.parametrize("y", [TWO, THREE], ids=["binary", "multiclass"])
@pytest.mark.parametrize("kernel", ["-t 0", "-t 1 -d 2 -r 1", "-t 2 -g 0.3"])
@pytest.mark.parametrize(
    ("options", "name", "value"), [("-c 0.5", "C", 0.5), ("-s 1 -n 0.5", "nu", 0.5)]
)
def test_only_training_hyperparameter_passes(write_data, y, kernel, options, name, value):
    indices = np.r_[:90, :20]
    model, samples = train_model(write_data(X[indices], y[indices]), f"{kernel} {options} -e 1e-10")
    audit = audit_libsvm(model, samples, **{name: value}, tol=TOL)
    assert (audit.verdict, len(audit.certificates)) == ("optimal", len(model.rho)), audit
    for wrong in 0.8 * value, 1.1 * value:
        audit = audit_libsvm(model, samples, **{name: wrong}, tol=TOL)
        assert audit.verdict == "not certified"
        assert "not fitted" in " ".join(audit.findings)


def test_precomputed_kernel_is_audited(write_data):
    path = write_data(np.column_stack([np.arange(1, 91), rbf_kernel(X)]), THREE, first=0)
    assert audit_libsvm(*train_model(path, "-t 4 -e 1e-10"), C=1, tol=TOL).verdict == "optimal"


def test_heart_scale_bounds_contain_known_optimum(shared, tmp_path):
    path = tmp_path / "heart"
    path.write_bytes((shared / "data/libsvm/heart_scale").read_bytes())
    audit = audit_libsvm(*train_model(path, "-t 0"), C=1)
    assert audit.certificates[0].lower <= 92.47337462 <= audit.certificates[0].upper
    assert "stopped early" in audit.findings[1]


def test_rounded_support_vectors_are_detected(write_data):
    audit = audit_libsvm(*train_model(write_data(X + 1e4, TWO), "-e 1e-10"), C=1, tol=TOL)
    assert audit.verdict == "not certified"
    assert "8 digits" in audit.findings[0]


@pytest.mark.parametrize(("data", "y"), [(X * 1.001, TWO), (X, -TWO), (X, THREE)])
def test_mismatched_data_is_reported(write_data, data, y):
    model, _ = train_model(write_data(X, TWO), "")
    audit = audit_libsvm(model, read_samples(write_data(data, y)), C=1)
    assert (audit.verdict, audit.certificates) == ("not certified", ())
    assert "not fitted on" in repr(audit)


def test_nu_above_maximum_is_reported(write_data):
    audit = audit_libsvm(*train_model(write_data(X, TWO), "-s 1"), nu=0.9)
    assert audit.verdict == "not certified"
    assert "ν_max" in " ".join(audit.findings)


@pytest.mark.parametrize(
    ("options", "error"), [("-s 1", "--nu"), ("-s 3", "epsilon_svr"), ("-t 3", "sigmoid")]
)
def test_invalid_models_raise(write_data, options, error):
    with pytest.raises(cs.ConvexSVMError, match=error):
        audit_libsvm(*train_model(write_data(X, TWO), options), C=1)


@pytest.mark.parametrize(
    ("y", "options", "class_weight"),
    [(TWO, "-w1 5", {1: 5}), (TWO, "-w-1 0.2", {"-1": 0.2}), (THREE, "-w7 3", {"7": 3})],
)
def test_class_weights_are_suspected_before_solver(write_data, y, options, class_weight):
    model, samples = train_model(write_data(X, y), f"-t 0 -c 0.5 -e 1e-10 {options}")
    audit = audit_libsvm(model, samples, C=0.5, tol=TOL)
    ((label, weight),) = class_weight.items()
    assert audit.verdict == "not certified" and len(audit.findings) == 1
    assert f"--class-weight={label}={weight}" in audit.findings[0]
    audit = audit_libsvm(model, samples, C=0.5, class_weight=class_weight, tol=TOL)
    assert audit.verdict == "optimal"


def test_early_stop_is_not_attributed_to_class_weights(write_data):
    audit = audit_libsvm(*train_model(write_data(X, TWO), "-t 0 -c 10 -e 0.9"), C=10)
    assert audit.certificates[0].relative_gap > 1e-3
    assert "class weights" not in " ".join(audit.findings)


@pytest.mark.parametrize(
    ("class_weight", "message"), [({3: 1}, "names '3'"), ({1: -2}, "above 0; got -2")]
)
def test_invalid_class_weight_raises(write_data, class_weight, message):
    with pytest.raises(cs.InputError, match=message):
        audit_libsvm(*train_model(write_data(X, TWO), ""), C=1, class_weight=class_weight)
