"""A chart's frame and colours: light or dark, wide or narrow, as the browser asks for it.

Charts are PNG, so that their size does not grow with the data, and they need no inline style.
"""

import io
import threading
from collections.abc import Mapping
from typing import NamedTuple, Self

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from starlette.responses import Response


class Colours(NamedTuple):
    text: str
    grid: str
    used: str
    lesser: str
    limit: str
    event: str


LIGHT = Colours("#3d4757", "#e3e7ed", "#0b6bcb", "#9cc7f2", "#a85d00", "#c0262d")
DARK = Colours("#c3cad6", "#2e3745", "#62adff", "#3a5f8a", "#f2b04d", "#ff8585")
# In inches: the width, and the height of one panel. parts.html has the same shapes.
WIDE, NARROW = (10.5, 2.5), (3.6, 2.3)
_DRAWING = threading.Lock()  # matplotlib's caches are not safe among threads


class Canvas:
    def __init__(self, query: Mapping[str, str], panels: int) -> None:
        self.colours = DARK if "dark" in query else LIGHT
        self.is_narrow = "narrow" in query
        width, height = NARROW if self.is_narrow else WIDE
        self._figure = Figure(figsize=(width, height * panels), layout="constrained")
        self._count = panels

    def __enter__(self) -> Self:
        _DRAWING.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        _DRAWING.release()

    def panels(self) -> list[Axes]:
        return list(self._figure.subplots(self._count, sharex=True, squeeze=False).flat)

    def response(self) -> Response:
        text, size = self.colours.text, 8 if self.is_narrow else 9
        for panel in self._figure.axes:
            panel.set_ylim(0, panel.dataLim.y1 * 1.1 if panel.dataLim.y1 > 0 else 1)
            panel.set_axisbelow(True)
            panel.grid(axis="y", color=self.colours.grid)
            panel.spines[:].set_visible(False)
            panel.tick_params(colors=text, length=0, labelsize=size)
            for axis in panel.xaxis, panel.yaxis:
                axis.label.set(color=text, size=size)
            panel.legend(
                loc="lower left",
                bbox_to_anchor=(0, 1),
                ncols=2 if self.is_narrow else 6,
                frameon=False,
                borderaxespad=0,
                borderpad=0.2,
                columnspacing=1.2,
                handlelength=1.5,
                fontsize=size,
                labelcolor=text,
            )
        image = io.BytesIO()
        self._figure.savefig(
            image, format="png", dpi=250 if self.is_narrow else 170, transparent=True
        )
        return Response(image.getvalue(), media_type="image/png")
