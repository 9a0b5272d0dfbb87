import base64
import io

import IPython.display
import numpy as np
import pytest
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.figure import Figure
from matplotlib.image import imread

import convexsvm as cs
from convexsvm import plot
from convexsvm.course import Slider


@pytest.fixture
def svm():
    return cs.nu_svm([[0, 1], [1, 0], [2, 2], [5, 4]], [-1, -1, -1, 1], offset=True)


@pytest.fixture
def slider(svm):
    def draw(nu, axes):
        svm.param_dict["nu"].value = nu
        svm.solve()
        plot.primal_dual(svm, ax=axes)

    return Slider(draw, "ν", [0.1, 0.25, 0.4, 0.9], start=0.26)


@pytest.fixture
def outputs(monkeypatch):
    """The outputs of a mock notebook cell, by display id."""
    outputs = {}

    def record_display(value, *, display_id=None, **options):
        outputs[display_id or len(outputs)] = value

    monkeypatch.delenv("CONVEXSVM_STILL", raising=False)
    monkeypatch.setattr(IPython.display, "display", record_display)
    monkeypatch.setattr(IPython.core.display_functions, "display", record_display)
    return outputs


def get_image(outputs):
    return base64.b64decode([*outputs.values()][-1]["image/png"])


def test_moving_the_slider_updates_an_ordinary_image_output(slider, svm, outputs):
    slider._ipython_display_()
    widget, initial_image = outputs[0], get_image(outputs)
    assert widget.value == 0.25
    widget.value = 0.4
    assert svm.multipliers["alpha"].sum() == pytest.approx(0.4)
    assert initial_image != get_image(outputs) == slider.picture(0.4)


def test_error_replaces_the_image_until_the_next_redraw(slider, outputs):
    slider._ipython_display_()
    outputs[0].value = 0.9
    (message,) = [*outputs.values()][-1].values()
    assert "unbounded" in message or "nu_max" in message
    outputs[0].value = 0.1
    assert get_image(outputs) == slider.picture(0.1)


def test_static_mode_displays_only_the_image(slider, outputs, monkeypatch):
    monkeypatch.setenv("CONVEXSVM_STILL", "1")
    slider._ipython_display_()
    assert len(outputs) == 1
    assert get_image(outputs).startswith(b"\x89PNG")


@pytest.mark.parametrize("values", [[], 3, [0, np.nan], [[0, 1]]])
def test_invalid_values_raise(values):
    with pytest.raises(cs.InputError, match="finite numbers"):
        Slider(print, "C", values)


class SnappingRenderer(RendererAgg):
    def draw_text(self, gc, x, y, *args, **options):
        super().draw_text(gc, round(x), round(y), *args, **options)


def test_redrawn_frames_match_plain_matplotlib():
    def draw(value, axes):
        plot.lagrangian(plot.convex_example(), value, ax=axes[0])
        options = {"transform": axes[0].transAxes, "size": 16}
        axes[0].text(0.9, 0.5, "clipped", clip_on=True, color=(value / 2, 0, 0), **options)
        axes[0].text(value / 2, 0.7, "moves", alpha=value / 2, **options)
        axes[0].text(0.1, 0.1, r"$\lambda$", alpha=value / 2, rotation=30, **options)

    slider = Slider(draw, "λ", [0.5, 1], count=1)
    for value in (0.5, 1, 0.5):
        figure = Figure(dpi=100)
        draw(value, plot.panels(figure=figure))
        renderer = SnappingRenderer(*figure.canvas.get_width_height(), 100)
        figure.draw(renderer)
        actual = imread(io.BytesIO(slider.picture(value)))
        expected = np.asarray(renderer.buffer_rgba()) / 255
        assert abs(actual - expected).max() <= 3 / 255
