"""Figures in the report's style."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from defectfarm.reports.page import COLOURS, Picture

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

    def legend(self) -> None:
        """One for all panels, from the first."""
        first = self.axes[0]
        first.figure.legend(*first.get_legend_handles_labels(), loc="outside upper center", ncols=4)


@contextmanager
def drawing(
    caption: str, columns: int = 1, rows: int = 1, height: float = 3.4
) -> Iterator[Drawing]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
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
