"""The figures of a sweep."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

from defectfarm.evaluation.intervals import Interval
from defectfarm.reports.page import Picture
from defectfarm.reports.plots import drawing, panels


def history(trials: pd.DataFrame, goal: str, way: str) -> Picture:
    with drawing("Each trial's validation score, and the best so far.", height=2.8) as figure:
        [axes] = figure.axes
        complete, pruned = (trials[trials.state == state] for state in ("complete", "pruned"))
        axes.plot(complete.number, complete[goal], "o", markersize=4, label="complete")
        best = complete[goal].cummax() if way == "max" else complete[goal].cummin()
        axes.step(complete.number, best, where="post", label="best so far")
        if len(pruned):
            axes.plot(pruned.number, pruned[goal], "x", color="grey", label="stopped early")
        axes.set(xlabel="trial", ylabel=goal)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        figure.legend()
    return figure.picture


def by_parameter(
    complete: pd.DataFrame,
    keys: list[str],
    goal: str,
    logarithmic: list[str],
    intervals: dict[int, Interval],
    elbow: float | None,
) -> Picture:
    caption = "Complete trials."
    if elbow is not None:
        caption += " Bars are 95% intervals over seeds or folds, and the dashed line is the elbow."
    with panels(caption, len(keys), height=2.8) as figure:
        for axes, key in zip(figure.axes, keys, strict=True):
            rows = complete.assign(place=_places(axes, complete[key], key in logarithmic))
            if elbow is None:
                axes.plot(rows.place, rows[goal], "o", markersize=4, alpha=0.7)
            else:
                found = (intervals.get(number, Interval(0)) for number in rows.number)
                halves = [0 if one.high is None else one.high - one.mean for one in found]
                axes.errorbar(rows.place, rows[goal], halves, fmt="o", markersize=4, capsize=2)
                curve = rows[_numbers(rows[key]).notna()].groupby("place")[goal].mean()
                axes.plot(curve.index, curve, color="C0")
                axes.axvline(elbow, color="C1", linestyle="--")
            axes.set(xlabel=key, ylabel=goal)
    return figure.picture


def _numbers(values: pd.Series) -> pd.Series:
    return values.map(lambda value: value if type(value) in (int, float) else np.nan).astype(float)


def _places(axes: Axes, values: pd.Series, is_logarithmic: bool) -> pd.Series:
    """Lays out the x axis: numbers at their values, and then a place for each word."""
    numbers = _numbers(values)
    words = values[numbers.isna()].map(lambda value: "unset" if pd.isna(value) else str(value))
    low, high = (numbers.min(), numbers.max()) if numbers.notna().any() else (0, 0)
    steps = np.arange(1, words.nunique() + 1)
    if is_logarithmic and 0 < low < high:
        axes.set_xscale("log")
        axes.minorticks_off()
        locator = LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,), numticks=6)
        ticks, beyond = locator.tick_values(low, high), high * (high / low) ** (steps / 4)
    else:
        ticks = MaxNLocator(4, integer=bool((numbers.dropna() % 1 == 0).all())).tick_values(
            low, high
        )
        beyond = high + ((high - low) / 4 or 1) * steps
    inside = [tick for tick in ticks if low <= tick <= high]
    ends = sorted({low, high}) if numbers.notna().any() else []
    shown = inside if len(inside) > 1 else ends
    places = dict(zip(sorted(words.unique()), beyond, strict=True))
    axes.set_xticks([*shown, *places.values()], [*(f"{tick:.4g}" for tick in shown), *places])
    return numbers.fillna(words.map(places).astype(float))


def importance(shares: dict[str, float], goal: str) -> Picture:
    caption = f"Each parameter's share of the differences in {goal}, by a random forest."
    with drawing(caption, height=0.6 + 0.3 * len(shares)) as figure:
        figure.axes[0].barh(list(shares)[::-1], list(shares.values())[::-1])
    return figure.picture


def front(complete: pd.DataFrame, goals: list[str]) -> Picture:
    with panels("No trial beats one on the front in every objective.", len(goals) - 1) as figure:
        for axes, other in zip(figure.axes, goals[1:], strict=True):
            for on_front, rows in complete.groupby("on_front"):
                label, colour = ("on the front", "C1") if on_front else ("behind it", "C0")
                axes.plot(rows[other], rows[goals[0]], "o", color=colour, markersize=4, label=label)
            axes.set(xlabel=other, ylabel=goals[0])
        figure.legend()
    return figure.picture
