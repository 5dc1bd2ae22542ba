"""The report of a lot: its alarms, a Pareto of its classes, its wafers and its galleries."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from defectfarm.data.borders import Border
from defectfarm.data.defects import defect_names, positions, wafer_keys
from defectfarm.data.frames import read_frame
from defectfarm.data.ingest.sources import Source
from defectfarm.data.preprocessing import Pixels, Position, Preprocessing
from defectfarm.errors import UserError
from defectfarm.monitoring.alarms import FALSE_ALARM_RATE, FEWEST_IMAGES, Findings
from defectfarm.monitoring.wafer_clusters import inspections
from defectfarm.reports.page import Bar, Gallery, Picture, Report, Section, Table
from defectfarm.reports.wafer_map import palette
from defectfarm.reports.wafers import wafer_sections
from defectfarm.wording import counted

_A_GALLERY = 16
_MOST_GALLERIES = 60
_SIDE = 128

type Crops = Callable[[pd.DataFrame], Sequence[Pixels | None]]
"""A picture for each of some rows, where there is one."""


@dataclass(frozen=True)
class Classified:
    answers: pd.DataFrame
    """`label`, `confidence` and `reason`, for the source's rows that have an image."""
    findings: Mapping[str, Findings] = field(default_factory=dict)
    """By lot."""
    notes: Sequence[str] = ()


def lot_report(
    source: Source, crops: Crops, classified: Classified | None = None, eps: float | None = None
) -> Report:
    """Without a model's answers, the classes are the source's own."""
    table = source.table.assign(confidence=np.nan, reason="")
    if classified:
        answers = classified.answers.reindex(table.index)
        table = table.assign(**answers).fillna({"label": "", "reason": ""})
    wafers = set(wafer_keys(table).unique()) - {""}
    empty = [name for name in dict.fromkeys(source.wafers) if name not in wafers]
    repeating, of_wafers = wafer_sections(inspections(table, eps), empty, palette(table.label))
    on_wafers = f" on {counted(len(wafers) + len(empty), 'wafer')}" if wafers or empty else ""
    verdict = [f"{counted(len(table), 'defect')}{on_wafers}."]
    sections = [_pareto(table, bool(classified)), *of_wafers] if len(table) else of_wafers
    wanted = {}
    if classified:
        verdict = [f"{verdict[0]} {_handled(table)}", *_alarm_sentences(classified)]
        sections.insert(0, _alarms(classified))
        wanted = _for_review(table, classified)
    wanted |= _of_classes(table[(table.image != "") & (table.label != "")])
    lots = sorted(set(table.lot.unique()) - {""})
    title = f"Lot {lots[0]}" if len(lots) == 1 else counted(len(lots), "lot") if lots else "Defects"
    return Report(title, verdict + repeating, sections + _galleries(wanted, crops))


def _handled(table: pd.DataFrame) -> str:
    marked, failed = (table.reason != "").sum(), (table.reason == "error").sum()
    automatic = ((table.label != "") & (table.reason == "")).sum()
    text = f"Classified automatically: {automatic:,}. Marked for review: {marked:,}."
    return text + f" Of those, {failed:,} could not be read." * bool(failed)


def _alarm_sentences(classified: Classified) -> list[str]:
    is_one = len(classified.findings) == 1
    raised = [
        f"Alarm{'' if is_one else f' in {lot}'}: {alarm.message}"
        for lot, found in classified.findings.items()
        for alarm in found.alarms
    ]
    return raised or list(classified.notes) or ["No alarm was raised."]


def _alarms(classified: Classified) -> Section:
    rows = [
        [lot or "–", alarm.kind.replace("_", " "), alarm.message]
        for lot, found in classified.findings.items()
        for alarm in found.alarms
    ]
    rule = (
        f"Each lot of {FEWEST_IMAGES} images or more is compared with the model's validation "
        f"split. At most {FALSE_ALARM_RATE:.0%} of usual lots raise an alarm."
    )
    raised = Table(["Lot", "Kind", "Alarm"], rows, is_text=True) if rows else "There are none."
    return Section("Alarms", list(classified.notes) or [rule, raised])


def _pareto(table: pd.DataFrame, has_reviews: bool) -> Section:
    by_class = (table.reason != "").groupby(table.label).agg(["size", "sum"])
    by_class = by_class.sort_values("size", ascending=False, kind="stable")
    rows: list[list[str | Bar]] = [
        [
            str(name) or "(no class)",
            f"{count:,}",
            Bar(f"{count / len(table):.1%}", count / by_class["size"].max()),
            f"{so_far / len(table):.1%}",
            *[f"{marked:,}"] * has_reviews,
        ]
        for (name, count, marked), so_far in zip(
            by_class.itertuples(), by_class["size"].cumsum(), strict=True
        )
    ]
    header = ["Class", "Defects", "Share", "Cumulative", *["For review"] * has_reviews]
    return Section("Pareto of classes", [Table(header, rows)])


def _for_review(table: pd.DataFrame, classified: Classified) -> dict[str, pd.DataFrame]:
    groups = [group for found in classified.findings.values() for group in found.groups]
    wanted = {
        f"Unfamiliar group {number}: {group.message}": table.loc[[one.row for one in group.members]]
        for number, group in enumerate(groups, 1)
    }
    grouped = [one.row for group in groups for one in group.members]
    others = table[(table.reason != "") & (table.label != "")].drop(grouped, errors="ignore")
    return wanted | ({f"{'Others for' if groups else 'For'} review": others} if len(others) else {})


def _of_classes(defects: pd.DataFrame) -> dict[str, pd.DataFrame]:
    groups = sorted(defects[defects.reason == ""].groupby("label"), key=lambda pair: -len(pair[1]))
    return {f"Class {name}": rows for name, rows in groups[:_MOST_GALLERIES]}


def _galleries(wanted: Mapping[str, pd.DataFrame], crops: Crops) -> list[Section]:
    """Each shows a random sample, since the surest answers would flatter a class."""
    if not wanted:
        return []
    samples = [rows.sample(min(len(rows), _A_GALLERY), random_state=0) for rows in wanted.values()]
    shown = pd.concat(samples)
    found = iter(zip(crops(shown), _captions(shown), strict=True))
    sections = []
    for (title, rows), sample in zip(wanted.items(), samples, strict=True):
        own = [next(found) for _ in range(len(sample))]
        if pictures := [Picture.of_pixels(crop, text) for crop, text in own if crop is not None]:
            text = [f"{len(pictures)} of {len(rows):,}, at random."] * (len(pictures) < len(rows))
            sections.append(Section(title, [*text, Gallery(pictures)]))
    return sections


def _captions(rows: pd.DataFrame) -> list[str]:
    answers = (
        "" if np.isnan(confidence) else f"{label}, {confidence:.0%}\n"
        for label, confidence in zip(rows.label, rows.confidence, strict=True)
    )
    return [answer + name for answer, name in zip(answers, defect_names(rows), strict=True)]


def own_pictures(border: Border, rows: pd.DataFrame) -> list[Pixels | None]:
    """Without a model to say how, each is cut around its position and scaled by its own range."""

    def picture(path: str, page: int, place: Position | None) -> Pixels | None:
        with suppress(UserError):
            frame = read_frame(path, page).frame
            cut = Preprocessing(
                crop=_SIDE if place else None,
                size=_SIDE,
                channels=frame.shape[2],
                levels=(np.nanmin(frame), np.nanmax(frame)),
                border=border,
            )
            return cut.side_by_side(cut.apply(frame, place))
        return None

    return [*map(picture, rows.path, rows.page, positions(rows))]
