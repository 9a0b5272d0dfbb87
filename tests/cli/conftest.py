import json
from dataclasses import dataclass

import numpy as np
import pytest

from convexsvm.verify import main

# Separable by length: w = (1, 0) and b = −4, so the slack form has p* = 1/2.
SEPARABLE_TABLE = "length,width,sick\n1,0,no\n2,1,no\n3,0,no\n5,0,yes\n6,1,yes\n7,0,yes\n"


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout, parse_constant=pytest.fail)

    @property
    def results(self):
        return {result["form"]: result for result in self.json["results"]}

    @property
    def unwrapped_text(self):
        return " ".join(self.stdout.split())


@pytest.fixture
def run_command(capfd):
    """Run the command in this process, capturing the output of compiled solvers too."""

    def run_main(*arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as error:
            code = error.code
        return CommandResult(code, *capfd.readouterr())

    return run_main


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="data.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def separable_csv(write_file):
    return write_file(SEPARABLE_TABLE)


@pytest.fixture
def overlapping_data():
    """60 samples with 2 features, in two overlapping classes."""
    rng = np.random.default_rng(0)
    y = np.repeat([-1, 1], 30)
    return (rng.normal(size=(60, 2)) + 0.7 * y[:, None]).round(3), y


@pytest.fixture
def overlapping_csv(write_file, overlapping_data):
    X, y = overlapping_data
    return write_file(
        "u,v,kind\n" + "".join(f"{u},{v},{sign}\n" for (u, v), sign in zip(X, y, strict=True))
    )
