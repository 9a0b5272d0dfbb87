"""Printing: a notation (matrix or index) and a renderer (Unicode, ASCII or LaTeX).

`formatter.py` is the pipeline. It applies the aliases of `aliases.py` and `scope.py`, groups the
families of `families.py`, and rewrites the tree with `index_notation.py`. Then `printer.py` walks
it with the rules of `affine.py`, `indexing.py` and `nonlinear.py`. Each rule combines fragments
through the renderer, and takes leaf names from the symbol table.
"""

from convexsvm.duality.printing.formatter import formula
from convexsvm.duality.printing.formulas import orient_constraint
from convexsvm.duality.printing.styles import STYLES, format_template

__all__ = ["STYLES", "format_template", "formula", "orient_constraint"]
