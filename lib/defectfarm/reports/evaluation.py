"""The report of `evaluate`, and the tables that the command prints too."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from defectfarm.evaluation.intervals import Interval
from defectfarm.evaluation.verdicts import MEASURE_NAMES, points
from defectfarm.reports.confusion import confusion_blocks
from defectfarm.reports.page import Report, Section, Table

_RATES = {
    "precision": "Precision",
    "recall": "Recall",
    "automatic_share": "Automatic",
    "automatic_precision": "Purity",
    "escapes": "Escapes",
}
_MEANINGS = (
    "Of the answers that name a class, precision is the share that is right, and automatic the "
    "share that is not marked for review. Purity is the precision of those. Escapes are the "
    "class's defects that pass automatically as another. Brackets hold 95% intervals."
)


def classes_table(result: Mapping[str, Any]) -> Table:
    rows = [
        [name, f"{own['support']:,}", *(_rate(own, key) for key in _RATES)]
        for name, own in result["classes"].items()
    ]
    return Table(["Class", "Images", *_RATES.values()], rows)


def _rate(figures: Mapping[str, Any], key: str) -> str:
    if figures[key] is None:
        return "–"
    low, high = figures[f"{key}_interval"]
    return f"{figures[key]:.1%} ({100 * low:.0f}–{100 * high:.0f})"


def evaluation_report(result: Mapping[str, Any]) -> Report:
    sections = _sections(result, "")
    if rival := result.get("against"):
        rows = [
            [
                MEASURE_NAMES[name],
                *(f"{one['metrics'][name]:.1%}" for one in (result, rival)),
                points(Interval(**lead)),
            ]
            for name, lead in rival["lead"].items()
        ]
        rows += [
            [title, *(_rate(one["automatic"], key) for one in (result, rival)), ""]
            for key, title in (("share", "handled automatically"), ("precision", "their precision"))
        ]
        beside = Table(["", "This model", "The rival", "Difference"], rows)
        sections = [Section("Beside the rival", [beside]), *sections]
        sections += _sections(rival, ", for the rival")
    return Report(f"{result['model']} on {result['dataset']}", result["verdict"], sections)


def _sections(result: Mapping[str, Any], whose: str) -> list[Section]:
    counts = np.array([list(row.values()) for row in result["confusion"].values()])
    return [
        Section(f"Each class{whose}", [_MEANINGS, classes_table(result)]),
        Section(f"Confusion matrix{whose}", confusion_blocks(list(result["confusion"]), counts)),
    ]
