"""Teaching figures. Each takes `ax=`, returns its Axes, and follows `rcParams` for its fonts."""

from convexsvm.plot.certificate import residuals
from convexsvm.plot.convexity import chord, convex_set, hinge_loss, indicator
from convexsvm.plot.duality import dual_function, envelope, lagrangian, perturbation, value_set
from convexsvm.plot.profile import dual_profile
from convexsvm.plot.scalar_problem import ScalarProblem, convex_example, nonconvex_example
from convexsvm.plot.style import panels
from convexsvm.plot.svm.convex_hulls import hulls
from convexsvm.plot.svm.figures import boundary, epsilon_tube, multipliers, primal_dual
from convexsvm.plot.svm.history import convergence
from convexsvm.plot.svm.paths import multiplier_path, nu_bounds
from convexsvm.plot.svm.representer_theorem import representer

__all__ = [
    "ScalarProblem",
    "boundary",
    "chord",
    "convergence",
    "convex_example",
    "convex_set",
    "dual_function",
    "dual_profile",
    "envelope",
    "epsilon_tube",
    "hinge_loss",
    "hulls",
    "indicator",
    "lagrangian",
    "multiplier_path",
    "multipliers",
    "nonconvex_example",
    "nu_bounds",
    "panels",
    "perturbation",
    "primal_dual",
    "representer",
    "residuals",
    "value_set",
]
