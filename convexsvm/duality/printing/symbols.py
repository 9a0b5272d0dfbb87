"""The symbol table: the name under which each leaf of a problem prints."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from types import MappingProxyType

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.quad_form import QuadForm

from convexsvm.duality.expressions.cvxpy_internals import get_given_name
from convexsvm.duality.expressions.trees import iterate_nodes, unwrap_expression
from convexsvm.duality.printing import styles
from convexsvm.duality.printing.indices import FULL, Entry, Node
from convexsvm.duality.printing.scope import Scope, compute_leaf_key

MAX_INLINE_LENGTH = 3  # an unnamed constant vector up to this length prints by its entries

# The fallback letters for each role, in order of preference. After these, the first is numbered.
_FALLBACK_LETTERS = {
    "variable": "x y z w t",
    "scalar variable": "t s z",
    "matrix variable": "X Y W",
    "auxiliary variable": "t",
    "quadratic form": "P Q R",
    "matrix": "A B D F G H M",
    "auxiliary matrix": "E",
    "cost": "c q",
    "weights": "a d g",
    "vector": "b d h g f a",
    "scalar": "theta tau kappa",
}
# A problem that multiplies by ±1 labels gets the letters of a classifier.
_CLASSIFIER_LETTERS = _FALLBACK_LETTERS | {
    "labels": "y s",
    "slack": "xi zeta",
    "variable": "w z",
    "scalar variable": "b rho t",
    "matrix": "X A B D",
    "scalar": "C theta tau",
}
_DUAL_LETTERS = {  # the alternatives to a dual variable's letter, by its alphabet
    "greek": "mu eta pi zeta omega kappa phi psi",
    "lower": "u v z q p r s",
    "upper": "Z Y S U V W",
}


def get_stem(name: str) -> str:
    """Return the letter of a numbered name: "x" for "x1" and "x_1", and "lambda" for "λ"."""
    return styles.format_text(re.sub(r"[_\d]+$", "", name) or name, "ascii")


def choose_dual_letter(name: str, used_stems: Collection[str]) -> str:
    """Return the stem of `name` if it is unused, and otherwise a similar, unused letter."""
    stem = get_stem(name)
    alphabet = "greek" if len(stem) > 1 else "upper" if stem.isupper() else "lower"
    letters = [stem, *_DUAL_LETTERS[alphabet].split()]
    primed = (x + "_prime" * count for count in itertools.count() for x in letters)
    return next(x for x in primed if x not in used_stems)


def is_kernel_matrix(node: cp.Expression) -> bool:
    """Return whether `node` is a lazily evaluated Gram matrix K, whose entries are k(xᵢ, xⱼ)."""
    return isinstance(node, cp.CallbackParam) and node.name() == "K"


class SymbolTable:
    """Names each leaf: by its own name, else by its Python variable, else by a fallback letter.

    `roots` are the objective and then the constraints. `dual_names` are the names of the dual's
    variables, and `new_names` maps some of them to other names. Subscripts count from
    `origin`.
    """

    def __init__(
        self,
        roots: Sequence[Node],
        scope: Scope,
        dual_names: Collection[str] = (),
        new_names: Mapping[str, str] = MappingProxyType({}),
        origin: int = 0,
    ) -> None:
        self.origin = origin
        self._scope = scope
        nodes = list(iterate_nodes(roots))
        leaves = [node for node in nodes if not node.args]
        self._primal_ids = {id(leaf) for leaf in leaves}
        names = {id(leaf): name for leaf in leaves if (name := scope.get_name(leaf))}
        self._variable_names = {names.get(id(x)) for x in leaves if isinstance(x, cp.Variable)}
        self._scope_stems = {
            get_stem(names[id(x)]) for x in leaves if id(x) in names and not get_given_name(x)
        }
        self._array_names = {names.get(id(leaf)) for leaf in leaves if leaf.size > 1}
        self.used_stems = set(map(get_stem, [*names.values(), *dual_names]))
        self.used_stems.update(map(get_stem, new_names.values()))
        self.new_names = new_names
        self._used_names = {*names.values(), *dual_names, *scope.bound_names}
        self._roles = _find_roles(roots, nodes)
        letters = _CLASSIFIER_LETTERS if "labels" in self._roles.values() else _FALLBACK_LETTERS
        self._candidates = {role: self._generate_names(x.split()) for role, x in letters.items()}
        self._fallback_names: dict[Hashable, str] = {}
        self._slice_names: dict[tuple[str, tuple[int, ...]], str] = {}
        self._numbered_names = self._number_duplicate_names(leaves)
        for node in nodes:  # the rows of A are aᵢ, before any fallback takes that letter
            if isinstance(node, Entry) and id(node.args[0]) in names:
                axes = (i for i, part in enumerate(node.key) if part != FULL)
                self.get_entry_name(
                    node.args[0], tuple(i for i in axes if node.args[0].shape[i] > 1)
                )
        for leaf in leaves:
            if not self.is_inline(leaf):
                self.get_name(leaf)
        self._sizes = self._find_sizes(leaves)

    def is_inline(self, node: cp.Expression) -> bool:
        """Return whether `node` is an unnamed constant that prints by value: short, or uniform."""
        if not isinstance(node, cp.Constant) or self._scope.get_name(node) is not None:
            return False
        if node.size == 1:
            return True
        value = node.value
        if sp.issparse(value) or node.size == 0:
            return False
        is_short = node.ndim == 1 and node.size <= MAX_INLINE_LENGTH
        return is_short or bool(np.all(value == value.flat[0]))

    def is_verbatim(self, name: str) -> bool:
        """Return whether `name` must not be subscripted: x0 as x₀ would read as an entry of x."""
        stem = name.rstrip("0123456789")
        return stem != name and stem in self._array_names and int(name[len(stem) :]) >= self.origin

    def get_name(self, leaf: cp.Expression) -> str:
        """Return the name of `leaf`, assigning a fallback letter on first use."""
        name = self._numbered_names.get(id(leaf)) or self._scope.get_name(leaf)
        if name is None:
            return self._get_fallback_name(leaf)
        if id(leaf) in self._primal_ids or get_given_name(leaf) is None:
            return name
        if name in self.new_names:
            return self.new_names[name]
        # A multiplier may have the name of a primal leaf, as β does in the kernel ν-SVM.
        is_shadowing = name in self._variable_names or get_stem(name) in self._scope_stems - {"I"}
        return name + "_prime" if is_shadowing else name

    def get_entry_name(self, array: cp.Expression, axes: tuple[int, ...]) -> str | None:
        """Return the name that takes subscripts on `axes`, or None if there is no clear one.

        The rows of X are xᵢ. Its columns then need a full key, X[:, j], and vice versa.
        """
        if array.args or self.is_inline(array):
            return None
        name = self.get_name(array)
        if name in ("Sigma", "Σ"):  # Σᵢⱼ would read as a sum
            return None
        free_axes = sum(length > 1 for length in array.shape) - len(axes)
        if free_axes == 0:
            return name
        if (name, axes) not in self._slice_names:
            if any(name == other for other, _ in self._slice_names):
                return None
            is_letter = len(name) == 1 and name.isascii()
            # A leftover loop variable x does not conflict with the rows of the user's own X.
            taken = self.used_stems | (set() if self._scope.get_name(array) else self._used_names)
            is_lowered = free_axes == 1 and is_letter and name.lower() not in taken
            self._slice_names[name, axes] = name.lower() if is_lowered else name
            self.used_stems.add(self._slice_names[name, axes])
        return self._slice_names[name, axes]

    def find_size(self, last_index: int) -> tuple[str, int] | None:
        """Return the name and value of the size from which a printed last index derives."""
        offsets = (0, 1) if self.origin else (1, 0, 2, 3)
        for size in (last_index + offset for offset in offsets):
            if names := [name for name, value in self._sizes.items() if value == size]:
                return (names[0], size) if len(names) == 1 else None
        return None

    def _find_sizes(self, leaves: Sequence[cp.Expression]) -> dict[str, int]:
        lengths = {length for leaf in leaves for length in leaf.shape if length > 1}
        sizes = {
            name: size
            for name, size in self._scope.sizes.items()
            if size > 1 and (size in lengths or size + 1 in lengths)
            if name not in self.used_stems
        }
        for leaf in leaves:  # a design or Gram matrix has n rows, unless n means something else
            is_data = is_kernel_matrix(leaf) or (get_given_name(leaf) == "X" and leaf.is_constant())
            if is_data and leaf.ndim == 2:
                is_count = any(get_given_name(x) == "n" and x.shape == () for x in leaves)
                if is_count or not (leaf.shape[0] in sizes.values() or "n" in sizes):
                    sizes = {x: size for x, size in sizes.items() if size != leaf.shape[0]}
                    sizes["n"] = leaf.shape[0]
        return sizes

    def _get_fallback_name(self, leaf: cp.Expression) -> str:
        key = compute_leaf_key(leaf)
        if key not in self._fallback_names:
            if _is_identity(leaf) and "I" not in self._used_names:
                return "I"
            name = self._fallback_names[key] = next(self._candidates[self._get_role(leaf)])
            self._used_names.add(name)
            self.used_stems.add(get_stem(name))
            if leaf.size > 1:
                self._array_names.add(name)
        return self._fallback_names[key]

    def _generate_names(self, letters: list[str]) -> Iterator[str]:
        """Yield the unused `letters` if there are several, and then numbered names."""
        for letter in letters if len(letters) > 1 else []:
            if letter not in self.used_stems and letter not in self._used_names:
                yield letter
        # A numbered name must not read as an entry of the array that has the bare letter.
        is_vector_name = letters[0].islower() and letters[0] in self._array_names
        suffix = "_prime" if is_vector_name else ""
        numbered = (f"{letters[0]}_{number}{suffix}" for number in itertools.count(1))
        yield from (name for name in numbered if name not in self._used_names)

    def _number_duplicate_names(self, leaves: Sequence[cp.Expression]) -> dict[int, str]:
        """Return numbered names, keyed by `id`, for distinct leaves that have the same name."""
        leaves_by_name = defaultdict(list)
        for leaf in leaves:
            leaves_by_name[get_given_name(leaf)].append(leaf)
        numbered_names: dict[int, str] = {}
        for name, group in leaves_by_name.items():
            if name is None or len(group) == 1:
                continue
            keys = [compute_leaf_key(leaf) for leaf in group]
            if len(set(keys)) > 1:
                numbered = (f"{name}_{number}" for number in itertools.count(1))
                unused = (x for x in numbered if x not in self._used_names)
                names = dict(zip(dict.fromkeys(keys), unused, strict=False))
                for leaf, key in zip(group, keys, strict=True):
                    numbered_names[id(leaf)] = names[key]
        return numbered_names

    def _get_role(self, leaf: cp.Expression) -> str:
        is_variable = isinstance(leaf, cp.Variable)
        if id(leaf) not in self._primal_ids and (is_variable or leaf.ndim > 1):
            return "auxiliary variable" if is_variable else "auxiliary matrix"
        if id(leaf) in self._roles:
            return self._roles[id(leaf)]
        if leaf.ndim > 1:
            return "matrix variable" if is_variable else "matrix"
        return "variable" if is_variable else "scalar" if leaf.size == 1 else "vector"


def _find_roles(roots: Sequence[Node], nodes: Sequence[Node]) -> dict[int, str]:
    """Return the roles, keyed by `id`, that leaves have from the way they are used."""
    roles: dict[int, str] = {}
    objective_ids = set(map(id, iterate_nodes(roots[:1])))
    label_lengths = set()
    for node in nodes:
        if isinstance(node, QuadForm):
            roles[id(unwrap_expression(node.args[1]))] = "quadratic form"
        elif isinstance(node, MulExpression):
            arrays = [x.args[0] if isinstance(x, Entry) else x for x in node.args]
            for factor, other in (arrays, arrays[::-1]):
                if factor.args or factor.ndim != 1 or factor.size == 1 or not factor.is_constant():
                    continue
                if isinstance(node, cp.multiply) and _are_labels(factor):
                    roles[id(factor)] = "labels"
                    label_lengths.add(factor.size)
                elif id(node) in objective_ids and isinstance(other, cp.Variable):
                    roles.setdefault(id(factor), "cost")
                elif other.ndim < 2:
                    roles.setdefault(id(factor), "weights")
    variables = [node for node in nodes if isinstance(node, cp.Variable)]
    has_arrays = any(x.size > 1 for x in variables)
    matrix_operands = {id(x) for node in nodes if type(node) is MulExpression for x in node.args}
    for x in variables:
        if x.size == 1 and has_arrays:
            roles[id(x)] = "scalar variable"
        elif x.ndim == 1 and x.size in label_lengths and id(x) not in matrix_operands:
            roles[id(x)] = "slack"
    return roles


def _are_labels(leaf: cp.Expression) -> bool:
    return (
        isinstance(leaf, cp.Constant) and not sp.issparse(leaf.value) and set(leaf.value) == {-1, 1}
    )


def _is_identity(leaf: cp.Expression) -> bool:
    if not isinstance(leaf, cp.Constant) or leaf.shape != leaf.shape[:1] * 2 or not leaf.shape:
        return False
    value = leaf.value
    return bool(np.all(value.diagonal() == 1) and (value != 0).sum() == leaf.shape[0])
