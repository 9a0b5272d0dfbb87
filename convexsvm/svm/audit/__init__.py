"""Audits of models fitted elsewhere: their coefficients become a point, which is verified."""

from convexsvm.svm.audit.libsvm_file import audit_libsvm
from convexsvm.svm.audit.result import Audit
from convexsvm.svm.audit.scikit_learn import audit

__all__ = ["Audit", "audit", "audit_libsvm"]
