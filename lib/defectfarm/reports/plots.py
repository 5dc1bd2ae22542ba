"""Figures in the report's style."""

import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from defectfarm.reports.page import COLOURS, Picture

_UNNAMED = re.compile(r"_child\d+|_nolegend_|")
_ONE_AT_A_TIME = threading.Lock()
"""The style is global, and the console draws in several threads."""
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser draws the text, in whatever script it is
    "text.parse_math": False,  # users' names stay text
}


@dataclass
class Drawing:
    axes: list[Axes]
    picture: Picture = Picture("", "")
    """Set once the `with` block ends."""

    def legend(self, columns: int = 4, scale: float = 1) -> None:
        """One for all panels. Matplotlib by itself would hide a name that starts with `_`."""
        drawn = (artist for axes in self.axes for artist in (*axes.lines, *axes.collections))
        named = {str(artist.get_label()): artist for artist in drawn}
        shown = {name: artist for name, artist in named.items() if not _UNNAMED.fullmatch(name)}
        self.axes[0].figure.legend(
            shown.values(), shown, loc="outside upper center", ncols=columns, markerscale=scale
        )


@contextmanager
def drawing(
    caption: str, columns: int = 1, rows: int = 1, height: float = 3.4
) -> Iterator[Drawing]:
    with _ONE_AT_A_TIME, matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((10, height * rows), layout="constrained")
        result = Drawing(list(figure.subplots(rows, columns, squeeze=False).flat))
        yield result
        figure.savefig(
            file := io.BytesIO(), format="svg", dpi=160, metadata={"Date": None, "Creator": None}
        )
    result.picture = Picture.of(file.getvalue(), "svg+xml", caption)


@contextmanager
def panels(caption: str, count: int, height: float = 3.2) -> Iterator[Drawing]:
    """Exactly `count` axes, three to a row."""
    columns = min(count, 3)
    with drawing(caption, columns, -(-count // columns), height) as figure:
        while len(figure.axes) > count:
            figure.axes.pop().remove()
        yield figure
