import runpy

import pytest


@pytest.fixture(scope="session")
def textbook(shared):
    """Return the builders of the shared textbook problems, by name."""
    return runpy.run_path(str(shared / "cases" / "textbook.py"))
