"""The examples in the manual and the docstrings run, and the public API is documented."""

import doctest
import importlib.util
import inspect
import pkgutil
import re
from annotationlib import Format
from functools import cached_property
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from numpydoc.docscrape import NumpyDocString

import convexsvm

ROOT = Path(__file__).resolve().parents[1]
PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/*.md", "figures/README.md", "notebooks/README.md")
    for path in sorted(ROOT.glob(pattern))
]
MODULES = ["convexsvm", *(m.name for m in pkgutil.walk_packages(convexsvm.__path__, "convexsvm."))]
MODULES_WITH_EXAMPLES = [
    name
    for name in MODULES
    if ">>>" in Path(importlib.util.find_spec(name).origin).read_text("utf-8")
]
PUBLIC_NAMES = [
    f"{module}:{name}"
    for module in re.findall(
        r"^   (convexsvm\S*)$", (ROOT / "docs/api.rst").read_text("utf-8"), re.M
    )
    for name in importlib.import_module(module).__all__
]


@pytest.fixture
def isolate_example(tmp_path, monkeypatch):
    """Let an example write files and draw figures without affecting other tests."""
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def get_documented_names(docstring, *sections):
    return {
        name.strip(" *\\")
        for section in sections
        for entry in docstring[section]
        for name in entry.name.split(",")
    }


@pytest.mark.usefixtures("isolate_example")
@pytest.mark.parametrize("page", PAGES)
def test_page_examples_run(page):
    namespace = {"__name__": "example"}
    text = (ROOT / page).read_text("utf-8")
    for block in re.findall(r"^```python\n(.*?)^```", text, re.S | re.M):
        exec(compile(block, page, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES)
def test_page_links_point_to_existing_files(page):
    path = ROOT / page
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", path.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (path.parent / target).exists()] == []


@pytest.mark.usefixtures("isolate_example")
@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_docstring_examples_run_in_an_empty_namespace(module):
    result = doctest.testmod(
        importlib.import_module(module), globs={}, verbose=False, optionflags=doctest.ELLIPSIS
    )
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_public_name_has_a_complete_numpydoc_docstring(name):
    item = pkgutil.resolve_name(name)
    assert item.__doc__, "no docstring"
    docstring = NumpyDocString(inspect.getdoc(item))
    assert any(">>>" in line for line in docstring["Examples"]), "no Examples section"
    if inspect.isclass(item) and issubclass(item, Exception):
        return
    signature = inspect.signature(item, annotation_format=Format.STRING)
    documented = get_documented_names(docstring, "Parameters", "Other Parameters")
    if inspect.isclass(item):
        # Users receive result classes and do not construct them, so attributes suffice.
        if documented or not docstring["Attributes"]:
            assert documented == set(signature.parameters)
    else:
        assert documented == set(signature.parameters)
        assert docstring["Returns"] or signature.return_annotation == "None", "no Returns section"


@pytest.mark.parametrize(
    "name", [name for name in PUBLIC_NAMES if inspect.isclass(pkgutil.resolve_name(name))]
)
def test_public_methods_and_properties_have_docstrings(name):
    item = pkgutil.resolve_name(name)
    undocumented = [
        attribute
        for base in item.__mro__
        if base.__module__.startswith("convexsvm")
        for attribute, member in vars(base).items()
        if not attribute.startswith("_")
        and (inspect.isroutine(member) or isinstance(member, property | cached_property))
        and not inspect.getdoc(getattr(item, attribute))
    ]
    assert undocumented == []
