"""Every notebook runs in an empty directory, and its solutions and saved outputs are correct."""

import ast
import json
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK_DIRECTORY = Path(__file__).resolve().parents[2] / "notebooks"
each_notebook = pytest.mark.parametrize(
    "path", sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb")), ids=lambda p: p.stem
)


def is_exercise(cell):
    return "exercise" in cell.metadata.get("tags", ())


def get_defined_name(statement):
    if isinstance(statement, ast.Assign):
        return ast.unparse(statement.targets[0])
    return getattr(statement, "name", None)


def fill_exercise(exercise, answers, tag):
    """Return the exercise's cell with the statements of `answers` in place of the placeholders."""
    replacements = {get_defined_name(statement): statement for statement in ast.parse(answers).body}
    statements = [replacements.get(get_defined_name(s), s) for s in ast.parse(exercise.source).body]
    source = "\n".join(map(ast.unparse, statements))
    return nbformat.v4.new_code_cell(source, metadata={"tags": [tag]})


def create_attempts(exercise, solution):
    """Return the exercise's cell with a wrong answer, and with the solution."""
    code = re.search(r"```python\n(.*?)```", solution.source, re.DOTALL)[1]
    placeholder = next(s for s in ast.parse(exercise.source).body if "..." in ast.unparse(s))
    wrong_code = ast.unparse(placeholder).replace("...", "-7.5")
    return [fill_exercise(exercise, wrong_code, "wrong"), fill_exercise(exercise, code, "answered")]


def get_outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def get_errors(notebook):
    return [
        o for o in get_outputs(notebook) if o.output_type == "error" or o.get("name") == "stderr"
    ]


def find_verdicts(text):
    return re.findall(r"not certified|optimal|infeasible|unbounded|True|False|[✓✗○]", text, re.I)


def get_output_text(cells):
    outputs = [output for cell in cells for output in cell.get("outputs", ())]
    return "\n".join(o.get("text") or o.data.get("text/plain", "") for o in outputs)


@each_notebook
def test_notebook_runs_and_solutions_are_correct(path, tmp_path, monkeypatch):
    monkeypatch.delenv("CONVEXSVM_STILL", raising=False)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    original_cells = list(notebook.cells)
    saved = [find_verdicts(get_output_text([cell])) for cell in original_cells]
    for index in reversed([i for i, cell in enumerate(original_cells) if is_exercise(cell)]):
        notebook.cells[index + 1 : index + 1] = create_attempts(*original_cells[index : index + 2])

    # By default, output that arrives more than 4 s after its cell ends is silently dropped.
    timeouts = {"timeout": 120, "iopub_timeout": 120, "raise_on_iopub_timeout": True}
    NotebookClient(notebook, **timeouts, resources={"metadata": {"path": tmp_path}}).execute()

    assert not get_errors(notebook)
    for cell, verdicts in zip(original_cells, saved, strict=True):
        assert find_verdicts(get_output_text([cell])) == verdicts, (cell.source, cell.outputs)
    for cell in notebook.cells:
        if is_exercise(cell):
            assert "Not answered yet" in get_output_text([cell]), cell.source
        elif "wrong" in cell.metadata.get("tags", ()):
            assert "✗ Not yet." in get_output_text([cell]), cell.source
        elif "answered" in cell.metadata.get("tags", ()):
            assert get_output_text([cell]).endswith("✓ Correct."), cell.source


@each_notebook
def test_saved_notebook_is_readable_without_a_kernel(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert not get_errors(notebook)
    assert path.stat().st_size < 700_000
    assert path.name in (NOTEBOOK_DIRECTORY / "README.md").read_text(encoding="utf-8")

    for cell in code:
        assert sum(o.output_type == "stream" for o in cell.outputs) <= 1, (
            "a line may be split across outputs"
        )
        if "Slider(" in cell.source:
            assert "image/png" in cell.outputs[-1].data
    assert "vnd.jupyter.widget" not in json.dumps(notebook)
    assert not re.search(r"site-packages|(?<![\w.])/\w+/\w+/| at 0x", get_output_text(code))
