"""Quadratic Lagrangians: L = xᵀP(λ)x + q(λ)ᵀx + r(λ), minimised by completing the square."""
