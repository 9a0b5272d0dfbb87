"""The limits of the exact search."""

import time
from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import is_sparse
from convexsvm.duality.expressions.trees import is_nonlinear_atom
from convexsvm.duality.refinement.auxiliary import DEADLINE
from convexsvm.errors import TooLargeError

MAX_VARIABLES = 5000
MAX_CONSTRAINTS = 20_000
MAX_DATA_ENTRIES = 1_000_000


class SearchLimitError(Exception):
    """The search has reached a limit. The message is a clause that says which."""


def validate_size(problem: cp.Problem, nodes: Sequence[cp.Expression]) -> None:
    """Raise TooLargeError if `problem`, whose expression nodes are `nodes`, is past a limit."""
    variable_count = sum(node.size for node in nodes if isinstance(node, cp.Variable))
    validate_count(variable_count, MAX_VARIABLES, "scalar variables")
    constraint_count = sum(constraint.size for constraint in problem.constraints)
    constraint_count += sum(
        max(x.size for x in (node, node.args[0])) for node in nodes if is_nonlinear_atom(node)
    )
    validate_count(constraint_count, MAX_CONSTRAINTS, "scalar constraints and arguments of atoms")
    values = [node.value for node in nodes if isinstance(node, cp.Constant | cp.Parameter)]
    entry_count = sum(x.nnz if is_sparse(x) else np.count_nonzero(x) for x in values)
    validate_count(int(entry_count), MAX_DATA_ENTRIES, "non-zeros in its data")


def validate_count(count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise TooLargeError(
            f"The problem has {count:,} {noun}, past the limit of {limit:,} for exact=True. "
            "Use exact=False for a floating-point certificate."
        )


def check_deadline() -> None:
    if time.monotonic() >= DEADLINE.get():
        raise SearchLimitError("the search stopped at time_limit")
