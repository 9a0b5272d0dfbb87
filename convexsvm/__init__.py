"""Primal and dual side by side, with certificates of optimality.

>>> import convexsvm as cs
>>> svm = cs.slack_svm([[-1], [1]], [-1, 1], C=10)
>>> svm.solve()
0.5
>>> cs.certify(svm).verdict
'optimal'
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convexsvm.course.grading.check_dual import check_dual
    from convexsvm.duality.certify import certify
    from convexsvm.duality.compute_iis import compute_iis
    from convexsvm.duality.compute_sensitivity import compute_sensitivity
    from convexsvm.duality.dual import Dual, dual
    from convexsvm.duality.dual_function import dual_function
    from convexsvm.duality.iis import IIS
    from convexsvm.duality.printing import formula
    from convexsvm.duality.solve_and_certify import solve_and_certify
    from convexsvm.duality.verification.certificate import Certificate
    from convexsvm.errors import (
        ConvexSVMError,
        InputError,
        NotSolvedError,
        TooLargeError,
        UnsupportedError,
    )
    from convexsvm.kernels import RBF, Laplacian, Polynomial
    from convexsvm.svm.audit import audit
    from convexsvm.svm.definition import define_formulation
    from convexsvm.svm.formulations import (
        hard_margin_svm,
        hinge_svm,
        kernel_ridge,
        nu_svm,
        one_class_svm,
        rkhs_svm,
        slack_svm,
        squared_hinge_svm,
        svr,
    )
    from convexsvm.svm.problem import SVM
    from convexsvm.svm.sweep import sweep

__all__ = [
    "IIS",
    "RBF",
    "SVM",
    "Certificate",
    "ConvexSVMError",
    "Dual",
    "InputError",
    "Laplacian",
    "NotSolvedError",
    "Polynomial",
    "TooLargeError",
    "UnsupportedError",
    "audit",
    "certify",
    "check_dual",
    "compute_iis",
    "compute_sensitivity",
    "define_formulation",
    "dual",
    "dual_function",
    "formula",
    "hard_margin_svm",
    "hinge_svm",
    "kernel_ridge",
    "nu_svm",
    "one_class_svm",
    "rkhs_svm",
    "slack_svm",
    "solve_and_certify",
    "squared_hinge_svm",
    "svr",
    "sweep",
]

# Each name loads on first use, so that `--help` imports no solver.
_HOMES = {
    "duality.verification.certificate": "Certificate",
    "duality.dual": "Dual dual",
    "duality.dual_function": "dual_function",
    "duality.certify": "certify",
    "duality.solve_and_certify": "solve_and_certify",
    "duality.compute_iis": "compute_iis",
    "duality.iis": "IIS",
    "duality.compute_sensitivity": "compute_sensitivity",
    "duality.printing": "formula",
    "errors": "ConvexSVMError InputError NotSolvedError TooLargeError UnsupportedError",
    "kernels": "RBF Laplacian Polynomial",
    "svm.audit": "audit",
    "svm.formulations": "hard_margin_svm hinge_svm slack_svm nu_svm rkhs_svm svr one_class_svm "
    "kernel_ridge squared_hinge_svm",
    "course.grading.check_dual": "check_dual",
    "svm.definition": "define_formulation",
    "svm.problem": "SVM",
    "svm.sweep": "sweep",
}


def __getattr__(name: str) -> Any:
    if name in ("data", "estimators", "plot"):
        return import_module(f"{__name__}.{name}")
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "data", "estimators", "plot"]
