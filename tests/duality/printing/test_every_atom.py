"""Index notation and families preserve the value of every atom."""

import cvxpy as cp
import numpy as np
import pytest
from duality.dualization import test_atoms
from duality.printing.test_formulas import assert_renders

import convexsvm as cs
from convexsvm._utils.arrays import to_dense
from convexsvm.duality.printing.formatter import Formatter
from convexsvm.duality.printing.indices import FULL, Entry, Reduction

pytestmark = pytest.mark.filterwarnings("ignore")

REDUCTIONS = {"sum": sum, "max": np.maximum.reduce, "min": np.minimum.reduce, "stack": np.array}


def evaluate_subscript(subscript, indices):
    if isinstance(subscript, slice):
        bounds = (subscript.start, subscript.stop)
        return (
            FULL if subscript == FULL else slice(*(evaluate_subscript(x, indices) for x in bounds))
        )
    return subscript.offset + sum(factor * indices[index] for index, factor in subscript.terms)


def iterate_indices(domains, indices):
    if not domains:
        yield indices
        return
    first, last = (evaluate_subscript(x, indices) for x in (domains[0].first, domains[0].last))
    for value in range(first, last + 1, domains[0].step):
        yield from iterate_indices(domains[1:], indices | {domains[0].index: value})


def evaluate(node, indices):
    """Return the value of a tree that has Entry and Reduction nodes."""
    if not node.args:
        return to_dense(node.value)
    if isinstance(node, Reduction):
        assignments = iterate_indices([node.index_domain], indices)
        return REDUCTIONS[node.operator]([evaluate(node.args[0], each) for each in assignments])
    arguments = [np.asarray(evaluate(argument, indices)) for argument in node.args]
    if isinstance(node, Entry):
        return arguments[0][tuple(evaluate_subscript(part, indices) for part in node.key)]
    return np.reshape(to_dense(node.numeric(arguments)), node.shape)


def assign_values(expression):
    rng = np.random.default_rng(0)
    for x in expression.variables():
        value = rng.uniform(0.2, 0.9, x.shape)
        x.save_value((value + value.T) / 2 if x.shape == x.shape[:1] * 2 else value)


# cvxpy writes partial_transpose as a loop over sparse matrices, which print without their values.
@pytest.mark.parametrize("name", sorted({*test_atoms.PUBLIC} - {"partial_transpose"}))
def test_index_notation_has_the_value_of_the_atom(name):
    for expression in test_atoms.get_uses(name):
        assign_values(expression)
        formatter = Formatter(expression, [], "index", {})
        (family,) = formatter.find_families([[expression]])
        domains = family.quantifier.domains if family.quantifier else []
        values = [evaluate(family.parts[0], indices) for indices in iterate_indices(domains, {})]
        expected = to_dense(expression.value)
        assert np.sort(values, axis=None) == pytest.approx(
            np.sort(expected, axis=None), nan_ok=True
        )
        assert_renders(formatter.format(family.parts[0], "latex"))


@pytest.mark.parametrize("name", test_atoms.CONSTRAINTS)
def test_dual_of_every_constraint_prints_in_index_notation(name):
    constraint = test_atoms.CONSTRAINTS[name]()
    distance = sum(cp.sum_squares(x) for x in constraint.variables())
    dual = cs.dual(cp.Problem(cp.Minimize(distance), [constraint]), notation="index", names={})
    assert_renders(dual.latex())
    assert_renders(dual.steps.latex())
