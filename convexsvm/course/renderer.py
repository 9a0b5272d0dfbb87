"""An Agg renderer for repeated frames. Drawing glyphs is otherwise half of a slider's redraw."""

from collections.abc import Hashable

import numpy as np
from matplotlib.backend_bases import GraphicsContextBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontProperties, findfont
from matplotlib.text import Text

from convexsvm._utils.arrays import Array

_MAX_CACHED_TEXTS = 1024
_PADDING = 48  # pixels to the left of, above and below the start of a text that is being cached


class TextCachingRenderer(RendererAgg):
    """Keeps the pixels of each text, such as a title or a tick label, for later frames."""

    def __init__(self, width: int, height: int, dpi: float) -> None:
        super().__init__(width, height, dpi)
        self._strip = RendererAgg(width + _PADDING, 2 * _PADDING, dpi)
        self._images: dict[Hashable, tuple[int, int, Array]] = {}

    def draw_text(
        self,
        gc: GraphicsContextBase,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: bool = False,  # type: ignore[override]
        mtext: Text | None = None,
    ) -> None:
        x, y = round(x), round(y)  # on the pixel grid, a text looks the same at any position
        is_clipped = gc.get_clip_rectangle() is not None or gc.get_clip_path()[0] is not None
        is_large = self.points_to_pixels(prop.get_size_in_points()) > _PADDING / 2
        if angle or ismath or is_clipped or is_large or x < 0:
            super().draw_text(gc, x, y, s, prop, angle, ismath, mtext)
            return
        # The file is part of the key because a generic family depends on rcParams.
        key = s, hash(prop), findfont(prop), gc.get_rgb(), gc.get_antialiased()
        if key not in self._images:
            if len(self._images) >= _MAX_CACHED_TEXTS:
                self._images.clear()
            self._strip.clear()
            self._strip.draw_text(gc, _PADDING, _PADDING, s, prop, 0, mtext=mtext)
            self._images[key] = _crop_image(np.asarray(self._strip.buffer_rgba())[::-1])
        left, bottom, pixels = self._images[key]  # draw_image measures y upwards
        self.draw_image(
            self.new_gc(), x + left - _PADDING, self.height - y + bottom - _PADDING, pixels
        )


def _crop_image(pixels: Array) -> tuple[int, int, Array]:
    """Return the first column and row that are not transparent, and the pixels from there on."""
    is_drawn = pixels[..., 3] > 0
    rows, columns = (np.flatnonzero(is_drawn.any(axis=axis)) for axis in (1, 0))
    if not len(rows):
        return 0, 0, pixels[:1, :1].copy()
    cropped = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return int(columns[0]), int(rows[0]), cropped.copy()
