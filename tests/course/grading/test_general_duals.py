"""check_dual on problems other than SVMs."""

import cvxpy as cp
import numpy as np
import pytest

import convexsvm as cs

pytestmark = pytest.mark.filterwarnings("error:A dual without")


def create_lp_instances():
    """Return square LPs that are feasible and bounded, with some slack constraints."""
    generator = np.random.default_rng(3)
    return [
        {
            "A": generator.uniform(0.1, 2, (n, n)).round(1),
            "b": generator.uniform(1, 5, n).round(1),
            "c": generator.uniform(1, 5, n).round(1),
        }
        for n in (4, 4, 5, 6)
    ]


def make_lp(A, b, c):
    x = cp.Variable(len(c), name="x")
    return cp.Problem(cp.Maximize(c @ x), [A @ x <= b, x >= 0])


def create_lp_dual(build=lambda A, b, c, y: (cp.Minimize(b @ y), [A.T @ y >= c, y >= 0])):
    return lambda A, b, c: cp.Problem(*build(A, b, c, cp.Variable(len(b))))


@pytest.mark.parametrize(
    "make_dual",
    [
        create_lp_dual(),
        create_lp_dual(lambda A, b, c, y: (cp.Maximize(b @ y), [A.T @ y + c <= 0, y <= 0])),
        lambda *, c, b, A: create_lp_dual()(A, b, c),
        lambda matrix, limits, profits: create_lp_dual()(matrix, limits, profits),
    ],
)
def test_correct_dual_of_a_maximisation_is_accepted(make_dual):
    assert cs.check_dual(make_lp, make_dual, instances=create_lp_instances())


@pytest.mark.parametrize(
    ("build", "hint"),
    [
        (lambda A, b, c, y: (cp.Minimize(b @ y), [A.T @ y >= c]), "λ₁ ≥ 0 is missing"),
        (lambda A, b, c, y: (cp.Minimize(b @ y), [A @ y >= c, y >= 0]), "transpose is missing"),
        (lambda A, b, c, y: (cp.Minimize(b @ y), [A.T @ y == c, y >= 0]), "Aᵀλ₁ = "),
        (lambda A, b, c, y: (cp.Minimize(2 * b @ y), [A.T @ y >= c, y >= 0]), "is doubled"),
        (lambda A, b, c, y: (cp.Minimize(b @ y), [A.T @ y >= c - 0.3, y >= 0]), "can be below p*"),
        (lambda A, b, c, y: (cp.Minimize(b @ y), [A.T @ y >= c, y >= 0.2]), "above the best"),
    ],
)
def test_hint_names_the_error_and_counterexample_reproduces(build, hint):
    make_dual = create_lp_dual(build)
    result = cs.check_dual(make_lp, make_dual, instances=create_lp_instances())
    assert not result
    assert hint in result.hint
    example = result.counterexample
    assert example.optimum == pytest.approx(make_lp(**example.arguments).solve(solver="HIGHS"))
    assert example.value == pytest.approx(make_dual(**example.arguments).solve(solver="HIGHS"))


def make_bounded_square(b=1.0):
    x = cp.Variable(name="x")
    return cp.Problem(cp.Minimize(x**2), [x >= b])


def make_dual_without_sign(b=1.0):
    multiplier = cp.Variable()
    return cp.Problem(cp.Maximize(b * multiplier - multiplier**2 / 4))


@pytest.mark.parametrize("instances", [None, [{"b": 1}, {"b": 3}]])
def test_instances_that_miss_a_dropped_constraint_warn(instances):
    with pytest.warns(UserWarning, match="A dual without λ ≥ 0 has the same value") as record:
        assert cs.check_dual(make_bounded_square, make_dual_without_sign, instances=instances)
    assert record[0].filename == __file__


def test_loop_with_a_different_length_in_each_instance():
    def make_primal(bounds):
        x = cp.Variable(name="x")
        return cp.Problem(cp.Minimize(x), [x >= bound for bound in bounds])

    def make_dual(bounds):
        weights = cp.Variable(len(bounds))
        return cp.Problem(cp.Maximize(np.array(bounds) @ weights), [cp.sum(weights) == 1])

    instances = [{"bounds": list(range(1, count))} for count in (9, 12)]
    hint = cs.check_dual(make_primal, make_dual, instances=instances).hint
    assert "(and each one like it) is missing" in hint


@pytest.mark.parametrize(("sign", "is_correct"), [(1, True), (-1, False)])
def test_nonconvex_primal_is_graded_by_its_dual_bound(sign, is_correct):
    def make_primal(W):
        x = cp.Variable(len(W), name="x")
        return cp.Problem(cp.Minimize(cp.quad_form(x, W)), [cp.square(x) == 1])

    def make_dual(W):
        nu = cp.Variable(len(W))
        return cp.Problem(cp.Maximize(-cp.sum(nu)), [sign * W + cp.diag(nu) >> 0])

    result = cs.check_dual(make_primal, make_dual, instances=[{"W": 1 - np.eye(3)}])
    assert result.correct == is_correct
    assert is_correct or "The correct dual gives -3, but your dual gives -6." in str(result)


def test_infeasible_and_unbounded_primals():
    def make_primal(c, upper):
        x, z = cp.Variable(name="x"), cp.Variable(name="z")
        return cp.Problem(cp.Minimize(x + c * z), [x >= 1, x <= upper, z >= 0])

    def make_dual(c, upper):
        y = cp.Variable(3, nonneg=True)
        return cp.Problem(cp.Maximize(y[0] - upper * y[1]), [y[0] - y[1] == 1, y[2] == c])

    # The last one has an infeasible primal and an infeasible dual.
    instances = [{"c": c, "upper": upper} for c in (1, -1) for upper in (2, 0)]
    with pytest.warns(UserWarning, match="A dual without"):
        assert cs.check_dual(make_primal, make_dual, instances=instances)


@pytest.mark.parametrize(
    ("make_primal", "instances", "message"),
    [
        (make_lp, None, "missing a required argument: 'A'. Each dict in instances="),
        (make_lp, [], "non-empty list of dicts"),
        (make_lp, {"A": 1}, "non-empty list of dicts"),
        (make_bounded_square, [{"bound": 1}], "unexpected keyword argument 'bound'"),
        (lambda b: b, [{"b": 1}], "must return a cvxpy Problem; got 1"),
    ],
)
def test_invalid_call_raises(make_primal, instances, message):
    with pytest.raises(cs.InputError, match=message):
        cs.check_dual(make_primal, make_dual_without_sign, instances=instances)


@pytest.mark.parametrize(
    "build",
    [
        lambda optimum, y: cp.Problem(cp.Minimize(y[1]), [y >= np.array([0, optimum])]),
        lambda optimum, y: cp.Problem(cp.Minimize(optimum * np.array([0.3, 0.7]) @ y), [y >= 1]),
        lambda optimum, y: cp.Problem(cp.Minimize(cp.Variable(bounds=[optimum, None]))),
    ],
)
def test_optimum_in_array_or_bound_is_rejected(build):
    def make_dual(A, b, c):
        return build(make_lp(A, b, c).solve(), cp.Variable(2))

    result = cs.check_dual(make_lp, make_dual, instances=create_lp_instances())
    assert not result and "as a constant" in result.hint
