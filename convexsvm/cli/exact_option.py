"""`--exact`: the library's exact solve, with remedies that name the option."""

from dataclasses import replace

import cvxpy as cp

from convexsvm.duality.solve_and_certify import solve_and_certify
from convexsvm.duality.verification.certificate import Certificate
from convexsvm.errors import TooLargeError, UnsupportedError


def prove_exactly(problem: cp.Problem) -> Certificate:
    try:
        certificate = solve_and_certify(problem, exact=True)
    except (TooLargeError, UnsupportedError) as error:
        raise type(error)(_name_option(str(error))) from None
    remedy = _name_option(certificate.remedy)
    if "sum_squares" in remedy:  # a file cannot be rewritten with that atom
        remedy = "Omit --exact for a floating-point certificate."
    return replace(certificate, remedy=remedy)


def _name_option(message: str) -> str:
    return message.replace("Use exact=False", "Omit --exact").replace("exact=True", "--exact")
