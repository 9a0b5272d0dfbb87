import re
import runpy
from pathlib import Path

import pytest
from plot.inspection import assert_legible

GALLERY_DIRECTORY = Path(__file__).resolve().parents[2] / "figures"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(GALLERY_DIRECTORY / "make.py"))


def test_every_figure_is_legible_committed_and_documented(script):
    figures = dict(script["draw_figures"]())
    for figure in figures.values():
        assert_legible(figure)
    documented = re.findall(
        r"\]\((\w+)\.png\)", (GALLERY_DIRECTORY / "README.md").read_text(encoding="utf-8")
    )
    assert (
        set(figures) == set(documented) == {path.stem for path in GALLERY_DIRECTORY.glob("*.png")}
    )


def test_output_is_deterministic(script, tmp_path):
    for run in "ab":
        script["main"](tmp_path / run)
    first, second = ({p.name: p.read_bytes() for p in (tmp_path / run).iterdir()} for run in "ab")
    assert "primal_dual.png" in first
    assert first == second
