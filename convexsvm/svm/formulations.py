"""The built-in formulations. Everything else about each is derived from its primal here.

f is Xw + b under the linear kernel, and Kβ + b under any other, where ‖w‖² becomes βᵀKβ.
formulations.pyi repeats the decorated functions' signatures, which editors cannot infer.
"""

import math

import cvxpy as cp

from convexsvm.svm.definition import define_formulation
from convexsvm.svm.formulation import DecisionFunction, Primal, SymbolicData

_POSITIVE, _FRACTION = (0, math.inf), (0, 1)


@define_formulation(task="classification", name="hard", title="Hard margin", weighted=False)
def hard_margin_svm(data: SymbolicData, f: DecisionFunction) -> Primal:
    """Minimise ½‖w‖² subject to y∘(Xw + b) ≥ 1 (α).

    Parameters
    ----------
    X : array-like or sparse matrix
        The training samples, one per row.
    y : array-like
        Two classes of labels. The one that sorts last is +1.
    kernel : str, Kernel or callable, default="linear"
        The kernel.
    offset : bool, default=True
        Whether f has an offset b.

    Returns
    -------
    SVM
        The unsolved problem.

    Examples
    --------
    >>> import convexsvm as cs
    >>> cs.hard_margin_svm([[-1], [1]], [-1, 1]).solve()
    0.5
    """
    return cp.Minimize(0.5 * f.squared_norm), {"alpha": cp.multiply(data.y, f.values) >= 1}


@define_formulation(
    task="classification", name="hinge", title="Hinge form", ranges={"C": _POSITIVE}
)
def hinge_svm(data: SymbolicData, f: DecisionFunction, C: cp.Parameter = 1.0) -> Primal:
    """Minimise ½‖w‖² + C·1ᵀ(1 − y∘(Xw + b))₊.

    There is no constraint. The hinge is the larger of two lines, and α and λ are their weights.

    Parameters
    ----------
    X : array-like or sparse matrix
        The training samples, one per row.
    y : array-like
        Two classes of labels. The one that sorts last is +1.
    C : float, default=1.0
        The cost of slack, above 0.
    kernel : str, Kernel or callable, default="linear"
        The kernel.
    offset : bool, default=True
        Whether f has an offset b.
    sample_weight : array-like, optional
        The weight of each sample's loss.

    Returns
    -------
    SVM
        The unsolved problem.

    Examples
    --------
    >>> import convexsvm as cs
    >>> cs.hinge_svm([[-1], [1]], [-1, 1], C=0.25).solve()
    0.375
    """
    hinge = cp.pos(1 - cp.multiply(data.y, f.values)).set_label("alpha, lambda")
    return cp.Minimize(0.5 * f.squared_norm + C * data.sum(hinge)), {}


@define_formulation(
    task="classification", name="slack", title="Slack form", ranges={"C": _POSITIVE}
)
def slack_svm(data: SymbolicData, f: DecisionFunction, C: cp.Parameter = 1.0) -> Primal:
    """Minimise ½‖w‖² + C·1ᵀξ subject to y∘(Xw + b) ≥ 1 − ξ (α), ξ ≥ 0 (λ).

    Parameters
    ----------
    X : array-like or sparse matrix
        The training samples, one per row.
    y : array-like
        Two classes of labels. The one that sorts last is +1.
    C : float, default=1.0
        The cost of slack, above 0.
    kernel : str, Kernel or callable, default="linear"
        The kernel.
    offset : bool, default=True
        Whether f has an offset b.
    sample_weight : array-like, optional
        The weight of each sample's loss.

    Returns
    -------
    SVM
        The unsolved problem.

    Examples
    --------
    >>> import convexsvm as cs
    >>> cs.slack_svm([[-1], [1]], [-1, 1], C=0.25).solve()
    0.375
    """
    xi = cp.Variable(data.sample_count, name="xi")
    objective = cp.Minimize(0.5 * f.squared_norm + C * data.sum(xi))
    return objective, {"alpha": cp.multiply(data.y, f.values) >= 1 - xi, "lambda": xi >= 0}


@define_formulation(
    task="classification", offset=False, name="nu", title="ν form", ranges={"nu": _FRACTION}
)
def nu_svm(data: SymbolicData, f: DecisionFunction, nu: cp.Parameter = 0.5) -> Primal:
    """Minimise ½‖w‖² − νρ + 1ᵀξ/n subject to y∘(Xw) ≥ ρ − ξ (α), ξ ≥ 0 (β), ρ ≥ 0 (γ).

    Parameters
    ----------
    X : array-like or sparse matrix
        The training samples, one per row.
    y : array-like
        Two classes of labels. The one that sorts last is +1.
    nu : float, default=0.5
        A lower bound on the fraction of support vectors, in (0, 1].
    kernel : str, Kernel or callable, default="linear"
        The kernel.
    offset : bool, default=False
        Whether f has an offset b.
    sample_weight : array-like, optional
        The weight of each sample's loss.

    Returns
    -------
    SVM
        The unsolved problem.

    Examples
    --------
    >>> import convexsvm as cs
    >>> cs.nu_svm([[-1], [1]], [-1, 1], nu=0.5).solve()
    -0.125
    """
    rho, xi = cp.Variable(name="rho"), cp.Variable(data.sample_count, name="xi")
    objective = cp.Minimize(0.5 * f.squared_norm - nu * rho + data.sum(xi) / data.total_weight)
    margin = cp.multiply(data.y, f.values) >= rho - xi
    return objective, {"alpha": margin, "beta": xi >= 0, "gamma": rho >= 0}


@define_formulation(
    task="classification",
    kernel="rbf",
    offset=False,
    name="rkhs",
    title="RKHS form",
    ranges={"C": _POSITIVE},
    expansion=True,
)
def rkhs_svm(data: SymbolicData, f: DecisionFunction, C: cp.Parameter = 1.0) -> Primal:
    """Minimise ½βᵀKβ + C·1ᵀξ subject to y∘(Kβ) ≥ 1 − ξ (α), ξ ≥ 0 (λ).

    This is the slack form with f = Σβᵢk(xᵢ, ·), as the representer theorem allows.

    Parameters
    ----------
    X : array-like or sparse matrix
        The training samples, one per row.
    y : array-like
        Two classes of labels. The one that sorts last is +1.
    C : float, default=1.0
        The cost of slack, above 0.
    kernel : str, Kernel or callable, default="rbf"
        The kernel.
    offset : bool, default=False
        Whether f has an offset b.
    sample_weight : array-like, optional
        The weight of each sample's loss.

    Returns
    -------
    SVM
        The unsolved problem.

    Examples
    --------
    >>> import convexsvm as cs
    >>> cs.rkhs_svm([[-1], [1]], [-1, 1], C=0.25, kernel="linear").solve()
    0.375
    """
    xi = cp.Variable(data.sample_count, name="xi")
    objective = cp.Minimize(0.5 * f.squared_norm + C * data.sum(xi))
    return objective, {"alpha": cp.multiply(data.y, f.values) >= 1 - xi, "lambda": xi >= 0}


@define_formulation(
    task="regression", name="svr", title="Support vector regression", ranges={"C": _POSITIVE}
)
def svr(
    data: SymbolicData, f: DecisionFunction, C: cp.Parameter = 1.0, epsilon: cp.Parameter = 0.1
) -> Primal:
    """Minimise ½‖w‖² + C·1ᵀ(ξ + ξ*) subject to y − ε − ξ ≤ Xw + b ≤ y + ε + ξ*, ξ, ξ* ≥ 0.

    Parameters
    ----------
    X : array-like or sparse matrix
        The training samples, one per row.
    y : array-like
        The targets.
    C : float, default=1.0
        The cost of slack, above 0.
    epsilon : float, default=0.1
        The half-width of the tube in which errors cost nothing.
    kernel : str, Kernel or callable, default="linear"
        The kernel.
    offset : bool, default=True
        Whether f has an offset b.
    sample_weight : array-like, optional
        The weight of each sample's loss.

    Returns
    -------
    SVM
        The unsolved problem.

    Examples
    --------
    >>> import convexsvm as cs
    >>> cs.svr([[0], [1]], [0, 2], C=10, epsilon=0.5).solve()
    0.5
    """
    xi = cp.Variable(data.sample_count, name="xi")
    xi_star = cp.Variable(data.sample_count, name="xi_star")
    return cp.Minimize(0.5 * f.squared_norm + C * data.sum(xi + xi_star)), {
        "alpha": data.y - f.values <= epsilon + xi,
        "alpha_star": f.values - data.y <= epsilon + xi_star,
        "lambda": xi >= 0,
        "lambda_star": xi_star >= 0,
    }


@define_formulation(
    task="one-class",
    kernel="rbf",
    name="one-class",
    title="One-class SVM",
    ranges={"nu": _FRACTION},
)
def one_class_svm(data: SymbolicData, f: DecisionFunction, nu: cp.Parameter = 0.5) -> Primal:
    """Minimise ½βᵀKβ − ρ + 1ᵀξ/(νn) subject to Kβ ≥ ρ − ξ (α), ξ ≥ 0 (λ).

    A sample is an inlier (+1) where f ≥ ρ.

    Parameters
    ----------
    X : array-like or sparse matrix
        The training samples, one per row.
    nu : float, default=0.5
        A lower bound on the fraction of support vectors, in (0, 1].
    kernel : str, Kernel or callable, default="rbf"
        The kernel.
    sample_weight : array-like, optional
        The weight of each sample's loss.

    Returns
    -------
    SVM
        The unsolved problem.

    Examples
    --------
    >>> import convexsvm as cs
    >>> cs.one_class_svm([[1], [2]], nu=0.5, kernel="linear").solve()
    -0.5
    """
    rho, xi = cp.Variable(name="rho"), cp.Variable(data.sample_count, name="xi")
    objective = cp.Minimize(0.5 * f.squared_norm - rho + data.sum(xi) / (nu * data.total_weight))
    return objective, {"alpha": f.values >= rho - xi, "lambda": xi >= 0}


@define_formulation(
    task="regression",
    kernel="rbf",
    offset=False,
    name="ridge",
    title="Kernel ridge regression",
    ranges={"penalty": _POSITIVE},
    expansion=True,
)
def kernel_ridge(data: SymbolicData, f: DecisionFunction, penalty: cp.Parameter = 1.0) -> Primal:
    """Minimise ‖y − Kβ‖² + penalty·βᵀKβ. The multiplier α is twice the residual.

    Parameters
    ----------
    X : array-like or sparse matrix
        The training samples, one per row.
    y : array-like
        The targets.
    penalty : float, default=1.0
        The weight of the squared norm, above 0.
    kernel : str, Kernel or callable, default="rbf"
        The kernel.
    offset : bool, default=False
        Whether f has an offset b.
    sample_weight : array-like, optional
        The weight of each sample's loss.

    Returns
    -------
    SVM
        The unsolved problem.

    Examples
    --------
    >>> import convexsvm as cs
    >>> round(cs.kernel_ridge([[1]], [2], kernel="linear").solve(), 9)
    2.0
    """
    loss = cp.sum_squares(data.scale_residuals(data.y - f.values)).set_label("alpha")
    return cp.Minimize(loss + penalty * f.squared_norm), {}


@define_formulation(
    task="classification", name="squared hinge", title="Squared hinge", ranges={"C": _POSITIVE}
)
def squared_hinge_svm(data: SymbolicData, f: DecisionFunction, C: cp.Parameter = 1.0) -> Primal:
    """Minimise ½‖w‖² + C‖ξ‖² subject to ξ ≥ 1 − y∘(Xw + b) (α).

    LinearSVC solves this by default, with a constant feature in place of b.

    Parameters
    ----------
    X : array-like or sparse matrix
        The training samples, one per row.
    y : array-like
        Two classes of labels. The one that sorts last is +1.
    C : float, default=1.0
        The cost of slack, above 0.
    kernel : str, Kernel or callable, default="linear"
        The kernel.
    offset : bool, default=True
        Whether f has an offset b.
    sample_weight : array-like, optional
        The weight of each sample's loss.

    Returns
    -------
    SVM
        The unsolved problem.

    Examples
    --------
    >>> import convexsvm as cs
    >>> round(cs.squared_hinge_svm([[-1], [1]], [-1, 1], C=0.25).solve(), 9)
    0.25
    """
    xi = cp.Variable(data.sample_count, name="xi")
    objective = cp.Minimize(0.5 * f.squared_norm + C * cp.sum_squares(xi))
    return objective, {"alpha": xi >= data.scale_residuals(1 - cp.multiply(data.y, f.values))}


BUILTIN_FORMULATIONS = {
    constructor.formulation.name: constructor
    for constructor in (
        *(hard_margin_svm, hinge_svm, slack_svm, nu_svm, rkhs_svm),
        *(svr, one_class_svm, kernel_ridge, squared_hinge_svm),
    )
}
