"""Sphinx configuration. Build with `sphinx-build -W -c docs . build/site`.

The source directory is the repository root, so that the relative links of the Markdown pages work
both on the site and in the repository.
"""

import re
from pathlib import Path

from sphinx.application import Sphinx

import convexsvm

project = "convexsvm"
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]

root_doc = "README"
include_patterns = ["*.md", "docs/**", "figures/README.md", "notebooks/README.md"]
exclude_patterns = ["docs/_*"]
templates_path = [str(Path(__file__).parent / "_templates")]
default_role = "code"

myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 4

autosummary_ignore_module_all = False
autosummary_imported_members = True
autosummary_context = {"top_level_names": convexsvm.__all__}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings state the types
numpydoc_show_class_members = False
# Docstrings inherited from scikit-learn refer to its own glossary and user guide.
suppress_warnings = ["ref.ref", "ref.term"]

html_theme = "furo"
html_title = project
html_extra_path = ["_extra"]
html_copy_source = False
html_show_copyright = False


def append_navigation(app: Sphinx, docname: str, source: list[str]) -> None:
    """Give the README a table of contents: the manual in the README's order, then the rest."""
    if docname != root_doc:
        return
    table_links = re.findall(r"^\| \[.*", source[0], re.MULTILINE)
    listed = re.findall(r"\]\((docs/[\w-]+)\.md\)", "".join(table_links))
    unlisted = sorted(name for name in app.env.found_docs if re.fullmatch(r"docs/[\w-]+", name))
    others = ["notebooks/README", "figures/README", "CONTRIBUTING", "CHANGELOG"]
    entries = "\n".join(dict.fromkeys([*listed, *unlisted, *others]))
    source[0] += f"\n```{{toctree}}\n:hidden:\n\n{entries}\n```\n"


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_navigation)
