"""Derivation of the Lagrange dual: Lagrangian, adjoints, conjugates and simplification."""
