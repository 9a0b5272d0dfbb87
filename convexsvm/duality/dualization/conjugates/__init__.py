"""Conjugate rules for the nonlinear atoms."""
