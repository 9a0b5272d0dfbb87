"""The figures of the HTML report, as inline SVG images."""

import base64
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from convexsvm import plot
from convexsvm.cli.results import Result
from convexsvm.plot.style import format_label

# The ν bounds figure solves for many ν, so it is drawn only up to this many entries of X or K.
_MAX_SWEEP_MATRIX_SIZE = 50_000


@dataclass(frozen=True)
class Image:
    data_url: str
    caption: str


def render_figures(result: Result) -> Iterator[Image]:
    """Yield each figure that applies to `result`."""
    svm = result.svm
    if result.support is not None:
        axis_labels = result.source_map.samples.feature_names if svm.X.shape[1] == 2 else None
        caption = (
            "The samples. With w = 0, f is constant and there is no decision boundary."
            if result.is_constant
            else "The decision boundary f = 0 and its margins."
        )
        yield _render_image(partial(plot.boundary, svm), caption, axis_labels)
        yield _render_image(
            partial(plot.multipliers, svm),
            "Each sample's α against its margin. By complementary slackness they lie on one step.",
        )
        if svm.has_nu_range and svm.matrix_size <= _MAX_SWEEP_MATRIX_SIZE:
            yield _render_image(partial(plot.nu_bounds, svm), "The two bounds on ν, as ν varies.")
    if result.certificate.checks:
        yield _render_image(
            partial(plot.residuals, result.certificate),
            "Each check's residual against its tolerance.",
        )


def _render_image(
    draw: Callable[..., Axes], caption: str, axis_labels: Sequence[str] | None = None
) -> Image:
    figure, svg = Figure(), BytesIO()
    ax = draw(ax=plot.panels(figure=figure)[0])
    if axis_labels is not None:
        ax.set(xlabel=format_label(axis_labels[0]), ylabel=format_label(axis_labels[1]))
    # Fixed element ids and no date make the output reproducible.
    with mpl.rc_context({"svg.hashsalt": "convexsvm", "svg.fonttype": "path"}):
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    return Image("data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(), caption)
