"""Printing rules for entries, reductions and index ranges."""

from collections.abc import Sequence
from dataclasses import replace

from convexsvm.duality.printing import styles
from convexsvm.duality.printing.fragments import (
    TERM_BREAK,
    Fragment,
    Precedence,
    nest_breaks,
    remove_breaks,
)
from convexsvm.duality.printing.indices import (
    FULL,
    Domain,
    Entry,
    IndexSet,
    Listing,
    Quantifier,
    Range,
    Reduction,
    Subscript,
    is_complete,
)
from convexsvm.duality.printing.printer import Printer, render_node
from convexsvm.duality.printing.symbols import is_kernel_matrix

_OPERAND_SEPARATOR = nest_breaks(nest_breaks(TERM_BREAK)) + " "  # a break of last resort
_MAX_SET_MEMBERS = 6  # a larger index set is abbreviated with an ellipsis
_MIN_NAMED_SUBSCRIPT = 4  # a smaller literal subscript never prints as n or T


@render_node.register
def _render_entry(node: Entry, printer: Printer) -> Fragment:
    (array,) = node.args
    # An axis of length one takes no subscript.
    key = {axis: part for axis, part in enumerate(node.key) if array.shape[axis] > 1}
    axes = tuple(axis for axis, part in key.items() if part != FULL)
    subscripts = [_format_key_part(key[axis], printer) for axis in axes]
    if not axes:
        return printer.render(array)
    if is_kernel_matrix(array) and len(axes) == 2:
        points = [Fragment(styles.format_name("x", printer.style, [s])[0]) for s in subscripts]
        return Fragment("k" + printer.render_list(points).text)
    name = printer.symbols.get_entry_name(array, axes)
    if name is None or any(isinstance(key[axis], slice) for axis in axes):
        operand = printer.bracket(printer.render(array), Precedence.ATOM)
        is_entry = len(axes) == len(key) and all(
            isinstance(part, Subscript) for part in key.values()
        )
        if is_entry and (array.args or printer.symbols.is_inline(array)):
            if not operand.text.endswith((")", "]")):
                operand = printer.bracket(
                    replace(operand, precedence=Precedence.SUM), Precedence.ATOM
                )
            return replace(
                operand, text=styles.attach_indices(operand.text, subscripts, printer.style)
            )
        parts = ", ".join(_format_key_part(part, printer) for part in node.key)
        return replace(operand, text=f"{operand.text}[{parts}]", separate_right=False)
    text, is_word = styles.format_name(name, printer.style, subscripts)
    return Fragment(
        text,
        separate_left=is_word,
        separate_right=is_word or (printer.style == "unicode" and "_" in text),
    )


def _format_key_part(part: Subscript | slice, printer: Printer) -> str:
    if isinstance(part, slice):
        bounds = [] if part == FULL else [part.start, part.stop]
        return ":".join(_format_subscript(bound, printer) for bound in bounds) or ":"
    is_boundary = printer.symbols.origin == 0 and part.offset >= _MIN_NAMED_SUBSCRIPT
    return _format_subscript(part, printer, is_boundary)


def _format_subscript(subscript: Subscript, printer: Printer, use_size: bool = False) -> str:
    """Format a subscript without spaces. With `use_size`, a literal may print as n or T−1."""
    terms = [(index.letter, coefficient) for index, coefficient in subscript.terms]
    # Both the subscript and the indices in it count from the origin.
    offset = subscript.offset + printer.symbols.origin * (1 - sum(c for _, c in terms))
    if use_size and not terms and (size := printer.symbols.find_size(offset)):
        terms, offset = [(size[0], 1)], offset - size[1]
    if offset or not terms:
        terms.append(("", offset))
    terms.sort(key=lambda term: term[1] < 0)
    minus = printer.format_template("minus")
    text = ""
    for letter, coefficient in terms:
        magnitude = "" if letter and abs(coefficient) == 1 else str(abs(coefficient))
        text += (minus if coefficient < 0 else "+") + magnitude + letter
    return text.removeprefix("+")


@render_node.register
def _render_reduction(node: Reduction, printer: Printer) -> Fragment:
    (body,), domain = node.args, node.index_domain
    operand = printer.render(body)
    subscript = domain.indices[0].letter
    if node.operator == "stack":
        items = printer.render_list([operand], brackets="[]")
        return Fragment(styles.format_subscript(items.text, subscript, printer.style))
    operator = printer.format_template(node.operator)
    if is_complete(domain, [body]):
        operator = styles.format_subscript(operator, subscript, printer.style)
    elif printer.style == "latex" and isinstance(domain, Range) and domain.step == 1:
        first, last = _format_bounds(domain, printer)
        operator = printer.format_template("limits", operator, subscript, first, last)
    else:
        limits = remove_breaks(_format_domain(domain, printer, is_compact=True))
        operator = f"{operator}_{{{limits}}}"
    operand = printer.bracket(operand, Precedence.REDUCTION)
    is_double_sum = (
        printer.style == "unicode" and operand.text.startswith("Σ") and "{" not in operator
    )
    separator = "" if is_double_sum and isinstance(body, Reduction) else _OPERAND_SEPARATOR
    if operand.is_negative and node.operator != "sum":
        operand = printer.bracket_signed(operand)
    return Fragment(operator + separator + operand.text, Precedence.REDUCTION, operand.is_negative)


@render_node.register
def _render_listing(node: Listing, printer: Printer) -> Fragment:
    return Fragment(", ".join(printer.format_signed(printer.render(x)) for x in node.args))


def format_quantifier(quantifier: Quantifier, printer: Printer) -> str:
    domains = (_format_domain(domain, printer) for domain in quantifier.domains)
    return f",{TERM_BREAK}{printer.format_template('space')}".join(domains)


def _format_bounds(domain: Range, printer: Printer) -> tuple[str, str]:
    return _format_subscript(domain.first, printer), _format_subscript(domain.last, printer, True)


def _format_domain(domain: Domain, printer: Printer, is_compact: bool = False) -> str:
    if isinstance(domain, IndexSet):
        return _format_index_set(domain, printer)
    first, last = _format_bounds(domain, printer)
    if domain.step > 1:
        first += "," + _format_subscript(domain.first.shift(domain.step), printer)
    equals = "=" if is_compact else " = "
    return domain.index.letter + equals + printer.format_template("range", first, last)


def _format_index_set(domain: IndexSet, printer: Printer) -> str:
    def format_tuple(subscripts: Sequence[Subscript]) -> str:
        text = ", ".join(_format_subscript(subscript, printer) for subscript in subscripts)
        return text if len(subscripts) == 1 else f"({text})"

    if domain.name is not None:
        members = printer.render_name(domain.name).text
    else:
        items = [format_tuple([Subscript((), i) for i in member]) for member in domain.members]
        if len(items) > _MAX_SET_MEMBERS:
            items[3:-1] = [printer.format_template("ellipsis")]
        members = printer.format_template("set", ", ".join(items))
    text = f"{format_tuple(domain.subscripts)} {printer.format_template('in')} {members}"
    if len(domain.indices) < len(domain.subscripts):
        return ",".join(index.letter for index in domain.indices) + ": " + text
    return text
