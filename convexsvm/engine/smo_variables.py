"""Variables of a BoxQP in the form that SMO takes."""

from typing import NamedTuple

import numpy as np

from convexsvm._utils.arrays import Array
from convexsvm.engine.qp import BoxQP
from convexsvm.engine.smo import Block, compute_kkt_violations, run_smo

# The factor by which one call of `run_smo` can reduce the violation before rounding stops it.
MIN_REDUCTIONS = {np.float32: 1e-5, np.float64: 1e-11}


class SMOVariables(NamedTuple):
    """x = flips∘α[indices], with signs chosen so that each equality is the sum over one group."""

    x: Array
    gradient: Array
    lower: Array
    upper: Array
    groups: Array  # sorted
    ridge: Array
    signs: Array  # of each x in c
    points: Array
    indices: Array
    flips: Array
    equality_count: int

    @classmethod
    def from_alpha(cls, qp: BoxQP, indices: Array, alpha: Array, gradient: Array) -> SMOVariables:
        """Return the variables `indices`, given α and its gradient for all of them."""
        equality_count = (qp.balance is not None) + (qp.mass is not None)
        if equality_count == 2:
            indices = indices[np.argsort(qp.signs[indices] < 0, kind="stable")]
        signs = qp.signs[indices]
        # x equals c, unless the mass constraint is the only one and sums α itself.
        flips = signs if qp.mass is None or qp.balance is not None else np.ones(len(signs))
        bounds = flips * qp.lower[indices], flips * qp.upper[indices]
        return cls(
            x=flips * alpha[indices],
            gradient=flips * gradient[indices],
            lower=np.minimum(*bounds),
            upper=np.maximum(*bounds),
            groups=((signs < 0) & (equality_count == 2)).view(np.uint8),
            ridge=qp.ridge[indices],
            signs=flips * signs,
            points=qp.points[indices],
            indices=indices,
            flips=flips,
            equality_count=equality_count,
        )

    def update_alpha(self, alpha: Array) -> Array:
        """Return a copy of α with the values of these variables."""
        alpha = alpha.copy()
        alpha[self.indices] = self.flips * self.x + 0.0  # adding 0.0 turns −0.0 into 0.0
        return alpha

    def take(self, index: Array) -> SMOVariables:
        arrays = [values.take(index) for values in self[:-1]]
        return SMOVariables._make([*arrays, self.equality_count])

    def compute_violations(self) -> tuple[Array, Array, float]:
        """Return each variable's KKT violation for an increase and a decrease, and the gap."""
        first_group_size = len(self.x) - int(np.count_nonzero(self.groups))
        return compute_kkt_violations(*self[:4], first_group_size, self.equality_count > 0)

    def optimize(self, block: Block, tolerance: float, max_steps: int) -> tuple[int, float]:
        """Run SMO in place. Return the step count and the objective's increase."""
        arguments = self.signs, self.ridge, *self[:5], self.equality_count
        return run_smo(block, *arguments, tolerance, max_steps)
