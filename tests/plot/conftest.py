import pytest
from matplotlib.figure import Figure

from convexsvm import plot


@pytest.fixture
def ax():
    """Axes that are not registered with pyplot."""
    return plot.panels(figure=Figure())[0]
