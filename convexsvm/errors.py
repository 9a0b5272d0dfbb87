"""The exceptions that convexsvm raises. Each message gives the cause and the remedy."""


class ConvexSVMError(Exception):
    """The base class of the package's exceptions.

    Examples
    --------
    >>> import convexsvm as cs
    >>> issubclass(cs.InputError, cs.ConvexSVMError)
    True
    """


class InputError(ConvexSVMError, ValueError):
    """Invalid data, an invalid parameter or an unreadable file.

    Examples
    --------
    >>> import convexsvm as cs
    >>> cs.slack_svm([[0], [1]], [0, 1], C=-1)
    Traceback (most recent call last):
    convexsvm.errors.InputError: ...
    """


class TooLargeError(InputError):
    """Input that exceeds a stated size limit. It is raised before anything is allocated.

    Examples
    --------
    >>> import convexsvm as cs
    >>> issubclass(cs.TooLargeError, cs.InputError)
    True
    """


class UnsupportedError(ConvexSVMError, ValueError):
    """A problem, atom or model for which no dual or certificate can be given.

    Examples
    --------
    >>> import convexsvm as cs
    >>> import cvxpy as cp
    >>> cs.dual(cp.Problem(cp.Minimize(cp.Variable(integer=True))))
    Traceback (most recent call last):
    convexsvm.errors.UnsupportedError: ...
    """


class NotSolvedError(ConvexSVMError, ValueError):
    """A result was requested from a problem that has no solution yet.

    Examples
    --------
    >>> import convexsvm as cs
    >>> cs.slack_svm([[0], [1]], [0, 1]).predict([[2]])
    Traceback (most recent call last):
    convexsvm.errors.NotSolvedError: ...
    """
