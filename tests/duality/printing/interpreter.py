"""An independent interpreter for printed ASCII formulas.

It shares no code with the printer. Every vector is a column, and `*` is a matrix product.
"""

import itertools
import re

import numpy as np

TOKEN = re.compile(
    r"(?:sum|max|min)_(?:\{.*?\}+|[a-z]\b)|\d+\.?\d*(?:e-?\d+)?|[A-Za-z]\w*|\|\|(?:_\w+)?|[<>]=|>>|<<"
    r"|\.\*|\S"
)
REDUCTIONS = {"sum": sum, "max": max, "min": min}
FUNCTIONS = {
    "sum": np.sum,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "max": np.maximum,
    "min": np.minimum,
    "tr": np.trace,
    "pinv": np.linalg.pinv,
    "det": lambda X: np.linalg.slogdet(X)[1],  # printed as "log det"
    "Diag": lambda x: np.diag(x.ravel()),
    "diag": lambda X: to_column(np.diag(X)),
    "sym": lambda X: (X + X.T) / 2,
}
NORM_ORDERS = {"": 2, "_2": 2, "_F": 2, "_1": 1, "_inf": np.inf}


def to_column(value):
    value = np.asarray(value, dtype=float)
    return value.reshape(()) if value.size == 1 else value.reshape(len(value), -1)


def multiply(left, right):
    return left * right if np.size(left) == 1 or np.size(right) == 1 else to_column(left @ right)


def raise_to_power(base, exponent):
    if np.ndim(base) < 2 or 1 in base.shape or exponent == 2:
        return base**exponent
    eigenvalues, vectors = np.linalg.eigh(base)
    return vectors * eigenvalues**exponent @ vectors.T


OPERATORS = {"+": np.add, "-": np.subtract, "*": multiply, ".*": np.multiply, "/": np.divide}


class Array:
    """A named array, subscripted from `origin`. One subscript on a matrix selects along `axis`."""

    def __init__(self, value, origin, axis=0):
        self.value, self.origin, self.axis = np.asarray(value, dtype=float), origin, axis

    def __getitem__(self, key):
        key = [subscript - self.origin for subscript in key]
        if min(key, default=0) < 0:
            raise IndexError(key)
        value = np.moveaxis(self.value, self.axis, 0) if len(key) == 1 else self.value
        return value[tuple(key)]


class Parser:
    """Compiles a formula to a function of the environment, by recursive descent."""

    def __init__(self, text):
        self.tokens = TOKEN.findall(text.replace("log det", "det"))[::-1]

    def accept(self, *expected):
        return self.tokens.pop() if self.tokens and self.tokens[-1] in expected else None

    def parse_list(self, closing):
        items = [self.parse_sum()]
        while self.accept(","):
            items.append(self.parse_sum())
        assert self.tokens.pop() == closing
        return items

    def parse_chain(self, first, operators, parse_operand):
        while operator := self.accept(*operators):
            first = self.combine(OPERATORS[operator], first, parse_operand())
        return first

    @staticmethod
    def combine(function, *operands):
        return lambda scope: function(*(operand(scope) for operand in operands))

    def parse_sum(self):
        is_negated = self.accept("-")
        first = self.parse_product()
        first = self.combine(np.negative, first) if is_negated else first
        return self.parse_chain(first, "+-", self.parse_product)

    def parse_product(self):
        return self.parse_chain(self.parse_postfix(), ("*", ".*", "/"), self.parse_postfix)

    def parse_postfix(self):
        value = self.parse_atom()
        while operator := self.accept("'", "^", "["):
            if operator == "'":
                value = self.combine(np.transpose, value)
            elif operator == "^":
                sign = -1 if self.accept("-") else 1
                exponent = self.combine(lambda x, sign=sign: sign * x, self.parse_atom())
                value = self.combine(raise_to_power, value, exponent)
            else:
                value = self.select(lambda scope, x=value: Array(x(scope), scope["origin"]))
        return value

    def select(self, get_array):
        if ":" in itertools.takewhile(lambda token: token != "]", reversed(self.tokens)):
            text = "".join(iter(self.tokens.pop, "]"))
            bounds = slice(*(int(bound) if bound else None for bound in text.split(":")))
            return lambda scope: to_column(get_array(scope).value[bounds])
        key = self.parse_list("]")
        return lambda scope: to_column(get_array(scope)[tuple(int(i(scope)) for i in key)])

    def parse_atom(self):
        token = self.tokens.pop()
        if token[0].isdigit():
            return lambda scope: float(token)
        if token in ("(", "|"):
            items = self.parse_list(")" if token == "(" else "|")
            vector = self.combine(lambda *x: x[0] if len(x) == 1 else to_column(x), *items)
            return self.combine(np.abs, vector) if token == "|" else vector
        if token == "||":
            operand = self.parse_sum()
            order = NORM_ORDERS[self.tokens.pop().removeprefix("||")]
            return self.combine(lambda x: np.linalg.norm(np.ravel(x), order), operand)
        if token[:4] in ("sum_", "max_", "min_"):
            limits, body = token[4:].removeprefix("{").removesuffix("}"), self.parse_product()
            return lambda scope: REDUCTIONS[token[:3]](iterate_values(limits, body, scope))
        if self.accept("("):
            arguments = self.parse_list(")")
            return lambda scope: (FUNCTIONS | scope)[token](*(x(scope) for x in arguments))
        if self.accept("["):
            return self.select(lambda scope: scope[token])
        return lambda scope: to_column(getattr(scope[token], "value", scope[token]))


def evaluate(text, scope):
    parser = Parser(text)
    function = parser.parse_sum()
    assert not parser.tokens, text
    return function(scope)


def iterate_values(limits, body, scope):
    """Yield the terms of a reduction. A bare index runs over the whole axis that it subscripts."""
    if not limits.isalpha():
        yield from map(body, iterate_scopes(limits, scope))
        return
    for value in itertools.count(scope["origin"]):
        try:
            yield body(scope | {limits: value})
        except LookupError:
            if value == scope["origin"]:
                raise
            return


def iterate_scopes(quantifier, scope):
    """Yield `scope` with each index assignment of "i = 1..n, j = i..n" or "(i, j) in E"."""
    if not quantifier:
        yield scope
    elif " in " in quantifier:
        pattern, name = quantifier.split(": ")[-1].split(" in ")
        letters = re.findall(r"\w", pattern)
        for member in scope[name]:
            values = dict(zip(letters, np.atleast_1d(member), strict=True))
            if all(scope.get(letter, value) == value for letter, value in values.items()):
                yield scope | values
    else:
        domain, _, rest = quantifier.partition(", ")
        letter, starts, last = re.split(r" ?= ?|\.\.", domain)
        first, *second = (int(evaluate(x, scope)) for x in starts.split(","))
        step = second[0] - first if second else 1
        for value in range(first, int(evaluate(last, scope)) + 1, step):
            yield from iterate_scopes(rest, scope | {letter: value})


def compute_slacks(line, scope):
    """Return the slack of every scalar constraint of `line`: negative where it is violated."""
    statement, _, quantifier = line.partition(",  ")
    if len(items := re.split(r"(?<== 0), ", statement)) > 1:  # signs that share a line
        return [slack for item in items for slack in compute_slacks(item, scope)]
    parts = re.split(r" (<=|>=|>>|<<|=) ", statement)
    slacks = []
    for inner in iterate_scopes(quantifier.strip(), scope):
        sides = [evaluate(side, inner) for side in parts[::2]]
        for (left, right), relation in zip(itertools.pairwise(sides), parts[1::2], strict=True):
            difference = right - left if relation[0] == "<" else left - right
            slacks += np.ravel(-abs(difference) if relation == "=" else difference).tolist()
    return slacks
