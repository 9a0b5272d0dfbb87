"""--model, on files that LIBSVM itself writes."""

import re

import numpy as np
import pytest
from bs4 import BeautifulSoup

svmutil = pytest.importorskip("libsvm.svmutil")


@pytest.fixture
def train_model(write_file, tmp_path):
    def train(X, y, options):
        lines = (f"{label} 1:{u} 2:{v}\n" for label, (u, v) in zip(y, X, strict=True))
        model = svmutil.svm_train(y.tolist(), X.tolist(), f"-q {options}")
        svmutil.svm_save_model(str(tmp_path / "model"), model)
        return write_file("".join(lines), "train"), "--model", tmp_path / "model"

    return train


@pytest.mark.parametrize(
    ("training", "setting", "formulation"),
    [("-c 2", "--C=2", "slack"), ("-s 1 -n 0.6", "--nu=0.6", "nu")],
)
def test_converged_model_is_certified(
    run_command, train_model, overlapping_data, training, setting, formulation
):
    run = run_command(
        *train_model(*overlapping_data, f"{training} -e 1e-10"), setting, "--tol", 1e-5, "--json"
    )
    assert (run.exit_code, run.json["audit"]["verdict"]) == (0, "optimal")
    assert run.results[formulation]["verdict"] == "optimal"


def test_early_stopped_model_is_not_certified(run_command, train_model, overlapping_data, tmp_path):
    run = run_command(
        *train_model(*overlapping_data, "-c 2 -e 0.9"), "--C", 2, "--html", tmp_path / "audit.html"
    )
    assert run.exit_code == 1
    assert max(map(len, run.stdout.splitlines())) <= 80
    render_page = BeautifulSoup((tmp_path / "audit.html").read_bytes(), "html.parser")
    for text in (run.unwrapped_text, render_page.body.text):
        assert "The model is not certified." in text
        assert "relative duality gap" in text
        assert "maximise" in text
        assert "solve()" not in text


def test_violations_refer_to_lines_of_the_class_pair(run_command, train_model, overlapping_data):
    y = np.arange(60) % 3 + 1
    arguments = *train_model(overlapping_data[0], y, "-c 2 -e 0.9"), "--C", 2
    assert len(run_command(*arguments, "--json").json["results"]) == 3
    unwrapped_text = run_command(*arguments).unwrapped_text
    pair = re.search(r"· (\d) against (\d)", unwrapped_text).groups()
    lines = [int(line) for line in re.findall(r"worst on lines? (\d+)", unwrapped_text)]
    assert lines
    assert {str(y[line - 1]) for line in lines} <= set(pair)


def test_mismatched_training_data_is_reported(
    run_command, train_model, overlapping_data, write_file
):
    _, *model = train_model(*overlapping_data, "")
    run = run_command(write_file("1 1:9 2:9\n-1 1:8 2:8\n", "other"), *model, "--C", 1)
    assert run.exit_code == 1
    assert "not fitted on" in run.unwrapped_text


@pytest.mark.parametrize(
    ("options", "message"), [("", "--C"), ("--nu 0.5", "--C"), ("--C 1 --nu 0.5", "either")]
)
def test_training_hyperparameter_is_required(
    run_command, train_model, overlapping_data, options, message
):
    run = run_command(*train_model(*overlapping_data, ""), *options.split())
    assert run.exit_code == 2
    assert message in run.stderr


@pytest.mark.parametrize(
    "weights",
    ["--class-weight=-1=3 --class-weight=1=0.5", "--class-weight -1=3 --class-weight +1=0.5"],
)
def test_class_weights_are_passed_to_audit(run_command, train_model, overlapping_data, weights):
    arguments = *train_model(*overlapping_data, "-w-1 3 -w1 0.5 -e 1e-10"), "--C", 1, "--tol", 1e-5
    assert run_command(*arguments).exit_code == 1
    assert run_command(*arguments, *weights.split()).exit_code == 0
