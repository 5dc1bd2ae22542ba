"""The report of `compare`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from defectfarm.data.datasets import Dataset
from defectfarm.evaluation.detection import Measure, ranking_scores, rate_interval
from defectfarm.evaluation.intervals import Interval, group_weights, over_seeds, paired_difference
from defectfarm.evaluation.metrics import Floats
from defectfarm.reports import detection_plots as plots
from defectfarm.reports.page import Report, Section, Table, comparison, percent
from defectfarm.reports.synthesis import strips

Method = tuple[str, str]
"""A recogniser and an augmentation."""

_METHOD = ["recogniser", "augmentation"]
_HEADER = ["Recogniser", "Augmentation"]
_RANKING = {
    "auroc": "AUROC",
    "recall_at_5pct_false_alarms": "recall at 5% false alarms",
    "recall_at_1pct_false_alarms": "recall at 1% false alarms",
}
_DECISION = {"recall": "Recall", "precision": "Precision", "f1": "F1", "accuracy": "Accuracy"}
_PARTS = 100_000


@dataclass(frozen=True)
class Comparison:
    dataset: Dataset
    margins: pd.DataFrame
    results: pd.DataFrame
    validation: pd.DataFrame
    paper: pd.DataFrame
    measure: Measure
    cheap: list[str]
    real_defects: int
    folds: int | None
    pca: pd.DataFrame
    where: pd.DataFrame
    samples: pd.DataFrame
    added: pd.DataFrame

    def report(self, defect_rate: float) -> Report:
        title = f"Rare defects in {self.dataset.title}"
        if self.results.empty:
            good = self.margins[~self.margins.defective]
            verdict = [
                "There is no recall to report: the test split lacks good or defective images."
            ]
            verdict += [
                f"{_name(method)} flagged {percent((rows.margin > 0).mean())} of good test images."
                for method, rows in good.groupby(_METHOD, sort=False)
            ]
            return Report(title, verdict, list(self._picture_sections()))
        differences = {pair: self._difference(*pair) for pair in self._pairs()}
        verdict = [
            self._headline(),
            *(
                comparison(_name(a), _name(b), gap, _RANKING[self.measure])
                for (a, b), gap in differences.items()
            ),
            *self._empty_handed(),
            *self._protocols_side_by_side(),
        ]
        sections = [
            self._scores_section(),
            Section("ROC curves", [plots.roc_picture(self.margins)]),
            self._line_section(defect_rate),
            *self._picture_sections(),
        ]
        means = self.results.drop(columns="seed").groupby(_METHOD, sort=False).mean()
        metrics = {
            "methods": means.reset_index().to_dict("records"),
            "comparisons": [
                {"method": a, "against": b, **vars(gap)} for (a, b), gap in differences.items()
            ],
        }
        return Report(title, verdict, sections, metrics)

    def _best(self, methods: list[Method]) -> Method:
        """On validation data. Without defects there, the first."""
        if self.validation.empty:
            return methods[0]
        scores = self.validation.groupby(_METHOD)[self.measure].mean()
        return max(methods, key=lambda method: scores.get(method, 0))

    def _methods(self) -> dict[Method, pd.DataFrame]:
        return dict(list(self.results.groupby(_METHOD, sort=False)))

    def _headline(self) -> str:
        methods = self._methods()
        rows = methods[best := self._best(list(methods))]
        alarms = (rows.false_alarms / (rows.false_alarms + rows.passed)).mean()
        chosen = (
            ", the best on validation data," if len(methods) > 1 and len(self.validation) else ""
        )
        return (
            f"From {self.real_defects} defective examples, {_name(best)}{chosen} caught "
            f"{percent(rows.recall.mean())} of {rows.caught.iloc[0] + rows.missed.iloc[0]:,} "
            f"held-out defects with {percent(alarms)} false alarms. "
            f"Its AUROC is {rows.auroc.mean():.3f}."
        )

    def _pairs(self) -> list[tuple[Method, Method]]:
        """Synthesis against the best cheap remedy, that against none, and the recognisers' best."""
        methods, pairs, champions = list(self._methods()), [], []
        for recogniser in self.results.recogniser.unique():
            own = [method for method in methods if method[0] == recogniser]
            champions.append(self._best(own))
            remedies = [method for method in own if method[1] in self.cheap and method[1] != "none"]
            rivals = [self._best(remedies)] if remedies else []
            rivals += [method for method in own if method[1] == "none"]
            pairs += [
                (method, rival) for method in own if method[1] not in self.cheap for rival in rivals
            ]
            pairs += [(rivals[0], rivals[1])] if len(rivals) == 2 else []
        return pairs + [(champions[0], other) for other in champions[1:]]

    def _difference(self, first: Method, second: Method) -> Interval:
        by_seed = self.margins.sort_values("row").groupby([*_METHOD, "seed"])
        seeds = sorted(set.intersection(*(set(self._methods()[m].seed) for m in (first, second))))
        rows = by_seed.get_group((*first, seeds[0])).row
        blocks, groups = np.unique(self.dataset.table.block[rows], return_inverse=True)
        weights = group_weights(len(blocks))[:, groups]

        def resampled(method: Method) -> Floats:
            tables = (by_seed.get_group((*method, seed)) for seed in seeds)
            found = (
                ranking_scores(t.margin.to_numpy(), t.defective.to_numpy(), weights) for t in tables
            )
            return np.stack([scores[self.measure] for scores in found])

        return paired_difference(resampled(first), resampled(second), len(blocks))

    def _empty_handed(self) -> list[str]:
        synthetic = self.added[~self.added.augmentation.isin(self.cheap)]
        failed = synthetic[synthetic.added == 0].groupby("augmentation").seed.nunique()
        return [
            f"{name} had no image that passed the checks in {n} seeds."
            for name, n in failed.items()
        ]

    def _protocols_side_by_side(self) -> Iterator[str]:
        methods = self._methods()
        for method, theirs in self.paper.groupby(_METHOD, sort=False):
            if method[1] not in self.cheap:
                ours = methods[method]
                yield (
                    f"Under the paper's protocol, {_name(method)} has {percent(theirs.f1.mean())} "
                    f"F1 and an AUROC of {theirs.auroc.mean():.3f}; on real defects only, "
                    f"{percent(ours.f1.mean())} and {ours.auroc.mean():.3f}."
                )

    def _scores_section(self) -> Section:
        def table(results: pd.DataFrame, columns: dict[str, str], caption: str) -> Table:
            rows = [
                [*method, str(len(seeds)), *(percent(over_seeds(seeds[key])) for key in columns)]
                for method, seeds in results.groupby(_METHOD, sort=False)
            ]
            return Table([*_HEADER, "Seeds", *columns.values()], rows, caption)

        def counts(results: pd.DataFrame, caption: str) -> Table:
            means = results.groupby(_METHOD, sort=False)[
                ["caught", "missed", "false_alarms", "passed"]
            ].mean()
            rows = [
                [*method, *(f"{round(n, 1):g}" for n in row)] for method, row in means.iterrows()
            ]
            return Table(
                [*_HEADER, "Caught (TP)", "Missed (FN)", "False alarms (FP)", "Passed (TN)"],
                rows,
                caption,
            )

        held_out = f"{self.folds}-fold cross-validation" if self.folds else "the test split"
        blocks: list[str | Table] = [
            f"On {held_out}, which no generator or threshold has seen. Defective is positive. "
            "± is half of the 95% interval over seeds, in points.",
            table(self.results, _RANKING, "At any threshold"),
            table(self.results, _DECISION, "At each method's own threshold (the paper's Table 2)"),
            counts(self.results, "Confusion matrices (the paper's Tables 3 and 4)"),
        ]
        if len(self.paper):
            blocks += [
                "The paper splits after synthesis. Its test defects are then nearly all synthetic, "
                "and the generator has seen the rest, so a model can win by spotting artefacts. "
                "Trust the figures above.",
                table(
                    self.paper, {"auroc": "AUROC"} | _DECISION, "Table 2 under the paper's protocol"
                ),
                counts(self.paper, "Tables 3 and 4 under the paper's protocol"),
            ]
        return Section("Scores", blocks)

    def _line_section(self, defect_rate: float) -> Section:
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
            for method, r in self._methods().items()
        ]
        text = (
            f"Of {_PARTS:,} parts, {defects:,.0f} are defective (defect_rate={defect_rate:.2g}). "
            "The 95% intervals allow for how few images were tested."
        )
        return Section("On the line", [text, Table([*_HEADER, "Escapes", "False alarms"], rows)])

    def _picture_sections(self) -> Iterator[Section]:
        if len(self.where):
            method, shown = next(iter(self.where.groupby(_METHOD, sort=False)))
            text = (
                f"{_name(method)}, first seed: defects from the clearest to the faintest, then the "
                "most suspect good images. Each has its distance from the threshold."
            )
            yield Section("Where the defect is", [text, plots.where_gallery(shown)])
        if len(self.pca):
            text = (
                "Training images of the first seed. Training labels gave the clusters their names."
            )
            methods = self.pca.groupby(_METHOD, sort=False)
            yield Section(
                "Clusters",
                [text, *(plots.named_pca_picture(p, f"{_name(m)}.") for m, p in methods)],
            )
        if len(self.samples):
            first = self.samples.drop_duplicates(["arm", "caption"])
            yield Section("Synthetic defects", [strips(rows) for _, rows in first.groupby("arm")])


def _name(method: Method) -> str:
    recogniser, augmentation = method
    return f"{recogniser} with {'no augmentation' if augmentation == 'none' else augmentation}"
