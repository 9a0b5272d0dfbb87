from collections.abc import Callable

from numpy.typing import ArrayLike

from convexsvm.kernels.functions import KernelLike
from convexsvm.svm.problem import SVM
from convexsvm.svm.validation import MatrixLike

BUILTIN_FORMULATIONS: dict[str, Callable[..., SVM]]

def hard_margin_svm(
    X: MatrixLike, y: ArrayLike, *, kernel: KernelLike = "linear", offset: bool = True
) -> SVM: ...
def hinge_svm(
    X: MatrixLike,
    y: ArrayLike,
    C: float = 1.0,
    *,
    kernel: KernelLike = "linear",
    offset: bool = True,
    sample_weight: ArrayLike | None = None,
) -> SVM: ...
def slack_svm(
    X: MatrixLike,
    y: ArrayLike,
    C: float = 1.0,
    *,
    kernel: KernelLike = "linear",
    offset: bool = True,
    sample_weight: ArrayLike | None = None,
) -> SVM: ...
def nu_svm(
    X: MatrixLike,
    y: ArrayLike,
    nu: float = 0.5,
    *,
    kernel: KernelLike = "linear",
    offset: bool = False,
    sample_weight: ArrayLike | None = None,
) -> SVM: ...
def rkhs_svm(
    X: MatrixLike,
    y: ArrayLike,
    C: float = 1.0,
    *,
    kernel: KernelLike = "rbf",
    offset: bool = False,
    sample_weight: ArrayLike | None = None,
) -> SVM: ...
def svr(
    X: MatrixLike,
    y: ArrayLike,
    C: float = 1.0,
    epsilon: float = 0.1,
    *,
    kernel: KernelLike = "linear",
    offset: bool = True,
    sample_weight: ArrayLike | None = None,
) -> SVM: ...
def one_class_svm(
    X: MatrixLike,
    nu: float = 0.5,
    *,
    kernel: KernelLike = "rbf",
    sample_weight: ArrayLike | None = None,
) -> SVM: ...
def kernel_ridge(
    X: MatrixLike,
    y: ArrayLike,
    penalty: float = 1.0,
    *,
    kernel: KernelLike = "rbf",
    offset: bool = False,
    sample_weight: ArrayLike | None = None,
) -> SVM: ...
def squared_hinge_svm(
    X: MatrixLike,
    y: ArrayLike,
    C: float = 1.0,
    *,
    kernel: KernelLike = "linear",
    offset: bool = True,
    sample_weight: ArrayLike | None = None,
) -> SVM: ...
