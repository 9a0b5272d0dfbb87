"""The text report."""

import io
import re
import sys

import numpy as np
import pytest

from convexsvm import certify, slack_svm
from convexsvm.cli.locations import SourceMap
from convexsvm.data import read
from convexsvm.verify import main


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def capture_output(monkeypatch, encoding, *arguments):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    main([str(argument) for argument in arguments])
    return stream.buffer.getvalue().decode(encoding)


def test_notes_and_summary_precede_sections(run_command, separable_csv):
    text = run_command(separable_csv, "--offset").stdout
    expected_patterns = [
        r"Read 6 samples and 2 features",
        r"slack +✓ optimal +0\.5 +0\.5 ",
        r"Hard margin",
        r"α = 0 +4 .*\nα > 0 +2 .*\n\n",
        r"Slack form · C = 1",
        r"PRIMAL +│ DUAL",
        r"ξ ≥ 0 +\(λ\) +│ +0 ≤ α ≤ C",
        r"✓ Slater",
        r"✓ complementary slackness +λ∘ξ = 0",
        r"α = 0 +4 .*\n0 < α < C +2 .*\nα = C +0 ",
        r"ν form",
        r"0 < α < 1/n .*\nα = 1/n ",
        r"margin errors [\d.]+ ≤ ν = 0\.5 ≤ [\d.]+ fraction of support vectors",
        r"RKHS form",
    ]
    assert re.search(r"(?s:.*?)".join(expected_patterns), text)
    assert "\x1b" not in text


@pytest.mark.parametrize("encoding", ["utf-8", "ascii", "cp1252", "cp437"])
@pytest.mark.parametrize(
    "options", ["", "--notation index", "--nu 0.01", "--nu 1 --offset", "--tol 1e-30"]
)
def test_report_fits_80_columns_in_any_encoding(
    monkeypatch, write_file, overlapping_csv, encoding, options
):
    unbalanced = write_file(overlapping_csv.read_text() + "0,0,1\n")
    text = capture_output(monkeypatch, encoding, unbalanced, *options.split())
    assert max(map(len, text.splitlines())) <= 80
    assert "\\" not in text
    assert text.isascii() == (encoding != "utf-8")


@pytest.mark.parametrize(
    ("encoding", "expected"), [("cp1252", "'santé'"), ("ascii", r"'sant\xe9'")]
)
def test_unencodable_labels_are_escaped(monkeypatch, write_file, encoding, expected):
    file = write_file("x,kind\n0,mal\n1,mal\n3,santé\n4,santé\n")
    assert expected in capture_output(monkeypatch, encoding, file, "--form", "hard")


def test_terminal_output_differs_only_in_colour(monkeypatch, write_file):
    file = write_file("x,[bold]kind\n0,[red]\n1,[red]\n3,:smile:\n4,:smile:\n")
    plain = capture_output(monkeypatch, "utf-8", file)
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys, "stdout", terminal := FakeTerminal())
    main([str(file)])
    assert "\x1b[32m✓" in terminal.getvalue()
    assert re.sub(r"\x1b\[[\d;]*m", "", terminal.getvalue()) == plain


@pytest.mark.skipif(sys.platform == "win32", reason="no such file name is allowed")
def test_control_characters_in_file_name_are_escaped(run_command, write_file, separable_csv):
    run = run_command(write_file(separable_csv.read_text(), "\x1b[2J.csv"), "--form", "hard")
    assert run.stdout.startswith(r"\x1b[2J.csv")


def test_findings_name_lines_of_the_file(run_command, write_file):
    file = write_file("Survey\n\nx,y,kind\n0,0,a\n,1,a\n2,2,a\n\n0,2,b\n2,0,b\n")
    unwrapped_text = run_command(file, "--form", "hard").unwrapped_text
    assert "share the point (1, 1)" in unwrapped_text
    assert "lines 4 and 6 of one class" in unwrapped_text
    assert "lines 8 and 9 of the other" in unwrapped_text


def test_failed_checks_name_lines_and_features(separable_csv):
    data = read(separable_csv)
    svm = slack_svm(data.X, data.y)
    svm.solve()
    point = {"w": svm.primal["w"] + [0, 1e-3], "xi": -np.eye(6)[0]}
    failed = certify(svm, primal=point).failed
    locations = {
        check.formula: SourceMap(data).format_violations(check) for check in failed if check.rows
    }
    assert locations["ξ ≥ 0"] == "worst on line 2"
    assert locations["w = Xᵀ(y∘α)"] == "worst in feature 'width'"


def test_nu_bounds_are_omitted_below_nu_min(run_command, overlapping_csv):
    unwrapped_text = run_command(overlapping_csv, "--form", "nu", "--nu", 0.01).unwrapped_text
    assert "ν_min" in unwrapped_text
    assert "constant classifier" in unwrapped_text
    assert "margin errors" not in unwrapped_text
