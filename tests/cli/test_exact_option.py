"""--exact, for data sets and for LP files."""

from fractions import Fraction

import pytest

LP_FILE = "Maximize\n x + y\nSubject To\n a: 3 x + y <= 1\n b: x + 2 y <= 1\nEnd\n"


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "points.csv"
    path.write_text("x,class\n1,a\n3,b\n")
    return path


def test_all_five_formulations_are_proved(run_command, table):
    result = run_command(table, "--exact", "--C", 10, "--no-offset", "--json")
    assert result.exit_code == 0
    values = {formulation: each["exact"]["value"] for formulation, each in result.results.items()}
    assert values == {"hard": None, "nu": "0"} | dict.fromkeys(("hinge", "slack", "rkhs"), "241/18")
    assert result.results["slack"]["exact"]["multipliers"]["alpha"] == ["10", "31/9"]
    first, second = map(Fraction, result.results["hard"]["exact"]["ray"]["alpha"])
    assert first == 3 * second > 0


def test_reports_show_the_fraction_and_the_reading_rule(run_command, table, tmp_path):
    page = tmp_path / "report.html"
    result = run_command(table, "--exact", "--form=slack", "--C=10", "--no-offset", "--html", page)
    for report in (result.unwrapped_text, page.read_text()):
        assert "p* = 241/18" in report and "binary value" in report


def test_lp_file_is_proved(run_command, tmp_path):
    path = tmp_path / "model.lp"
    path.write_text(LP_FILE)
    (result,) = run_command(path, "--exact", "--json").json["results"]
    assert (result["exact"]["value"], result["exact"]["primal"]["x"]) == ("3/5", ["1/5", "2/5"])


@pytest.mark.parametrize(
    ("option", "message"), [("--kernel=rbf", "RBF kernel"), ("--solver=OSQP", "Omit --solver")]
)
def test_incompatible_option_is_rejected(run_command, table, option, message):
    result = run_command(table, "--exact", option)
    assert result.exit_code == 2
    assert message in result.stderr and "--exact" in result.stderr and "exact=" not in result.stderr
