"""Remedies that several messages share."""

from collections.abc import Callable

from convexsvm.svm.instance import SVMInstance
from convexsvm.svm.roles import find_cost_exponents, find_nu_name

NEAR_OVERLAP_MESSAGE = "float64 cannot decide whether the classes overlap. Use a soft margin."
STALE_SOLUTION_MESSAGE = "A Parameter has changed since the last solve. Solve again with solve()."


def suggest_conditioning(instance: SVMInstance) -> str:
    """Return the remedy for an ill-conditioned problem, less any step that it has had already."""
    exponents = find_cost_exponents(instance.model)
    hints = [f"a {'smaller' if x > 0 else 'larger'} {name}" for name, x in exponents.items()]
    hint = "a soft margin" if instance.is_hard_margin else " or ".join(hints)
    remedy = f"regularise more, with {hint}." if hint else "regularise more."
    if instance.data.is_standardized:
        return remedy[0].upper() + remedy[1:]
    return f"Standardise the features, or {remedy}"


def describe_excess_nu(instance: SVMInstance, format_name: Callable[[str], str] = str) -> str:
    """Return why an instance with ν above ν_max is unbounded, and the remedy."""
    nu, nu_max = f"{instance.nu:g}", f"{instance.nu_max:.6g}"
    if name := find_nu_name(instance):
        symbol = format_name(name)
        cause, remedy = f"{symbol} = {nu} is above {symbol}_max = {nu_max}", f"Lower {symbol}"
    else:
        cause = f"1ᵀα must be at least {nu} of the sum of α's upper bounds, but is at most {nu_max}"
        remedy = "Increase the cost of slack"
    if instance.design.has_offset:
        cause += ", twice the smaller class's fraction of the samples"
        remedy += ", or drop the offset"
    return f"{cause}, so the problem is unbounded. {remedy}."
