import bz2
import gzip

import pytest
from bs4 import BeautifulSoup

from convexsvm.cli import program_command

# The optimum is 100 chairs and 220 tables. Timber is worth 750, and labour 15.
WORKSHOP = """\
Maximize
 profit: 45 chairs + 150 tables + 7
Subject To
 timber: 0.02 chairs + 0.1 tables <= 24
 labour: 2 chairs + 5 tables <= 1300
 mix: chairs - tables >= -500
Bounds
 chairs <= 500
End
"""
# Minimise x² + xy + y² subject to 2 ≤ x + y ≤ 5, so that p* = ¾b² at the lower side b.
QUADRATIC = """\
NAME ranged
ROWS
 N cost
 L total
COLUMNS
 x total 1
 y total 1
RHS
 rhs total 5
RANGES
 range total 3
QUADOBJ
 x x 2
 x y 1
 y y 2
ENDATA
"""
FIXED_FORMAT = """\
NAME
ROWS
 N  COST
 G  MY ROW
COLUMNS
    X         COST                1.   MY ROW              1.
RHS
    RHS       MY ROW             2,5
ENDATA
"""


def get_binding(result):
    return {record["name"]: record for record in result["sensitivity"] if record["binding"]}


def test_optimal_model_lists_its_binding_constraints(run_command, write_file):
    path = write_file(WORKSHOP, "workshop.lp")
    output = run_command(path)
    assert output.exit_code == 0 and not output.stderr
    assert "timber ≤ 24 750 8 2 labour ≤ 1300 15 100 400" in output.unwrapped_text
    assert "mix" not in output.stdout and "The maximum is 37507." in output.stdout

    [result] = run_command(path, "--json").json["results"]
    assert result["verdict"] == "optimal" and result["lower"] == pytest.approx(37507)
    assert result["solution"] == pytest.approx({"chairs": 100, "tables": 220})
    assert get_binding(result).keys() == {"timber", "labour"}
    multipliers = zip(result["names"]["at_most"], result["multipliers"]["at_most"], strict=True)
    assert dict(multipliers) == pytest.approx({"timber": 750, "labour": 15})


@pytest.mark.parametrize("is_maximization", [False, True])
@pytest.mark.parametrize("max_ranging_size", [0, 100])
def test_quadratic_program_with_a_range(
    run_command, write_file, monkeypatch, is_maximization, max_ranging_size
):
    monkeypatch.setattr(program_command, "MAX_RANGING_SIZE", max_ranging_size)
    text, sign = QUADRATIC, ""
    if is_maximization:
        text = text.replace("ROWS", "OBJSENSE\n MAX\nROWS").replace("x x 2", "x x -2")
        text, sign = text.replace("x y 1", "x y -1").replace("y y 2", "y y -2"), "−"
    output = run_command(write_file(text, "ranged.qps")).unwrapped_text
    assert f"total ≥ 2 {sign}3 " in output and f"imum is {sign}3." in output
    assert ("There are no ranges" in output) == (max_ranging_size == 0)


def test_infeasible_model_lists_its_conflict(run_command, write_file):
    path = write_file(WORKSHOP.replace("chairs <= 500", "tables >= 250"), "order.lp")
    output = run_command(path)
    assert output.exit_code == 0
    assert "timber constraint ≤ 24 chairs bound ≥ 0 tables bound ≥ 250" in output.unwrapped_text
    conflict = run_command(path, "--json").json["results"][0]["conflict"]
    assert conflict["is_irreducible"] and len(conflict["members"]) == 3
    [change] = conflict["relaxation"]
    assert (change["name"], change["change"]) == ("timber", pytest.approx(1))


def test_unbounded_model_lists_the_variables_that_grow(run_command, write_file):
    path = write_file("Minimize\n -a\nSubject To\n link: a - 2 b = 0\n c = 1\nEnd", "ray.lp")
    assert "variable rate a 1 b 0.5 The model is unbounded" in run_command(path).unwrapped_text


def test_failed_checks_name_the_constraints(run_command, write_file):
    path = write_file(WORKSHOP, "workshop.lp")
    output = run_command(path, "--solver", "scs", "--tol", "1e-15")
    assert output.exit_code == 1 and "Omit --solver" in output.unwrapped_text
    assert "worst in '" in output.stdout


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.LP.gz", gzip.compress(WORKSHOP.encode())),
        ("a.lp.bz2", bz2.compress(WORKSHOP.encode())),
        ("a.lp", WORKSHOP.replace("\n", "\r\n").encode("utf-8-sig")),
    ],
    ids=["gzip", "bzip2", "utf-8-sig"],
)
def test_compression_and_encodings(run_command, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert "The maximum is 37507." in run_command(tmp_path / name).stdout


def test_other_encoding_needs_option(run_command, tmp_path):
    (path := tmp_path / "a.lp").write_bytes(WORKSHOP.encode("utf-16"))
    assert "--encoding" in run_command(path).stderr
    assert "The maximum is 37507." in run_command(path, "--encoding", "utf-16").stdout


def test_sums_without_spaces_are_not_decoded_as_utf_7(run_command, write_file):
    path = write_file("min\n obj: +xBBy+3cBya2+cA\nst\n c: x>=1\nend\n", "a.lp")
    [result] = run_command(path, "--json").json["results"]
    assert result["names"]["x"] == ["xBBy", "cBya2", "cA", "x"]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.lp", WORKSHOP.replace("End", "General\n tables\nEnd"), "integer or semi-continuous"),
        ("a.lp", WORKSHOP.replace("End", "Binary\n tables\nEnd"), "('tables')"),
        ("a.lp", WORKSHOP.replace("0.02", "0,02"), "line 4"),
        ("a.lp", WORKSHOP.replace("mix:", "mix: 100 +"), "left-hand side"),
        ("a.lp", WORKSHOP.replace("0.02", "1e-13"), "another model"),
        ("a.lp", "", "empty"),
        ("a.mps", QUADRATIC.replace("rhs total 5", "rhs total 5 totl 1"), '"totl"'),
        ("a.mps", QUADRATIC.replace("x y 1", "x y 3"), "not convex"),
        ("a.mps", FIXED_FORMAT, "line 8: '2,5' is not a number"),
        ("a.mps", QUADRATIC[:60], "HiGHS rejects"),
    ],
    ids=lambda value: value[:24],
)
def test_invalid_models_are_rejected(run_command, write_file, name, text, expected):
    output = run_command(write_file(text, name))
    assert output.exit_code == 2 and not output.stdout
    assert name in output.stderr and expected in output.stderr


@pytest.mark.parametrize(
    "option",
    ["--C 1", "--form nu", "--no-offset", "--standardize", "--label y", "--model m", "--gamma 1"],
)
def test_svm_options_are_rejected_by_name(run_command, option):
    output = run_command("model.mps", *option.split())
    assert output.exit_code == 2 and f"{option.split()[0]} applies only" in output.stderr


def test_html_report_keeps_names_as_text(run_command, write_file, tmp_path):
    path = write_file(QUADRATIC.replace("total", "<b>\x7f"), "model.mps")
    output = run_command(path, "--html", tmp_path / "report.html")
    page = BeautifulSoup((tmp_path / "report.html").read_text("utf-8"), "html.parser")
    assert [cell.text for cell in page.select(".records td")[:3]] == ["<b>\\x7f", "≥ 2", "3"]
    assert "\x7f" not in output.stdout


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("afiro", -464.7531429),
        ("e226", -11.63892907),
        ("israel", -896644.8219),
        ("gas11", "unbounded"),
        *((name, "infeasible") for name in ("woodinfe", "galenet", "forest6", "klein1")),
    ],
)
def test_netlib(run_command, shared, name, expected):
    [result] = run_command(shared / "data" / "netlib" / f"{name}.mps", "--json").json["results"]
    if isinstance(expected, float):
        assert result["upper"] == pytest.approx(expected, rel=1e-8) and get_binding(result)
    else:
        assert result["verdict"] == expected
        assert result["direction"] or result["conflict"]["is_irreducible"]
