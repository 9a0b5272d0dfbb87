"""Options, verdicts, JSON and exit codes."""

import os
import subprocess
import sys
import warnings

import cvxpy as cp
import pytest
from sklearn.svm import SVC

from convexsvm import engine
from convexsvm.svm import solver as svm_solver

FORMULATION_NAMES = ["hard", "hinge", "slack", "nu", "rkhs"]


def test_default_run_certifies_all_formulations_on_breast_cancer(run_command):
    run = run_command("--json")
    assert (run.exit_code, run.stderr) == (0, "")
    data = run.json["data"]
    assert (data["rows"], data["features"], data["standardized"]) == (569, 30, True)
    assert [(formulation, r["verdict"]) for formulation, r in run.results.items()] == [
        (formulation, "optimal") for formulation in FORMULATION_NAMES
    ]
    for formulation in ("hinge", "slack"):
        assert run.results[formulation]["primal_value"] == pytest.approx(26.525455160, rel=1e-9)
    error_fraction, support_fraction = run.results["nu"]["nu_bounds"]
    assert error_fraction <= 0.5 <= support_fraction


def test_heart_scale_matches_reference_values(run_command, shared):
    run = run_command(shared / "data/libsvm/heart_scale", "--json")
    assert run.exit_code == 0
    assert run.results["hard"]["verdict"] == "infeasible"
    assert [
        run.results[formulation]["primal_value"] for formulation in FORMULATION_NAMES[1:]
    ] == pytest.approx([92.47337462, 92.47337462, -0.00677549371, 95.69111358], rel=1e-9)


def test_file_variants_give_expected_result_or_error(run_command, shared):
    files = sorted((shared / "cases/files").iterdir())
    assert files
    for file in files:
        run = run_command(file, "--form", "slack", "--json")
        if file.name.startswith("bad_"):
            assert (run.exit_code, run.stdout) == (2, "")
            assert file.name in run.stderr
        else:
            assert run.results["slack"]["primal_value"] == pytest.approx(0.5), file.name


def test_formulations_are_deduplicated_in_argument_order(run_command, separable_csv):
    run = run_command(separable_csv, "--form", "nu", "--form", "hard", "--form", "nu", "--json")
    assert [result["form"] for result in run.json["results"]] == ["nu", "hard"]


@pytest.mark.parametrize(
    ("options", "kernels", "offsets"),
    [
        ([], ["linear"] * 4 + ["rbf"], [True] * 3 + [False] * 2),
        (["--kernel", "poly", "--offset"], ["polynomial"] * 5, [True] * 5),
        (["--kernel", "linear", "--no-offset"], ["linear"] * 5, [False] * 5),
    ],
)
def test_options_override_formulation_defaults(
    run_command, overlapping_csv, options, kernels, offsets
):
    results = run_command(overlapping_csv, *options, "--json").json["results"]
    assert [result["kernel"]["name"] for result in results] == kernels
    assert [result["offset"] for result in results] == offsets


def test_gamma_without_kernel_applies_only_to_rkhs(run_command, overlapping_csv):
    results = run_command(overlapping_csv, "--gamma", 3, "--json").json["results"]
    assert [result["kernel"].get("gamma") for result in results] == [None] * 4 + [3]


def test_hyperparameters_give_same_support_as_sklearn(
    run_command, overlapping_csv, overlapping_data
):
    options = "--form", "slack", "--kernel", "rbf", "--gamma", 0.7, "--C", 3, "--json"
    support = run_command(overlapping_csv, *options).results["slack"]["support"]
    reference = SVC(C=3, gamma=0.7, tol=1e-10).fit(*overlapping_data)
    assert support["bound"] == sorted(reference.support_[abs(reference.dual_coef_[0]) == 3])
    assert sorted(support["bound"] + support["margin"]) == sorted(reference.support_)


def test_data_options_are_passed_to_reader(run_command, write_file):
    file = write_file("kind,note,x\na,9,0\na,7,0\nb,3,10\nb,5,10\nc,1,5\n")
    options = "--label", "kind", "--ignore", "note", "--classes", "a", "b", "--positive", "a"
    run = run_command(file, *options, "--standardize", "--form", "hard", "--json")
    assert run.json["data"]["classes"]["positive"]["labels"] == ["a"]
    assert run.json["data"]["lines"] == [2, 3, 4, 5]
    assert run.results["hard"]["primal_value"] == pytest.approx(0.5)  # the points are at ±1


def test_nu_above_maximum_is_certified_unbounded(run_command):
    run = run_command("--nu", 0.9, "--offset", "--form", "nu", "--form", "slack", "--json")
    assert run.exit_code == 0
    assert [r["verdict"] for r in run.results.values()] == ["unbounded", "optimal"]
    assert f"ν_max = {2 * 212 / 569:.6g}" in run.results["nu"]["findings"][0]


def test_unreachable_tolerance_exits_1(run_command, overlapping_csv):
    run = run_command(overlapping_csv, "--tol", 1e-30, "--form", "slack", "--json")
    assert (run.exit_code, run.results["slack"]["verdict"]) == (1, "not certified")
    assert run.results["slack"]["reason"].endswith("a smaller --C, or a larger --tol.")


@pytest.mark.parametrize("solver", cp.installed_solvers())
def test_cvxpy_solver_output_is_suppressed(run_command, overlapping_csv, solver):
    run = run_command(overlapping_csv, "--solver", solver.lower(), "--json")
    assert run.stderr == ""
    assert {result["solver"] for result in run.json["results"]} == {solver}
    assert run.exit_code == any(r["verdict"] == "not certified" for r in run.results.values())
    assert "solve()" not in run.stdout


@pytest.mark.parametrize("mode", [[], ["--json"]])
def test_solver_exception_affects_only_one_formulation(
    run_command, separable_csv, monkeypatch, mode
):
    solve = cp.Problem.solve

    def solve_or_raise(self, *args, **options):
        print("solver log")
        warnings.warn("a warning", stacklevel=1)
        if self.form == "hinge":
            raise RuntimeError("the factorisation failed")
        return solve(self, *args, **options)

    monkeypatch.setattr(cp.Problem, "solve", solve_or_raise)
    run = run_command(
        separable_csv, "--solver", "CLARABEL", "--form", "hinge", "--form", "hard", *mode
    )
    assert (run.exit_code, run.stderr) == (1, "")
    assert "CLARABEL failed: the factorisation failed." in run.unwrapped_text
    assert "optimal" in run.stdout
    assert "solver log" not in run.stdout


def test_oversized_kernel_is_rejected_before_solving(run_command, separable_csv, monkeypatch):
    monkeypatch.setattr(svm_solver, "MAX_CVXPY_KERNEL_SAMPLES", 5)
    monkeypatch.setattr(cp.Problem, "solve", lambda *_, **__: pytest.fail("a solve began"))
    run = run_command(separable_csv, "--solver", "CLARABEL")
    assert run.exit_code == 2
    assert "Omit --solver" in run.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--C 0", "use --form hard"),
        ("--C nan --form hard", "above 0"),
        ("--C ten", "invalid float"),
        ("--nu 1.5", "at most 1"),
        ("--tol 0", "between 0 and 1"),
        ("--tol nan", "between 0 and 1"),
        ("--kernel sigmoid", "laplacian"),
        ("--nu 0.3 --form slack", "Omit --nu"),
        ("--C 2 --form hard --form nu", "Omit --C"),
        ("--kernel precomputed --standardize", "no features to scale"),
        ("--gamma -1", "positive number"),
        ("--gamma wide", "positive number"),
        ("--gamma 1 --form slack", "--kernel rbf"),
        ("--solver nonesuch", "CLARABEL"),
        ("--form soft", "invalid choice"),
        ("--label kind", "needs a data file"),
        ("--class-weight 1=2", "needs --model"),
        ("data --model m --class-weight 2", "LABEL=WEIGHT"),
        ("--model m", "needs a data file"),
        ("data --model m --kernel rbf", "determines --kernel"),
        ("no-such-file.csv", "no-such-file.csv"),
    ],
)
def test_invalid_input_exits_2_with_message(run_command, options, message):
    run = run_command(*options.split(), "--json")
    assert (run.exit_code, run.stdout) == (2, "")
    assert message in run.stderr


@pytest.mark.parametrize(("error", "code"), [(KeyboardInterrupt, 130), (MemoryError, 2)])
def test_interrupted_solve_exits_without_report(
    run_command, separable_csv, monkeypatch, error, code
):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(engine, "solve", raise_error)
    run = run_command(separable_csv)
    assert (run.exit_code, run.stdout) == (code, "")


def get_imported_modules(*arguments, code=0):
    process = [sys.executable, "-X", "importtime", "-m", "convexsvm.verify", *arguments]
    run = subprocess.run(process, capture_output=True, text=True, check=False)
    assert run.returncode == code
    return {line.split()[-1].partition(".")[0] for line in run.stderr.splitlines()}


def test_default_run_imports_neither_flint_nor_highs():
    assert get_imported_modules().isdisjoint({"flint", "highspy"})


def test_invalid_file_is_rejected_before_importing_cvxpy(write_file):
    modules = get_imported_modules(write_file("x,y\n1,a\n2,a\n"), code=2)
    assert "pandas" in modules
    assert "cvxpy" not in modules


def test_help_imports_no_numerical_library():
    modules = get_imported_modules("--help")
    assert "argparse" in modules
    assert not modules & {"numpy", "scipy", "cvxpy", "rich"}


def test_default_run_skips_unneeded_imports():
    modules = get_imported_modules()
    assert "cvxpy" in modules
    assert not modules & {"sklearn", "pandas", "matplotlib", "numba", "rich", "jinja2"}


@pytest.mark.skipif(os.name != "posix", reason="other systems report a closed pipe otherwise")
def test_broken_pipe_exits_141_without_message():
    reader, writer = os.pipe()
    os.close(reader)
    process = [sys.executable, "-m", "convexsvm.verify", "--form", "slack"]
    run = subprocess.run(process, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (run.returncode, run.stderr) == (141, b"")


def test_text_options_are_passed_to_reader(run_command, tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("id,kind\n1,É\n2,É\n3,é\n4,é\n", encoding="mac_roman")
    options = "--encoding", "mac_roman", "--case-sensitive", "--keep", "id"
    run = run_command(path, *options, "--form", "hard", "--json")
    assert run.json["data"]["classes"]["positive"]["labels"] == ["é"]
    assert run.results["hard"]["primal_value"] == pytest.approx(2)  # w = 2


def test_precomputed_libsvm_file_matches_linear_kernel(
    run_command, write_file, overlapping_csv, overlapping_data
):
    X, y = overlapping_data
    lines = (
        f"{y[i]} 0:{i + 1} " + " ".join(f"{j}:{k}" for j, k in enumerate(X @ X[i], 1))
        for i in reversed(range(len(y)))
    )
    path, options = write_file("\n".join(lines), "kernel"), ("--form", "slack", "--json")
    expected = run_command(overlapping_csv, *options).results["slack"]
    actual = run_command(path, "--kernel", "precomputed", *options).results["slack"]
    assert actual["verdict"] == "optimal"
    assert actual["primal_value"] == pytest.approx(expected["primal_value"], rel=1e-8)
