"""A quick subset of benchmarks/solve_and_certify.py."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import convexsvm as cs

pytestmark = pytest.mark.filterwarnings("error")

BENCHMARK_DIRECTORY = Path(__file__).parents[2] / "benchmarks"
MODELS = runpy.run_path(str(BENCHMARK_DIRECTORY / "scaled_models.py"))
READERS = runpy.run_path(str(BENCHMARK_DIRECTORY / "problem_files.py"))


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("build_")])
def test_model_in_natural_units_is_certified(name):
    assert cs.solve_and_certify(MODELS[name](np.random.default_rng(0))).verdict == "optimal"


@pytest.mark.parametrize(
    "name", ["minimum_variance", "rebalancing_in_dollars", "market_impact", "order_quantities"]
)
def test_shared_model_in_natural_units_is_certified(shared, name):
    build = runpy.run_path(str(shared / "cases" / "natural_units.py"))[f"build_{name}"]
    assert cs.solve_and_certify(build(np.random.default_rng(0))).verdict == "optimal"


@pytest.mark.parametrize(
    ("reader", "path", "expected"),
    [
        ("read_maros_meszaros", "maros_meszaros/QBORE3D.mat", 3100.2008),
        ("read_mps", "netlib/e226.mps", -11.63892907),
        ("read_mps", "netlib/klein1.mps", np.inf),
        ("read_mps", "netlib/gas11.mps", -np.inf),
        ("read_sdpa", "sdplib/control1.dat-s", 17.78463),
    ],
)
def test_public_problem_has_published_value(shared, reader, path, expected):
    problem = READERS[reader](shared / "data" / path)
    assert cs.solve_and_certify(problem).verdict != "not certified"
    assert problem.value == pytest.approx(expected, rel=1e-6)
