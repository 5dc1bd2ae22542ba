"""The report of `synthesize`."""

import pandas as pd

from defectfarm.data.store.datasets import Dataset
from defectfarm.reports.page import Picture, Report, Section, Strips, Table
from defectfarm.reports.plots import drawing
from defectfarm.synthesis.checks import OUTCOMES
from defectfarm.synthesis.cyclegan.config import CycleGanConfig
from defectfarm.synthesis.cyclegan.model import LOSSES

_CYCLE = {"psnr": "PSNR (dB)", "ssim": "SSIM", "lpips": "LPIPS", "uqi": "UQI", "vif": "VIF"}


def synthesis_report(
    dataset: Dataset,
    generator: CycleGanConfig | None,
    metrics: pd.DataFrame,
    losses: pd.DataFrame,
    samples: pd.DataFrame,
    stored: list[str],
) -> Report:
    """Without a `generator`, the defects were transplanted."""
    counts = {name: int(metrics[name].sum()) for name in OUTCOMES}
    advice = (
        "Train for more generator.pairs, or lower generator.alpha."
        if generator
        else "The defects were not found in their images. Try method=cyclegan."
    )
    verdict = [
        f"{counts['kept']:,} of {sum(counts.values()):,} synthetic defects passed the checks: "
        f"{counts['copied']:,} copied their input, {counts['memorised']:,} memorised a real defect "
        f"and {counts['collapsed']:,} were too alike.",
        f"They are stored as {', '.join(stored)}. Look at them below; only `compare` can show "
        "whether they help on real defects."
        if stored
        else f"No data set was stored. {advice}",
    ]
    features = "VGG16 features" if generator and generator.beta else "32 px thumbnails"
    cycle: list[str | Table] = [
        "Good images after the whole cycle, against their originals. A generator that copies "
        "scores best here, so these say nothing of the defects.",
        _table(metrics, _CYCLE),
    ]
    sections = [
        *(
            Section(
                f"{label}, seed {seed}",
                [strips(rows), *([_losses(losses, label, seed)] if generator else [])],
            )
            for (label, seed), rows in samples.groupby(["label", "seed"])
        ),
        Section(
            "Checks",
            [
                "Only kept images are stored. Variety is the spread of the made images over that "
                "of their sources.",
                _table(
                    metrics,
                    {
                        "real_defects": "Real defects",
                        **{n: n.capitalize() for n in OUTCOMES},
                        "variety": "Variety",
                    },
                ),
            ],
        ),
        Section(
            "Image quality",
            [
                *(cycle if generator else []),
                f"KID to real defects, on {features}. Lower is nearer, and made images should be "
                "nearer than the good ones that they came from. Few defects make it noisy.",
                _table(
                    metrics, {"kid": "Made", "kid_of_good": "Good", "kid_against": "Defects from"}
                ),
            ],
        ),
    ]
    title = f"Synthetic defects for {dataset.title}"
    return Report(title, verdict, sections, counts | {"datasets": stored})


def strips(samples: pd.DataFrame) -> Strips:
    return Strips([Picture.of(row.file, "png", row.caption) for row in samples.itertuples()])


def _table(metrics: pd.DataFrame, columns: dict[str, str]) -> Table:
    def text(value: object) -> str:
        return "–" if pd.isna(value) else f"{value:.3f}" if isinstance(value, float) else str(value)

    rows = metrics[["label", "seed", *columns]].itertuples(index=False)
    return Table(["Class", "Seed", *columns.values()], [[*map(text, row)] for row in rows])


def _losses(losses: pd.DataFrame, label: str, seed: int) -> Picture:
    losses = losses[(losses.label == label) & (losses.seed == seed)]
    smooth = losses[["pairs", *LOSSES]].groupby(losses.pairs * 60 // losses.pairs.max()).mean()
    with drawing(
        "Weighted losses, summed over both directions.", columns=len(LOSSES), height=1.9
    ) as figure:
        for axes, name in zip(figure.axes, LOSSES, strict=True):
            axes.plot(smooth.pairs, smooth[name])
            axes.set(title=name, xlabel="pairs", ylim=(0, None))
    return figure.picture
