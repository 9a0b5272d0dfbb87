"""The Lagrange dual of a problem: solvable, displayed beside its primal, and derived in steps."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

import cvxpy as cp

from convexsvm._utils.arrays import Array
from convexsvm.duality.dual_problem import (
    DualProblem,
    SavedSolution,
    build_dual_objective,
    build_dual_problem,
    make_picklable,
)
from convexsvm.duality.dualization.closed_form import FinalDual, build_final_dual
from convexsvm.duality.dualization.derivation import Derivation
from convexsvm.duality.dualization.derive import get_derivation
from convexsvm.duality.dualization.substitution import select_part
from convexsvm.duality.expressions.trees import get_variables
from convexsvm.duality.primal_recovery import recover_primal_point
from convexsvm.duality.printing.derivation_printer import DerivationPrinter
from convexsvm.duality.printing.derivation_steps import build_steps
from convexsvm.duality.printing.formatter import Notation
from convexsvm.duality.printing.layout import ProblemTable, format_side_by_side
from convexsvm.duality.printing.line_breaking import (
    NOTEBOOK_WIDTH,
    SLIDE_WIDTH,
    TERMINAL_WIDTH,
    validate_width,
)
from convexsvm.duality.printing.scope import Names, capture_names
from convexsvm.duality.printing.steps import Steps
from convexsvm.errors import NotSolvedError

type OptimalValues = tuple[float, float]
type MultiplierVariables = cp.Variable | tuple[cp.Variable, ...]


def dual(problem: cp.Problem, *, notation: Notation = "auto", names: Names | None = None) -> Dual:
    """Derive the Lagrange dual of a problem.

    Parameters
    ----------
    problem : cvxpy.Problem
        A real, continuous problem that is DCP, or quadratic with any curvature. It need not be
        solved, and is not modified.
    notation : {"auto", "matrix", "index"}, default "auto"
        Print matrix products, or entries and sums such as Σᵢ αᵢyᵢxᵢ. "auto" uses index notation
        where the problem was written in a loop.
    names : mapping of str to object, optional
        Names for the variables, parameters and arrays that have none of their own. The default is
        the caller's variables. They affect only what is printed.

    Returns
    -------
    Dual
        The dual. It displays beside the primal, and shares the primal's Parameters.

    Raises
    ------
    UnsupportedError
        If no dual is known for a part of `problem`. The message names that part.
    InputError
        If a constant term is NaN, or is infinite and not a bound, or if `notation` or `names`
        is invalid.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexsvm as cs
    >>> x = cp.Variable(name="x")
    >>> cs.dual(cp.Problem(cp.Minimize(x**2), [x >= 1]))
    PRIMAL                  │ DUAL
    minimise    x²          │ maximise    λ − ¼λ²
    subject to  x ≥ 1   (λ) │ subject to  λ ≥ 0
    """
    return Dual(get_derivation(problem, allow_nonconvex=True), notation, capture_names(names))


class Dual:
    """The result of `dual`. It displays as primal | dual, each constraint beside its multiplier.

    Attributes
    ----------
    derivation : Derivation
        The multipliers, conjugates and stationarity conditions from which the dual is built.
    printer : DerivationPrinter
        Formats the derivation's expressions, with the same symbols throughout.

    Examples
    --------
    >>> import cvxpy as cp
    >>> import convexsvm as cs
    >>> x = cp.Variable(name="x")
    >>> dual = cs.dual(cp.Problem(cp.Minimize(x**2), [x >= 1]))
    >>> print(f"{dual.problem.solve():.3f} {dual.multipliers['lambda'].value:.3f}")
    1.000 2.000
    >>> dual.steps[1]
    Stationarity
        ∂L/∂x = 2x − λ = 0  ⇒  x = ½λ
    """

    def __init__(
        self, derivation: Derivation, notation: Notation = "auto", names: Names | None = None
    ) -> None:
        self.derivation = derivation
        self.printer = DerivationPrinter(derivation, notation, names)

    @cached_property
    def problem(self) -> DualProblem:
        """The dual as a cvxpy Problem, with the primal's Parameters. Its optimal value is d*."""
        return build_dual_problem(self.derivation, self._final)

    @cached_property
    def multipliers(self) -> Multipliers:
        """The dual's Variables, keyed by name or by the primal Constraint."""
        return Multipliers(self.derivation)

    @cached_property
    def steps(self) -> Steps:
        """The Lagrangian, stationarity, substitution, the dual function and the dual problem."""
        return build_steps(self.printer, self._displayed_final, self.halves[1])

    @cached_property
    def halves(self) -> tuple[ProblemTable, ProblemTable]:
        """The tables of the primal and of the dual, each with its own `latex()`."""
        return self._build_primal_table(), self._build_dual_table()

    def recover_primal(self) -> dict[str, Array | float]:
        """Return a primal solution, after `problem.solve()`.

        Each variable comes from stationarity, or is the multiplier of a dual constraint. If these
        do not give a feasible point that attains d*, a convex primal is solved instead. The
        primal's variables keep their values.

        Returns
        -------
        dict
            The value of each primal variable, keyed by its `name()`. A scalar is a float.

        Raises
        ------
        NotSolvedError
            If `problem` has not been solved to optimality.
        UnsupportedError
            If the primal is not convex, and the dual solution does not determine its solution.

        Examples
        --------
        >>> import convexsvm as cs
        >>> dual = cs.dual(cs.hard_margin_svm([[1.0], [3.0]], [-1, 1]))
        >>> _ = dual.problem.solve()
        >>> primal = dual.recover_primal()
        >>> primal["w"].round(4), round(primal["b"], 4)
        (array([1.]), -2.0)
        """
        problem = self.problem
        if problem.source is None or problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            raise NotSolvedError(
                "recover_primal needs an optimal solution from dual.problem.solve(); "
                f"dual.problem.status is {problem.status!r}."
            )
        point = recover_primal_point(*problem.source, float(problem.solution.opt_val))
        values: dict[str, Array | float] = {}
        for x in sorted(point, key=lambda variable: variable.id):
            names = itertools.chain([x.name()], (f"{x.name()}_{n}" for n in itertools.count(2)))
            name = next(name for name in names if name not in values)
            values[name] = point[x] if x.shape else point[x].item()
        return values

    def text(
        self,
        style: str = "unicode",
        width: float | None = TERMINAL_WIDTH,
        values: OptimalValues | None = None,
    ) -> str:
        """Format the primal beside the dual, or above it if they do not fit side by side.

        Parameters
        ----------
        style : {"unicode", "ascii", "latex"}, default "unicode"
            The output format.
        width : float or None, default 80
            The greatest width in characters. Longer formulae break before an operator.
        values : tuple of float, optional
            p* and d*, for a last row.

        Returns
        -------
        str
            The two problems.

        Raises
        ------
        InputError
            If `style` is unknown, or `width` is not positive.
        """
        validate_width(width)
        return format_side_by_side(self.halves, values or (None, None), style, width)

    def latex(self, values: OptimalValues | None = None, width: float | None = SLIDE_WIDTH) -> str:
        """Format the primal and the dual as one LaTeX array, without dollar signs.

        Parameters
        ----------
        values : tuple of float, optional
            p* and d*, for a last row.
        width : float or None, default 54
            The greatest width in characters of half an em. A 4:3 beamer frame holds 54, a 16:9
            frame 70, and a notebook cell 90. With None the problems are always side by side.

        Returns
        -------
        str
            The array.
        """
        return self.text("latex", width, values)

    def __repr__(self) -> str:
        return self.text()

    def _repr_latex_(self, values: OptimalValues | None = None) -> str:
        return f"$${self.latex(values, NOTEBOOK_WIDTH)}$$"

    def __reduce__(self) -> tuple[Callable[..., Dual], tuple[object, ...]]:
        # A Derivation holds closures and is keyed by object identity, so it is derived again.
        solution = self.problem.save_solution() if "problem" in vars(self) else None
        options = self.printer.notation, self.printer.select_used_names()
        return _restore_dual, (make_picklable(self.derivation.primal), solution, *options)

    def __deepcopy__(self, memo: dict[int, object]) -> Dual:
        # cvxpy renumbers the copied variables, and their order determines that of the dual.
        copy.deepcopy(sorted(self.derivation.primal.variables(), key=lambda x: x.id), memo)
        restore, arguments = self.__reduce__()
        return restore(*copy.deepcopy(arguments, memo))

    @cached_property
    def _final(self) -> FinalDual:
        return build_final_dual(self.derivation)

    @cached_property
    def _displayed_final(self) -> FinalDual:
        displayed = self.printer.displayed
        return self._final if displayed is self.derivation else build_final_dual(displayed)

    def _build_primal_table(self) -> ProblemTable:
        derivation = self.printer.displayed
        constraints = [
            (each.constraint, each.variables[0] if len(each.variables) == 1 else each.name)
            for each in derivation.multipliers
            if each.origin != "cone form"
        ]
        return ProblemTable("Primal", derivation.primal.objective, constraints, self.printer)

    def _build_dual_table(self) -> ProblemTable:
        derivation, final = self.printer.displayed, self._displayed_final
        objective = build_dual_objective(final.objective, derivation.sense)
        constraints = [
            (each.constraint, select_part(each.source, each.index)) for each in final.constraints
        ]
        # The variables are listed only if the primal's table does not name them all.
        variables = get_variables([objective.expr, *(constraint for constraint, _ in constraints)])
        named = {y for parts in derivation.named_variables.values() for y in parts}
        listed = () if named.issuperset(variables) else sorted(variables, key=lambda y: y.id)
        return ProblemTable(
            "Dual",
            objective,
            constraints,
            self.printer,
            joins_bounds=True,
            listed_variables=listed,
        )


def _restore_dual(
    primal: cp.Problem, solution: SavedSolution | None, notation: Notation, names: Names
) -> Dual:
    """Derive an unpickled dual again, and assign it the saved solution."""
    restored = Dual(get_derivation(primal, allow_nonconvex=True), notation, names)
    if solution is not None:
        restored.problem.load_solution(solution)
    return restored


class Multipliers(Mapping[str | cp.Constraint, MultiplierVariables]):
    """Each multiplier's Variable, or a tuple of them for a cone of several arguments."""

    def __init__(self, derivation: Derivation) -> None:
        self._names = {id(each.constraint): each.name for each in derivation.multipliers}
        self._variables = {
            name: parts[0] if len(parts) == 1 else parts
            for name, parts in derivation.named_variables.items()
        }

    def __getitem__(self, key: str | cp.Constraint) -> MultiplierVariables:
        name = key if isinstance(key, str) else self._names.get(id(key))
        if name not in self._variables:
            raise KeyError(f"No multiplier {key!s:.60}. The names are {', '.join(self):.200}.")
        return self._variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def __repr__(self) -> str:
        return repr(self._variables)
