"""The display of an exact solution."""

import cvxpy as cp

import convexsvm as cs


def test_latex_names_are_the_symbols_of_the_problem():
    svm = cs.slack_svm([[1], [3]], [-1, 1], C=10, offset=False)
    exact = cs.solve_and_certify(svm, exact=True).exact
    assert r"\alpha = \left(10,\; \frac{31}{9}\right)" in exact._repr_latex_()
    assert "alpha = [10, 31/9]" in repr(exact)


def test_recession_direction_is_labelled():
    xi = cp.Variable(name="xi")
    exact = cs.solve_and_certify(cp.Problem(cp.Maximize(xi), [xi >= 0]), exact=True).exact
    assert r"\text{direction of }\xi = 1" in exact._repr_latex_()
    assert "direction of xi = 1" in repr(exact)
