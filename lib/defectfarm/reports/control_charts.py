"""A model's signals in use over time, between the limits of its usual lots."""

from collections.abc import Callable, Mapping
from datetime import datetime

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from defectfarm.evaluation.shifts import Reference
from defectfarm.monitoring.alarms import Usual
from defectfarm.monitoring.summaries import Summary
from defectfarm.reports.page import Picture
from defectfarm.reports.plots import panels

_ERRORS = 3
_MOST_CLASSES = 9


def control_charts(periods: Mapping[datetime, Summary], usual: Usual) -> Picture:
    signals: dict[str, tuple[Reference, float, Callable[[Summary], float]]] = {
        "marked for review, %": (usual.marked, 100, lambda period: period.marked),
        "mean grey": (usual.brightness, 255, lambda period: period.brightness),
        "fine detail, logarithm": (usual.detail, 1, lambda period: period.detail),
    }
    for name in sorted(usual.classes, key=lambda name: -usual.classes[name].mean)[:_MOST_CLASSES]:
        signals[f"{name}, %"] = usual.classes[name], 100, _count_of(name)
    times, summaries = np.array(list(periods)), list(periods.values())
    caption = f"Times are UTC. The bars reach {_ERRORS} standard errors from the usual value."
    with panels(caption, len(signals), height=2.1) as figure:
        for axes, (title, (reference, unit, total)) in zip(
            figure.axes, signals.items(), strict=True
        ):
            found = np.array([unit * total(one) / one.images for one in summaries])
            errors = [
                reference.error(one.images, one.block_size(usual.block_size)) for one in summaries
            ]
            limits = unit * (reference.mean + _ERRORS * np.outer([-1, 1], errors))
            limits = limits.clip(0, unit) if unit > 1 else limits
            axes.vlines(times, *limits, color="#d8dde5", lw=5)
            axes.axhline(unit * reference.mean, color="#566070", lw=0.8)
            axes.plot(times, found, ".-")
            is_out = (found < limits[0]) | (found > limits[1])
            axes.plot(times[is_out], found[is_out], "X", color="C3")
            margin = np.timedelta64(30, "m").item()
            axes.set(title=title, xlim=(times.min() - margin, times.max() + margin))
            axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=5))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return figure.picture


def _count_of(name: str) -> Callable[[Summary], float]:
    return lambda period: period.classes[name]
