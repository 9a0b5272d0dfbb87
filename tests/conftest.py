from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def reset_compilation_policy(request, monkeypatch):
    """Make the solver's choice independent of earlier tests. Estimators get the compiled loops."""
    seconds = float("inf") if request.path.parent.name == "estimators" else 0.0
    monkeypatch.setattr("convexsvm.kernels.compilation._numpy_seconds", seconds)


@pytest.fixture(scope="session")
def shared():
    """Return the directory of public data beside the checkout, or skip the test."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "data").is_dir():
        pytest.skip("the public data in ../shared is absent")
    return directory
