"""The verifier's operator for K."""

import numpy as np
import pytest

from convexsvm.kernels import RBF, Gram
from convexsvm.svm.operators import KernelOperator


@pytest.mark.parametrize("scale", [1, -1, 0.6])
def test_only_multiples_of_last_vector_reuse_its_product(scale):
    X = np.random.default_rng(0).normal(size=(30, 2))
    gram, vector, marker = Gram(RBF(1.0), X), X[:, 0], np.arange(30.0)
    operator = KernelOperator(gram)
    operator.cache_product(vector, marker)
    np.testing.assert_allclose(operator @ (scale * vector), scale * marker)
    perturbed = scale * vector * (1 + 1e-14 * (marker == 3))
    assert np.array_equal(operator @ perturbed, gram @ perturbed)
