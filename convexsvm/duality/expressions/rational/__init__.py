"""Exact rational arithmetic on arrays, sparse matrices and cvxpy expressions."""
