import pickle
from itertools import combinations, product

import numpy as np
import pytest
from libsvm import svmutil
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import pairwise_kernels

from convexsvm.data import read_model, read_samples
from convexsvm.errors import InputError

MODEL = """svm_type c_svc
kernel_type rbf
gamma 0.5
nr_class 2
total_sv 2
rho 0.25
label 1 -1
nr_sv 1 1
SV
0.75 1:2 4:3
-0.75
"""


def train_model(directory, options, labels):
    """Return the parsed data and model, and LIBSVM's own decision values."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 4)).round(3) * (rng.random((30, 4)) < 0.7)
    dump_svmlight_file(X, np.resize(labels, 30), str(directory / "data"), zero_based=False)
    y, rows = svmutil.svm_read_problem(str(directory / "data"))
    model = svmutil.svm_train(y, rows, f"{options} -q")
    svmutil.svm_save_model(str(directory / "model"), model)
    values = svmutil.svm_predict(y, rows, model, "-q")[2]
    return read_samples(directory / "data"), read_model(directory / "model"), np.array(values)


def compute_kernel_matrix(model, samples):
    parameters = {"gamma": model.gamma, "degree": model.degree, "coef0": model.coef0}
    given = {name: value for name, value in parameters.items() if value is not None}
    return pairwise_kernels(*model.aligned(samples), metric=model.kernel_type, **given)


KERNELS = ["-t 0", "-t 1 -d 2 -r 0.5 -g 0.25", "-t 2 -b 1", "-t 3 -r 1"]


# ν with two classes only: with more, LIBSVM 3.37's Python svm_predict overruns its buffer.
@pytest.mark.parametrize(
    ("options", "labels"), [*product(KERNELS, [[-1, 1], [7, 2, 5, 3]]), ("-s 1 -n 0.6", [-1, 1])]
)
def test_parsed_model_reproduces_libsvm_decision_values(tmp_path, options, labels):
    samples, model, expected = train_model(tmp_path, options, labels)
    assert model.labels == (("1", "-1") if len(labels) == 2 else ("7", "2", "5", "3"))
    assert set(model.labels) == set(samples.labels)
    K, classes = compute_kernel_matrix(model, samples), np.repeat(range(len(labels)), model.nr_sv)
    for index, (i, j) in enumerate(combinations(range(len(labels)), 2)):
        weights = model.coefficients[j - 1] * (classes == i) + model.coefficients[i] * (
            classes == j
        )
        assert_allclose(K @ weights - model.rho[index], expected[:, index], atol=1e-9)


@pytest.mark.parametrize(("options", "svm_type"), [("-s 2", "one_class"), ("-s 3", "epsilon_svr")])
def test_models_without_classes(tmp_path, options, svm_type):
    samples, model, expected = train_model(tmp_path, options, [1, 2, 4])
    assert (model.svm_type, model.labels) == (svm_type, ())
    values = compute_kernel_matrix(model, samples) @ model.coefficients[0] - model.rho[0]
    assert_allclose(values, expected[:, 0], atol=1e-9)


@pytest.mark.parametrize(
    ("data", "X", "vector"),
    [
        ("1 1:5\n-1 2:6\n", [[5, 0, 0, 0], [0, 6, 0, 0]], [2, 0, 0, 3]),
        ("1 0:5\n-1 5:6\n", [[5, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 6]], [0, 2, 0, 0, 3, 0]),
        ("a,b,y\n5,0,1\n0,6,-1\n", [[5, 0, 0, 0], [0, 6, 0, 0]], [2, 0, 0, 3]),
    ],
)
def test_features_are_aligned_by_index(write_file, data, X, vector):
    aligned_X, vectors = read_model(write_file(MODEL, name="model")).aligned(
        read_samples(write_file(data))
    )
    assert_array_equal(aligned_X.toarray(), X)
    assert_array_equal(vectors.toarray(), [vector, np.zeros(len(vector))])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MODEL.removesuffix("-0.75\n"), "total_sv is 2.*1 support vector"),
        (MODEL[:40], "no SV line"),
        (MODEL.replace("gamma 0.5\n", ""), "no gamma line"),
        (MODEL.replace("rbf", "wavelet"), "line 2: kernel_type"),
        (MODEL.replace("0.25", "nan"), "line 6: rho"),
        (MODEL.replace("nr_class 2", "nr_class 1000000000"), "line 6: rho"),
        (MODEL.replace("nr_class 2", "nr_class 1"), "one class"),
        (MODEL.replace("nr_sv 1 1", "nr_sv 1 2"), "do not agree"),
        (MODEL.replace("nr_sv 1 1", "nr_sv 3 -1"), "line 8: nr_sv"),
        (MODEL.replace("4:3", "4:x"), "line 10"),
        (MODEL.replace("4:3", "4:nan"), "line 10"),
        ("solver_type L2R_LR\n", "LIBLINEAR"),
        ("1 1:2\n", "line 1 should start with svm_type"),
        (pickle.dumps([1.0]), "binary"),
        (pickle.dumps([1.0], protocol=0), "line 1 should start with svm_type"),
    ],
)
def test_malformed_model_is_rejected(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_model(write_file(content))
