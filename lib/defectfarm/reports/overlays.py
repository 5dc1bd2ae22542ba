"""Draws several runs' curves over each other."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from defectfarm.evaluation.verdicts import MEASURE_NAMES
from defectfarm.reports.page import Picture
from defectfarm.reports.plots import drawing
from defectfarm.workspace.runs import Run

type Curve = tuple[tuple[str, str], str, pd.Series]
"""The titles of its axes, its name, and its heights."""


def overlays(runs: Sequence[Run]) -> list[Picture]:
    """One picture for each pair of axes."""
    curves = [curve for run in runs for curve in _curves(run)]
    pictures = []
    for titles in dict.fromkeys(titles for titles, _, _ in curves):
        with drawing(f"{titles[1]} by {titles[0]}, as a mean over seeds.") as figure:
            [axes] = figure.axes
            for number, (_, name, heights) in enumerate(c for c in curves if c[0] == titles):
                dashes = ("-", "--", ":")[number // 8 % 3]
                axes.plot(heights, label=name, marker=".", markersize=4, linestyle=dashes)
            axes.set(xlabel=titles[0], ylabel=titles[1])
            axes.grid(alpha=0.25)
            figure.legend(columns=2)
        pictures.append(figure.picture)
    return pictures


def _curves(run: Run) -> Iterator[Curve]:
    stored, overview = {file.name for file in run.folder.children()}, run.overview()
    measure = overview["measure"]
    if "curves.parquet" in stored and measure:
        from defectfarm.evaluation.curves import mean_curves

        rounds = (run.folder / "curves.parquet").read_table()
        titles = "labels", f"{MEASURE_NAMES[measure]} on the {overview['split']} split"
        for arm, curve in mean_curves(rounds[rounds.split == overview["split"]], measure).items():
            yield (
                titles,
                f"{run.id}, {arm}",
                pd.Series([s.mean for s in curve.scores], curve.labels),
            )
    if "trials.parquet" in stored and measure:
        trials = (run.folder / "trials.parquet").read_table().query("state == 'complete'")
        ranks = trials["rank"].to_numpy()
        best = trials.set_index("rank")[measure][np.minimum.accumulate(ranks)]
        yield ("trial", f"best {measure} so far"), run.id, best.set_axis(trials.number)
    if "losses.parquet" in stored:
        losses = (run.folder / "losses.parquet").read_table()
        yield ("pairs", "the cycle's L1 loss"), run.id, losses.groupby("pairs").l1.mean()
