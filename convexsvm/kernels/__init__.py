"""Kernels, and their Gram matrices as lazy operators."""

from convexsvm.kernels.functions import (
    RBF,
    Custom,
    Kernel,
    Laplacian,
    Linear,
    Polynomial,
    Precomputed,
    resolve_kernel,
)
from convexsvm.kernels.gram import Gram

__all__ = [
    "RBF",
    "Custom",
    "Gram",
    "Kernel",
    "Laplacian",
    "Linear",
    "Polynomial",
    "Precomputed",
    "resolve_kernel",
]
