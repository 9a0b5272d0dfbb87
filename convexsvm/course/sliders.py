"""A figure that is redrawn as a slider moves, and is a static image without a kernel."""

import base64
import io
import os
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imsave
from numpy.typing import ArrayLike

from convexsvm._utils.threads import limit_blas_threads
from convexsvm.course.renderer import TextCachingRenderer
from convexsvm.errors import InputError
from convexsvm.plot.style import format_number, panels

if TYPE_CHECKING:
    from ipywidgets import SelectionSlider

_STATIC_OUTPUT_VARIABLE = "CONVEXSVM_STILL"  # if set in the environment, no widget is displayed
_DPI = 100
# JupyterLab does not save widget state, and reports that as an error when a notebook is reopened.
# This style replaces the error, in the output that precedes it, with an instruction.
_MISSING_WIDGET_STYLE = """<style class="convexsvm-slider">
.jp-OutputArea-child:has(+ * .convexsvm-slider) > .jupyter-widgets:not(:has(*)) {
  font-size: 0;
  &::after { content: "Run this cell to get the slider."; font-size: var(--jp-ui-font-size1) }
}</style>"""


class Slider:
    """A slider that redraws a figure. Make it the last expression of a notebook cell.

    The image is an ordinary output below the widget, so a saved notebook shows it without a
    kernel. An exception in `draw` is displayed in place of the image.

    Parameters
    ----------
    draw : callable
        Called as ``draw(value, axes)``, with a list of new axes.
    name : str
        The label of the slider.
    values : array_like of shape (n,)
        The values that the slider can take.
    start : float, optional
        The slider starts at the value nearest to this. By default, in the middle.
    count : int, default 2
        The number of axes.

    Raises
    ------
    InputError
        If `values` is not a non-empty sequence of finite numbers.

    Examples
    --------
    >>> from convexsvm import plot
    >>> from convexsvm.course import Slider
    >>> def draw(multiplier, axes):
    ...     plot.lagrangian(plot.convex_example(), multiplier, ax=axes[0])
    >>> Slider(draw, "λ", [0, 0.5, 1, 2], start=0.4, count=1)
    Slider at λ = 0.5
    """

    def __init__(
        self,
        draw: Callable[[float, list[Axes]], object],
        name: str,
        values: ArrayLike,
        *,
        start: float | None = None,
        count: int = 2,
    ) -> None:
        grid = np.asarray(values, dtype=float)
        if grid.ndim != 1 or not grid.size or not np.isfinite(grid).all():
            raise InputError(
                f"values must be a non-empty sequence of finite numbers; got {values!r:.60}."
            )
        self._draw, self._name, self._axes_count, self._values = draw, name, count, grid.tolist()
        self._start_index = len(grid) // 2 if start is None else int(np.argmin(abs(grid - start)))
        self._initial_bundle = self._render_bundle(self._values[self._start_index])

    def picture(self, value: float) -> bytes:
        """Render the figure at one value.

        Parameters
        ----------
        value : float
            The first argument of `draw`.

        Returns
        -------
        bytes
            A PNG image.
        """
        figure, png = Figure(dpi=_DPI, facecolor="white"), io.BytesIO()
        with limit_blas_threads():  # they would compete with the browser for the cores
            self._draw(value, panels(self._axes_count, figure=figure))
        renderer = _get_renderer(*figure.canvas.get_width_height())
        renderer.clear()
        figure.draw(renderer)
        pixels = np.asarray(renderer.buffer_rgba())
        imsave(png, pixels, format="png", pil_kwargs={"compress_level": 3})
        return png.getvalue()

    def __repr__(self) -> str:
        return self._initial_bundle["text/plain"]

    def _ipython_display_(self) -> None:
        from IPython.display import DisplayHandle, display

        image = DisplayHandle()

        def redraw(value: float) -> None:
            try:
                bundle = self._render_bundle(value)
            except Exception as error:  # otherwise it is only logged, and the image is stale
                bundle = {"text/plain": f"{type(error).__name__}: {error}"}
            image.update(bundle, raw=True)

        if not os.environ.get(_STATIC_OUTPUT_VARIABLE) and find_spec("ipywidgets"):
            widget = self._create_widget()
            widget.observe(lambda change: redraw(change.new), "value")
            display(widget)
            display({"text/html": _MISSING_WIDGET_STYLE}, raw=True)
        image.display(self._initial_bundle, raw=True)

    def _create_widget(self) -> SelectionSlider:
        from ipywidgets import SelectionSlider

        return SelectionSlider(
            options=[(format_number(value), value) for value in self._values],
            index=self._start_index,
            description=self._name,
            style={"description_width": "initial"},
            layout={"width": "min(36em, 95%)"},
        )

    def _render_bundle(self, value: float) -> dict[str, str]:
        """Return the MIME bundle of the figure at `value`."""
        return {
            "image/png": base64.b64encode(self.picture(value)).decode(),
            "text/plain": f"Slider at {self._name} = {format_number(value)}",
        }


@cache
def _get_renderer(width: int, height: int) -> TextCachingRenderer:
    """Return a shared renderer, whose caches of text metrics and pixels outlive a frame."""
    return TextCachingRenderer(width, height, _DPI)
