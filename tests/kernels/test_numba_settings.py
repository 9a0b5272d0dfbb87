"""When numba is imported, and its environment variables. Each test needs a new interpreter."""

import os
import subprocess
import sys

import pytest


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    subprocess.run(command, check=True, timeout=300, env=os.environ | environment)


@pytest.mark.parametrize(("features", "expected"), [("", 128), ("+avx512f", 256)])
def test_simd_width_follows_numba_target(features, expected):
    run_python(
        f"from convexsvm.kernels import simd; assert simd.VECTOR_BYTES == {expected}",
        NUMBA_CPU_NAME="generic",
        NUMBA_CPU_FEATURES=features,
    )


def test_small_problem_does_not_import_numba():
    run_python(
        """
import sys
import numpy as np
import convexsvm as cs
from convexsvm.estimators import SVC

X = np.random.default_rng(0).normal(size=(300, 5))
for kernel in "linear", "rbf", "poly", "laplacian":
    svm = cs.slack_svm(X, np.sign(X[:, 0] * X[:, 1]), kernel=kernel)
    svm.solve()
    assert svm.status == "optimal"
SVC().fit(X, X[:, 0] > 0).predict(X)
SVC().fit(X, X.argmax(axis=1)).predict(X)
assert "numba" not in sys.modules
"""
    )


def test_disabled_jit_uses_numpy():
    run_python(
        """
import sys
import numpy as np
import pytest
import convexsvm as cs
from convexsvm.errors import TooLargeError
from convexsvm.estimators import SVC
from convexsvm.kernels import RBF, Gram

X = np.random.default_rng(0).normal(size=(1010, 3))
y = np.sign(X[:, 0] * X[:, 1])
svm = cs.slack_svm(X, y, kernel="rbf")
svm.solve()
assert svm.status == "optimal"
classes = np.digitize(X[:300, 0], [-0.5, 0.5])
assert SVC().fit(X[:300], classes).score(X[:300], classes) > 0.9
assert len(cs.sweep(svm, C=[1, 2])) == 2
assert Gram(RBF(1.0), X).multiply_cross(np.tile(X, (30, 1)), y).shape == (30_300,)
with pytest.raises(TooLargeError, match="NUMBA_DISABLE_JIT"):
    cs.slack_svm(np.tile(X, (15, 1)), np.tile(y, 15), kernel="rbf").solve()
assert "numba" not in sys.modules
""",
        NUMBA_DISABLE_JIT="1",
    )


def test_compilation_needs_no_writable_cache_directory(tmp_path):
    (tmp_path / "file").touch()
    run_python(
        "import numpy as np\n"
        "from convexsvm.engine.cache import _sum_rows\n"
        "assert list(_sum_rows(np.eye(2), np.arange(2), np.array([1.0, 3.0]))) == [1, 3]\n"
        "assert _sum_rows.stats.cache_path is None",
        NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator",
        NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache"),
    )
