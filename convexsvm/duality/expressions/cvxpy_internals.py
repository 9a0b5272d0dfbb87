"""Every use of a private name of cvxpy, so that a new release needs checking only here."""

import re
from dataclasses import replace

import cvxpy as cp
from cvxpy.problems.problem import Cache, SolverStats
from cvxpy.reductions.solution import Solution

from convexsvm._utils.arrays import Array

_DEFAULT_NAME = re.compile(r"(var|param)\d+")


def get_given_name(leaf: cp.Expression) -> str | None:
    """Return the name that the user gave a Variable, Parameter or Constant, if any."""
    if isinstance(leaf, cp.Constant):
        return leaf._name
    # A deep copy changes the id, and keeps the default name.
    return None if _DEFAULT_NAME.fullmatch(leaf.name()) else leaf.name()


def get_source_array_id(constant: cp.Constant) -> int | None:
    """Return the `id` of the float array that `constant` copied, if cvxpy recorded it."""
    return constant._value_source_id


def create_dual_cone_constraint(cone: cp.Constraint, *members: cp.Expression) -> cp.Constraint:
    """Return the constraint that `members` lie in the dual of `cone`."""
    return cone._dual_cone(*members)


def canonicalize_atom(
    atom: cp.Expression, arguments: list[cp.Expression]
) -> tuple[cp.Expression, list[cp.Constraint]] | None:
    """Return cvxpy's epigraph expression and constraints for `atom` at affine `arguments`."""
    from cvxpy.reductions.dcp2cone.canonicalizers import CANON_METHODS

    method = CANON_METHODS.get(type(atom))
    return None if method is None else method(atom, arguments, solver_context=None)


def store_solution(
    problem: cp.Problem,
    status: str,
    value: float,
    primal: dict[int, Array | None],
    duals: dict[int, Array | None],
    stats: SolverStats,
) -> None:
    """Store a solution, keyed by ids. `Problem.unpack` would evaluate a lazy matrix."""
    for variable in problem.variables():
        variable.save_value(primal[variable.id])
    for constraint in problem.constraints:
        constraint.dual_variables[0].save_value(duals[constraint.id])
    problem._solution = Solution(status, value, primal, duals, {})
    store_solve_summary(problem, status, value, stats)


def store_solve_summary(problem: cp.Problem, status: str, value: float, stats: SolverStats) -> None:
    """Set the problem's `status`, `value` and `solver_stats`."""
    problem._status, problem._value, problem._solver_stats = status, value, stats


def get_geo_mean_weights(atom: cp.Expression) -> Array | None:
    """Return a geometric mean's `p` argument, including its zeros."""
    return atom._p_orig


def get_atom_domain(atom: cp.Expression) -> list[cp.Constraint]:
    """Return the closure of the set where the atom is finite, without its arguments' domains."""
    if (
        type(atom) is cp.quad_over_lin
        and type(divisor := atom.args[1]) is cp.Constant
        and divisor.value > 0
    ):
        return []  # the common sum_squares, for which cvxpy would build the constraint 1 ≥ 0
    return atom._domain()


def get_picklable_state(problem: cp.Problem) -> dict[str, object]:
    """Return the problem's attributes without the solver objects, which cannot be pickled."""
    # A deep copy gives each leaf a new id, which invalidates its cached canonical form.
    for leaf in [*problem.variables(), *problem.parameters()]:
        for name in [name for name in vars(leaf) if name.startswith("_lazy")]:
            delattr(leaf, name)
    state = vars(problem) | {"_cache": Cache(), "_solver_cache": {}}
    if problem.solver_stats is not None:
        state["_solver_stats"] = replace(problem.solver_stats, extra_stats=None)
    if (solution := problem.solution) is not None:
        state["_solution"] = Solution(
            solution.status, solution.opt_val, solution.primal_vars, solution.dual_vars, {}
        )
    return state
