"""The entries of a small linear form, for problems that are written in x[0], x[1], …"""

import math
from collections import defaultdict
from operator import itemgetter

import cvxpy as cp
import numpy as np

from convexsvm._utils.arrays import to_dense
from convexsvm.duality.dualization.linear_form import LinearForm, Path, Term
from convexsvm.duality.dualization.operators import Operator
from convexsvm.duality.dualization.relations import Index
from convexsvm.duality.dualization.simplification import build_expression
from convexsvm.duality.expressions.cvxpy_internals import get_given_name
from convexsvm.duality.expressions.trees import create_flat_indices

MAX_ENTRY_COUNT = 9  # a larger form keeps its matrix notation


def is_written_by_entry(form: LinearForm) -> bool:
    """Return whether `form` is a small vector or matrix with a unit vector in some term."""
    if len(form.shape) not in (1, 2) or math.prod(form.shape) > MAX_ENTRY_COUNT:
        return False
    return any(_has_unit_vector(term.path) for term in form.terms)


def split_entries(form: LinearForm) -> list[tuple[Index, LinearForm]]:
    """Return each index of `form`, in row-major order, with that entry as a scalar form."""
    return [(index, select_entry(form, index)) for index in np.ndindex(form.shape)]


def select_entry(form: LinearForm, index: Index) -> LinearForm:
    return LinearForm.sum(
        _select_path_entry(term.path, index).scale(term.number, term.scalars) for term in form.terms
    )


def stack_entries(form: LinearForm) -> LinearForm:
    """Return a form that is written by entry as one array of its entries. Others are unchanged."""
    return LinearForm.from_leaf(build_entry_array(form)) if is_written_by_entry(form) else form


def stack_unit_vectors(form: LinearForm) -> LinearForm:
    """Return ν₁e₀ + ν₂e₁ + … of any length as (ν₁, ν₂, …), or else `stack_entries`."""
    entries: dict[int, list[Term]] = defaultdict(list)
    for term in form.terms:
        operator, operand = term.path.last or (None, term.path)
        if operator is None or operator.indices is None or operator.input_shape:
            return stack_entries(form)
        entries[int(operator.indices[0])].append(term._replace(path=operand))
    scalars = [LinearForm(tuple(entries[k]), ()) for k in range(math.prod(form.shape))]
    return LinearForm.from_leaf(cp.hstack([*map(build_expression, scalars)]))


def build_entry_array(form: LinearForm) -> cp.Expression:
    """Return a vector or matrix form as a stack of scalar expressions."""
    entries = [build_expression(entry) for _, entry in split_entries(form)]
    if len(form.shape) == 1:
        return cp.hstack(entries)
    column_count = form.shape[1]
    return cp.bmat([entries[k : k + column_count] for k in range(0, len(entries), column_count)])


def _has_unit_vector(path: Path) -> bool:
    if path.last is None:
        return False
    operator, operand = path.last
    if operator.kind == "scatter" and operator.input_shape == ():
        return True
    return operator.kind in ("symmetrize", "multiply") and _has_unit_vector(operand)


def _select_path_entry(path: Path, index: Index) -> LinearForm:
    if path.shape == ():
        return LinearForm((Term(1.0, (), path),), ())
    if path.last:
        operator, operand = path.last
        if operator.indices is not None:
            matches = operator.indices == np.ravel_multi_index(index, path.shape, order="F")
            sources = np.argwhere(matches.reshape(operator.input_shape, order="F"))
            return LinearForm.sum(_select_path_entry(operand, tuple(k)) for k in sources.tolist())
        if operator.kind == "symmetrize":
            pair = [_select_path_entry(operand, each) for each in (index, index[::-1])]
            return LinearForm.sum(pair).scale(0.5)
        if operator.preserves_uniform:  # it only moves entries, so apply it to their indices
            numbers = create_flat_indices(operator.input_shape)
            number = int(operator(cp.Constant(numbers)).value[index])
            source = np.unravel_index(number, operator.input_shape)
            return _select_path_entry(operand, tuple(map(int, source)))
        if operator.kind == "multiply":
            factor = _select_constant_entry(operator.constant, index)
            return _select_path_entry(operand, index).multiply(factor)
    key = index[0] if len(index) == 1 else index
    gather = Operator("gather", path.shape, (), itemgetter(key), options=("entry", index))
    return LinearForm((Term(1.0, (), path).apply(gather),), ())


def _select_constant_entry(constant: cp.Expression, index: Index) -> cp.Expression:
    """Return the entry as a literal number, unless the user named the constant."""
    if isinstance(constant, cp.Constant) and get_given_name(constant) in (None, "I"):
        return cp.Constant(float(to_dense(constant.value)[index]))
    return constant[index[0] if len(index) == 1 else index]
