"""The sections of a comparison's report."""

from collections.abc import Iterator

import pandas as pd

from defectfarm.evaluation.detection import METHOD, method_name, rate_interval
from defectfarm.evaluation.intervals import over_seeds
from defectfarm.evaluation.verdicts import RANKING_NAMES, percent
from defectfarm.reports import detection_plots as plots
from defectfarm.reports.page import Section, Table
from defectfarm.reports.synthesis import strips

_HEADER = ["Detector", "Augmentation"]
_DECISION = {"recall": "Recall", "precision": "Precision", "f1": "F1", "accuracy": "Accuracy"}
_PARTS = 100_000


def scores_section(results: pd.DataFrame, paper: pd.DataFrame, folds: int | None) -> Section:
    def table(results: pd.DataFrame, columns: dict[str, str], caption: str) -> Table:
        rows = [
            [*method, str(len(seeds)), *(percent(over_seeds(seeds[key])) for key in columns)]
            for method, seeds in results.groupby(METHOD, sort=False)
        ]
        return Table([*_HEADER, "Seeds", *columns.values()], rows, caption)

    def counts(results: pd.DataFrame, caption: str) -> Table:
        means = results.groupby(METHOD, sort=False)[
            ["caught", "missed", "false_alarms", "passed"]
        ].mean()
        rows = [[*method, *(f"{round(n, 1):g}" for n in row)] for method, row in means.iterrows()]
        return Table(
            [*_HEADER, "Caught (TP)", "Missed (FN)", "False alarms (FP)", "Passed (TN)"],
            rows,
            caption,
        )

    held_out = f"{folds}-fold cross-validation" if folds else "the test split"
    blocks: list[str | Table] = [
        f"On {held_out}, which no generator or threshold has seen. Defective is positive. "
        "± is half of the 95% interval over seeds, in points.",
        table(results, RANKING_NAMES, "At any threshold"),
        table(results, _DECISION, "At each method's own threshold (the paper's Table 2)"),
        counts(results, "Confusion matrices (the paper's Tables 3 and 4)"),
    ]
    if len(paper):
        blocks += [
            "The paper splits after synthesis. Its test defects are then nearly all synthetic, "
            "and the generator has seen the rest, so a model can win by spotting artefacts. "
            "Trust the figures above.",
            table(paper, {"auroc": "AUROC"} | _DECISION, "Table 2 under the paper's protocol"),
            counts(paper, "Tables 3 and 4 under the paper's protocol"),
        ]
    return Section("Scores", blocks)


def roc_section(margins: pd.DataFrame) -> Section:
    return Section("ROC curves", [plots.roc_picture(margins)])


def line_section(results: pd.DataFrame, defect_rate: float) -> Section:
    def scaled(counts: pd.Series, others: pd.Series, parts: float) -> str:
        rate = rate_interval(counts.to_numpy(), int(counts.iloc[0] + others.iloc[0]))
        mean, low, high = (f"{parts * value:,.0f}" for value in vars(rate).values())
        return f"{mean} ({low} to {high})"

    defects = _PARTS * defect_rate
    rows = [
        [
            *method,
            scaled(r.missed, r.caught, defects),
            scaled(r.false_alarms, r.passed, _PARTS - defects),
        ]
        for method, r in results.groupby(METHOD, sort=False)
    ]
    text = (
        f"Of {_PARTS:,} parts, {defects:,.0f} are defective (defect_rate={defect_rate:.2g}). "
        "The 95% intervals allow for how few images were tested."
    )
    return Section("On the line", [text, Table([*_HEADER, "Escapes", "False alarms"], rows)])


def picture_sections(
    where: pd.DataFrame, pca: pd.DataFrame, samples: pd.DataFrame
) -> Iterator[Section]:
    if len(where):
        method, shown = next(iter(where.groupby(METHOD, sort=False)))
        text = (
            f"{method_name(method)}, first seed: defects from the clearest to the faintest, then "
            "the most suspect good images. Each has its distance from the threshold."
        )
        yield Section("Where the defect is", [text, plots.where_gallery(shown)])
    if len(pca):
        text = "Training images of the first seed. Training labels gave the clusters their names."
        methods = pca.groupby(METHOD, sort=False)
        yield Section(
            "Clusters",
            [text, *(plots.named_pca_picture(p, f"{method_name(m)}.") for m, p in methods)],
        )
    if len(samples):
        first = samples.drop_duplicates(["arm", "caption"])
        yield Section("Synthetic defects", [strips(rows) for _, rows in first.groupby("arm")])
