"""The figures of a sweep."""

import pandas as pd
from matplotlib.ticker import MaxNLocator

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
            places = pd.to_numeric(complete[key], errors="coerce")
            if places.dtype == bool or places.nunique() < min(2, complete[key].nunique()):
                places = complete[key].astype(str)
            rows = complete.assign(place=places).dropna(subset="place").sort_values("place")
            if elbow is None:
                axes.plot(rows.place, rows[goal], "o", markersize=4, alpha=0.7)
            else:
                found = (intervals.get(number, Interval(0)) for number in rows.number)
                halves = [0 if one.high is None else one.high - one.mean for one in found]
                axes.errorbar(rows.place, rows[goal], halves, marker="o", markersize=4, capsize=2)
                axes.axvline(elbow, color="C1", linestyle="--")
            axes.set(xlabel=key, ylabel=goal)
            if key in logarithmic and rows.place.dtype.kind == "f" and rows.place.min() > 0:
                axes.set_xscale("log")
                axes.xaxis.set_major_formatter("{x:g}")
                axes.xaxis.set_minor_formatter("")
    return figure.picture


def importance(shares: dict[str, float], goal: str) -> Picture:
    caption = f"How much each parameter tells the best trials' {goal} from the rest, by Optuna."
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
