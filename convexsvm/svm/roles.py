"""The roles of a formulation's hyperparameters, read from its expressions and not their names."""

import math
from collections.abc import Iterator

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.binary_operators import DivExpression

from convexsvm.duality.expressions.trees import is_affine_atom, split_terms
from convexsvm.svm.formulation import Hyperparameter
from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.model import SVMModel
from convexsvm.svm.structure import compute_bounds, contains_node

_PROBE_BASE = 0.7  # the probe values are irrational powers of it, so no product of them is another


def find_nu_name(instance: SVMInstance) -> str | None:
    """Return the hyperparameter that is ν, if there is one.

    Stationarity in ρ requires 1ᵀα to reach some fraction of the sum of α's upper bounds. That
    fraction is ν. It is evaluated at probe values, since two hyperparameters may be equal now.
    """
    model = instance.model
    if model.rho is None or model.alpha is None:
        return None
    probes = {name: _PROBE_BASE ** math.exp(i / 7) for i, name in enumerate(model.parameters)}
    data = instance.create_evaluator(
        (model.parameters[k], np.float64(x)) for k, x in probes.items()
    )
    origin = data.fill_values(dict.fromkeys(model.dual_variables.values(), 0.0))
    upper = compute_bounds(model.alpha, model.dual_bounds, origin)[1]
    gradient = next(x.gradient for x in model.derivation.stationarity if x.variable is model.rho)
    at_zero = origin.evaluate(gradient).item()
    at_upper = origin.replace_values([(model.alpha, upper)]).evaluate(gradient).item()
    names = (k for k, x in probes.items() if math.isclose(x * (at_zero - at_upper), at_zero))
    return next(names, None) if at_zero else None


def find_cost_exponents(model: SVMModel) -> dict[str, int]:
    """Return the hyperparameters that weight the loss against the regularisation.

    The value is +1 for one that acts like C, and −1 for one that acts like 1/C or like ν.
    """
    totals = dict.fromkeys(model.parameters, 0)
    for term in split_terms(model.objective.expr):
        if factors := list(_find_factors(term, 1)):
            has_slack = any(x.shape and x is not model.f.coefficients for x in term.variables())
            is_loss = has_slack or contains_node(term, model.f.scores)
            for name, exponent in factors:
                totals[name] += exponent if is_loss else -exponent
    return {name: int(np.sign(total)) for name, total in totals.items() if total}


def _find_factors(term: cp.Expression, exponent: int) -> Iterator[tuple[str, int]]:
    """Yield each hyperparameter that multiplies `term` (+1) or divides it (−1)."""
    if isinstance(term, Hyperparameter):
        yield term.name(), exponent
    elif is_affine_atom(term):
        for index, argument in enumerate(term.args):
            is_divisor = index == 1 and type(term) is DivExpression
            yield from _find_factors(argument, -exponent if is_divisor else exponent)
