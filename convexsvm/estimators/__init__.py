"""scikit-learn's SVM estimators, solved to a verified duality gap. Only the import changes.

Examples
--------
>>> from convexsvm.estimators import SVC
>>> model = SVC(kernel="linear").fit([[99998], [99999], [100001], [100002]], [0, 0, 1, 1])
>>> model.coef_, model.duality_gap_ < 1e-8
(array([[1.]]), True)
"""

from convexsvm.estimators.classifiers import SVC, NuSVC
from convexsvm.estimators.single import SVR, OneClassSVM

__all__ = ["SVC", "SVR", "NuSVC", "OneClassSVM"]
