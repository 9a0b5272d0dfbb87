import io

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from plot.inspection import assert_legible

import convexsvm as cs
from convexsvm import plot
from convexsvm.plot.style import format_coordinate, format_number


def test_number_formats():
    values = -0.4567, -0.0, 2.5e-7, 1e-6, 12345.6, -np.inf
    assert list(map(format_number, values)) == ["−0.457", "0", "2.5×10⁻⁷", "10⁻⁶", "12346", "−∞"]
    assert format_coordinate(1e-17, (-1, 1)) == "0"
    assert format_coordinate(1000.25, (1000, 1001)) == "1000.25"


@pytest.fixture(scope="module")
def svm():
    svm = cs.nu_svm([[0, 0], [1, 2], [2, 1], [3, 3]], [0, 0, 1, 1], 0.6, offset=True)
    svm.solve()
    return svm


def draw_figures(svm):
    figure = Figure()
    axes = plot.panels(4, figure=figure)
    plot.boundary(svm, ax=axes[0])
    plot.multipliers(svm, ax=axes[1])
    plot.lagrangian(plot.convex_example(), ax=axes[2])
    plot.residuals(cs.certify(svm), ax=axes[3])
    assert_legible(figure)
    return [text for text in figure.findobj(Text) if text.get_text() and text.get_visible()]


@pytest.mark.parametrize("size", [14, 24])
def test_text_follows_the_font_family_and_size(size, svm):
    with mpl.rc_context({"font.family": "serif", "font.size": size, "axes.titlesize": 15}):
        texts = draw_figures(svm)
    assert {text.get_fontname() for text in texts} == {"DejaVu Serif"}
    sizes = {text.get_text(): text.get_fontsize() for text in texts}
    assert (sizes["x₁"], sizes["f₀"], sizes["Verdict: optimal"]) == (size, size, 15)
    assert min(sizes.values()) > 11


def test_pyplot_figures_do_not_modify_rcparams(svm):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    original = dict(mpl.rcParams)
    left, right = plot.primal_dual(svm)
    assert left.figure is right.figure is pyplot.gcf()
    left.figure.savefig(io.BytesIO(), format="svg")
    pyplot.close(left.figure)
    assert dict(mpl.rcParams) == original
