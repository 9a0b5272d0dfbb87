"""The native solver for box-constrained QPs. It works on arrays and never imports cvxpy.

`driver` chooses a method: `interior_point`, `admm`, `coordinate_descent`, or `smo` within
`decomposition`. Polishing by `active_set` then takes the result to rounding level.
The estimators solve small C-SVMs by `direct_smo`, which needs no polishing.
"""

from convexsvm.engine.driver import polish, solve
from convexsvm.engine.qp import BoxQP, Solution

__all__ = ["BoxQP", "Solution", "polish", "solve"]
