"""Classifies a source, for `predict` and `watch`: its answers, its alarms and its report."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from defectfarm.data.defects import defect_names, wafer_keys
from defectfarm.data.exports import check_is_no_input
from defectfarm.data.images import Frame
from defectfarm.data.ingest.sources import Source
from defectfarm.data.preprocessing import Pixels
from defectfarm.errors import UserError
from defectfarm.monitoring.counts import Key
from defectfarm.monitoring.summaries import Summary
from defectfarm.registry import batch
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.outputs import KlarfOptions, output
from defectfarm.registry.predictor import Answers
from defectfarm.results import Answer
from defectfarm.workspace.progress import with_progress

_EXAMPLES = 5
_KEPT = {"label": "str", "confidence": float, "reason": "str"}


@dataclass
class Classification:
    bundle: Bundle
    source: Source
    table: pd.DataFrame
    """The source's rows that are answered."""
    summaries: dict[Key, Summary] = field(default_factory=lambda: defaultdict(Summary))
    _parts: list[pd.DataFrame] = field(default_factory=list)

    def run(
        self, outs: Sequence[Path], options: KlarfOptions, report: Path | None, listed: bool
    ) -> dict[str, Any]:
        source, record = self.source, self.bundle.record
        if report:
            check_is_no_input(report, source.files())
            if report.resolve() in [out.resolve() for out in outs]:
                raise UserError(f"{report} cannot hold both the report and the predictions.")
        held, written = batch.frames_in_memory(source, self.bundle), Counter[str]()
        kept: list[Answer] = []
        problems: list[str] = []
        with ExitStack() as stack:
            writers = [
                stack.enter_context(output(o, source, record, options, written)) for o in outs
            ]
            for rows, answers in self._answered(held):
                self._count(rows, answers)
                for write in writers:
                    write(rows, answers)
                kept += map(Answer, answers) if listed else []
                named = zip(rows.origin.tolist(), answers, strict=True)
                problems += [f"{origin}: {one['error']}" for origin, one in named if "error" in one]
        whole = Summary.total(self.summaries.values())
        result = {
            "version": record.version,
            "notes": list(source.notes),
            "rows": len(self.table),
            "classes": dict(sorted(whole.classes.items())),
            "review": whole.marked + len(problems),
            "problems": problems,
            "alarms": [],
            "groups": [],
            **written,
        }
        if report or whole.images > 1:  # one image is not kept waiting for SciPy
            self._judge(result, report, held)
        return result | ({"predictions": kept} if listed else {})

    def answers(self) -> pd.DataFrame:
        """Each row's label, confidence and reason."""
        return pd.concat(self._parts)

    def _answered(self, held: Mapping[str, Frame]) -> Iterator[batch.Answered]:
        if self.table.empty:  # a clean wafer's table still gets its header
            return iter([(self.table, [])])
        if held or len(self.table) < batch.ROWS_WORTH_RAY:
            parts = batch.answer_here(self.bundle, self.table, held)
        else:
            from defectfarm.farm.predicting import answer_on_ray

            parts = answer_on_ray(self.bundle, self.table)
        return with_progress(parts, len(self.table), "classified", lambda part: len(part[0]))

    def _count(self, rows: pd.DataFrame, answers: Answers) -> None:
        blocks = wafer_keys(rows).where(rows.wafer != "", rows.group)
        columns = (rows.index, blocks, rows.path, rows.page, rows.lot, rows.step, rows.tool)
        cells = zip(answers, *(column.tolist() for column in columns), strict=True)
        for answer, row, block, path, page, *trace in cells:
            if signals := answer.pop("signals"):
                summary = self.summaries[Key(self.bundle.record.version, *trace)]
                summary.add(answer, signals, block, f"{path} {page}", row)
        self._parts.append(pd.DataFrame(answers, rows.index, list(_KEPT)).astype(_KEPT))

    def _judge(
        self, result: dict[str, Any], report: Path | None, held: Mapping[str, Frame]
    ) -> None:
        from defectfarm.monitoring.alarms import FEWEST_IMAGES, Usual, why_no_alarms

        judged = {key: lot for key, lot in self.summaries.items() if lot.images >= FEWEST_IMAGES}
        usual = Usual.of(self.bundle) if judged else None
        findings = {key: usual.findings(lot) for key, lot in judged.items()} if usual else {}
        notes = [why_no_alarms(self.bundle)] if judged and not usual else []
        result["notes"] += notes
        for key, found in findings.items():
            where = {name: value for name, value in key._asdict().items() if value}
            del where["version"]
            result["alarms"] += [alarm._asdict() | where for alarm in found.alarms]
            for group in found.groups:
                examples = self.table.loc[[one.row for one in group.members[:_EXAMPLES]]]
                told = {"images": group.images, "message": group.message}
                result["groups"].append(told | {"examples": defect_names(examples)} | where)
        if report:
            from defectfarm.reports.lot import Classified, lot_report

            by_name = {", ".join(filter(None, key[1:])): found for key, found in findings.items()}
            notes += [f"Alarms need a lot of {FEWEST_IMAGES} images or more."] * (not judged)
            classified = Classified(self.answers(), by_name, notes)
            page = lot_report(self.source, partial(self._pictures, held), classified)
            record = self.bundle.record
            facts = {"Model": f"{record.name}@{record.version}", "Sources": self.source.title}
            facts["Review"] = record.review.sentence(record.calibrated)
            page.write(report, facts)

    def _pictures(self, held: Mapping[str, Frame], rows: pd.DataFrame) -> list[Pixels | None]:
        cut = self.bundle.record.preprocessing
        crops = batch.crops_of(cut, self.table.loc[rows.index], held)
        return [None if isinstance(c, UserError) else cut.side_by_side(c.pixels) for c in crops]
