import pickle

import cvxpy as cp
import numpy as np

import convexsvm as cs


def join_lines(text):
    return " ".join(text.split())


def test_infeasible_certificate_names_the_conflict_whatever_its_scale():
    x = cp.Variable(30, nonneg=True, name="x")
    order, limit = (1e4 * x[7] >= 3e5).set_label("order"), (x <= 1).set_label("limit")
    certificate = cs.solve_and_certify(cp.Problem(cp.Minimize(cp.sum(x)), [order, limit]))
    first, second = certificate.describe_ray("unicode").partition(": ")[2].split(", ")[:2]
    assert {first.split()[0], second.split()[0]} == {"order", "limit[7]"}
    assert "Largest contributors" in repr(certificate)
    assert "contributors" in certificate.latex()
    assert repr(pickle.loads(pickle.dumps(certificate))) == repr(certificate)


def test_unlabelled_constraints_and_cones_appear_as_formulas():
    x = cp.Variable(2, name="x")
    problem = cp.Problem(cp.Minimize(0), [cp.SOC(cp.Constant(1), x), x >= np.array([-5, 4])])
    certificate = cs.solve_and_certify(problem)
    assert "‖x‖₂ ≤ 1 (" in join_lines(repr(certificate)) and " at [1] (" in join_lines(
        repr(certificate)
    )
    assert certificate.text("ascii").isascii()


def test_unbounded_certificate_names_the_entries_that_grow():
    x = cp.Variable(3, name="x")
    problem = cp.Problem(cp.Minimize(x[0]), [2 * x[2] == -x[0], x[1] == 0])
    certificate = cs.solve_and_certify(problem)
    rate = certificate.ray["x"][2]
    expected = f"Entries that grow (rates): x[0] (−{2 * rate:.3g}), x[2] ({rate:.3g})."
    assert expected in join_lines(repr(certificate))


def test_svm_certificate_names_the_samples():
    svm = cs.hard_margin_svm([[0.0], [1.0], [1.0], [2.0]], [-1, 1, -1, 1])
    assert "alpha[1] (0.5), alpha[2] (0.5)" in join_lines(repr(cs.solve_and_certify(svm)))


def test_displayed_ray_has_the_scale_of_the_exact_ray():
    svm = cs.hard_margin_svm([[0, 0], [1, 1], [0, 1], [1, 0]], [1, 1, -1, -1])
    certificate = cs.solve_and_certify(svm, exact=True)
    assert f"alpha[0] ({float(certificate.exact.ray['alpha'][0])})" in join_lines(repr(certificate))
