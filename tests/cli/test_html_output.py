"""The HTML report."""

import base64
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from bs4 import BeautifulSoup

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX resource limits")


@pytest.fixture
def render_page(run_command, tmp_path):
    def render(*arguments):
        run = run_command(*arguments, "--html", tmp_path / "report.html")
        assert run.stderr == ""
        return run, BeautifulSoup((tmp_path / "report.html").read_bytes(), "html.parser")

    return render


def test_report_is_complete_and_self_contained(render_page, overlapping_csv):
    run, soup = render_page(overlapping_csv, "--json")
    for section, result in zip(soup("section"), run.json["results"], strict=True):
        assert section["id"] == result["form"]
        assert [half.h3.text for half in section.select(".half")] == ["Primal", "Dual"]
        assert "Lagrangian" in section.details.text
        assert [float(cell["value"]) for cell in section("data")] == [
            check["residual"] for check in result["checks"]
        ]
    assert "0≤α≤C" in soup.select_one("#slack .dual").text
    assert not [formula for formula in soup("math") if "\\" in formula.text]
    assert "convex hulls share" in soup.find(id="hard").text

    assert not soup("script")
    assert "url(" not in soup.style.text
    for tag in soup.select("[src], [href]"):
        assert (tag.get("src") or tag["href"]).startswith(("data:", "#"))
    assert len(soup.select("#slack img")) == 3
    for image in soup("img"):
        svg = ElementTree.fromstring(base64.b64decode(image["src"].partition(",")[2]))
        assert svg.tag.endswith("svg")


def test_constant_classifier_is_explained_in_the_summary(render_page, overlapping_csv):
    run, soup = render_page(overlapping_csv, "--form", "nu", "--form", "slack", "--nu", 0.05)
    verdicts = {record.td.text: record("td")[1].text for record in soup.header("tr")[1:]}
    assert verdicts == {"nu": "✓ optimal, w = 0", "slack": "✓ optimal"}
    for text in (soup.header.text, run.stdout.partition("PRIMAL")[0]):
        assert "nu: ν = 0.05 is at or below ν_min" in text
        assert "slack:" not in text
    assert "there is no decision boundary" in soup.select_one("#nu figcaption").text
    assert "boundary f = 0" in soup.select_one("#slack figcaption").text


def test_user_text_is_escaped(render_page, write_file):
    records = "".join(f"{x},{x % 2},{'<b>$a$' if x < 3 else '<i>&amp;'}\n" for x in range(6))
    file = write_file("$\\bad{$,<u>y,<script>\n" + records, "a&lt;b.csv")
    _, soup = render_page(file, "--form", "slack")
    assert soup.h1.text.startswith("a&lt;b.csv")
    for name in ("<b>$a$", "<i>&amp;", "<script>"):
        assert name in soup.header.text
    assert not soup.select("script, i, u, header b")


def test_failed_checks_and_solver_errors_are_reported(render_page, overlapping_csv):
    run, soup = render_page(overlapping_csv, "--form", "slack", "--tol", 1e-30)
    assert run.exit_code == 1
    assert "worst on line" in soup.select_one(".checks").text
    _, soup = render_page(overlapping_csv, "--form", "slack", "--solver", "SCIPY")
    assert "SCIPY failed" in soup.section.text


@pytest.mark.parametrize("role", ["data", "model"])
def test_input_file_is_not_overwritten(run_command, write_file, separable_csv, tmp_path, role):
    input_path = write_file(separable_csv.read_text(), "input.html")
    (tmp_path / "alias.html").hardlink_to(input_path)
    inputs = [input_path] if role == "data" else [separable_csv, "--model", input_path]
    run = run_command(*inputs, "--html", tmp_path / "alias.html")
    assert run.exit_code == 2
    assert "would overwrite an input" in run.stderr
    assert input_path.read_text() == separable_csv.read_text()


def test_non_html_file_is_not_overwritten(run_command, separable_csv):
    before = separable_csv.read_text()
    assert run_command("--html", separable_csv).exit_code == 2
    assert separable_csv.read_text() == before


@pytest.mark.parametrize("target", ["missing/report.html", ".", "x" * 300 + ".html"])
def test_unwritable_path_exits_2(run_command, separable_csv, tmp_path, target):
    run = run_command(separable_csv, "--form", "hard", "--html", tmp_path / target)
    assert run.exit_code == 2
    assert "cannot be written" in run.stderr


@posix_only
def test_failed_write_keeps_previous_report_and_prints_text(separable_csv, tmp_path):
    import resource

    report_path = tmp_path / "report.html"
    report_path.write_text("previous report")
    arguments = [separable_csv, "--form", "slack", "--html", report_path]
    process = subprocess.run(
        [sys.executable, "-m", "convexsvm.verify", *arguments],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 2
    assert "cannot be written" in process.stderr
    assert "stationarity" in process.stdout
    assert report_path.read_text() == "previous report"
    assert set(tmp_path.iterdir()) == {separable_csv, report_path}


@pytest.mark.parametrize(("notation", "has_sums"), [("index", True), ("matrix", False)])
def test_notation_applies_to_text_and_html(render_page, separable_csv, notation, has_sums):
    run, soup = render_page(separable_csv, "--form", "rkhs", "--notation", notation)
    assert ("αᵢαⱼyᵢyⱼk(xᵢ, xⱼ)" in run.stdout) == has_sums
    assert ("∑" in soup.select_one(".dual").text) == has_sums
    assert ("∑" in soup.details.text) == has_sums
