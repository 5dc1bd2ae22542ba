"""A batch goes out as a CSV file with its images, and comes back with its labels."""

import getpass
from collections import Counter
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd
import torch

from defectfarm.console.campaign import Campaign
from defectfarm.console.event_log import Event, EventLog
from defectfarm.console.pictures import Pictures
from defectfarm.console.query_selector import QuerySelector
from defectfarm.data import images
from defectfarm.data.defects import defect_names
from defectfarm.data.exports import drafted, table_writer, without_apostrophes
from defectfarm.data.ingest.manifests import PROBLEM, read_manifest
from defectfarm.data.ingest.sources import refuse_problems
from defectfarm.errors import UserError
from defectfarm.workspace.outputs import check_is_empty

_A_SLIP = 0.8
"""How alike two names are, from 0 to 1."""
_SEVERAL = -2


def send_out(campaign: Campaign, folder: Path, count: int) -> dict[str, Any]:
    """Its defects count as skipped, so that neither the page nor the next batch asks for them."""
    check_is_empty(folder)
    log, dataset = campaign.log, campaign.dataset
    pictures = Pictures(dataset, campaign.job.preprocessing(dataset))
    selector = QuerySelector(dataset, campaign.job, torch.device("cpu"))
    campaign.take(selector.select(log.codes(), log.classes, list(log.skipped), max(count, 1)))
    if not (rows := campaign.hand_out("batch", [], count)):
        raise UserError(f"Nothing is left to label in {dataset.title}.")
    ids = dataset.table.id.iloc[rows].tolist()
    for row, id_ in sorted(zip(rows, ids, strict=True)):
        crop = images.encode(np.concatenate(np.broadcast_arrays(*pictures.crops(row)), 1))
        for kind, content in (("images", crop), ("frames", pictures.frame(row))):
            with drafted(folder / kind / f"{id_}.png") as draft:
                draft.write_bytes(content)
    batch = {
        "image": [f"images/{id_}.png" for id_ in ids],
        "label": "",
        "suggestion": [(campaign.suggestion(row) or [""])[0] for row in rows],
        "earlier_label": log.labels[rows],
        "frame": [f"frames/{id_}.png" for id_ in ids],
    }
    with table_writer(folder / "batch.csv") as write:
        write(pd.DataFrame(batch, dtype=str))
    log.record(Event(action="skip", by=getpass.getuser(), defects=ids, of_a_batch=True))
    return {"batch": str(folder / "batch.csv"), "images": len(rows), "classes": log.classes}


def take_back(
    log: EventLog,
    file: Path,
    by: str,
    encoding: str | None = None,
    new_classes: Collection[str] = (),
    overwrite: bool = False,
) -> dict[str, Any]:
    """Blank labels are passed over. If any row is wrong, none is recorded."""
    if not file.is_file():
        raise UserError(f"{file} is not a file.")
    table = read_manifest(file, {"label": "label"}, encoding)
    if table.empty:
        raise UserError(f"{file} has a header and no rows, so no label was recorded.")
    table["row"] = _rows(log, without_apostrophes(table.image))
    names = without_apostrophes(table.label).map(log.present_name)
    table["label"] = names.groupby(names.str.casefold()).transform("first")
    labelled = table[table.label != ""]
    causes = _causes(log, table, new_classes)
    problems = [f"{file}, row {row}: {cause}" for row, cause in causes.items() if cause]
    refuse_problems(problems, "No label was recorded:")
    changed = labelled[log.labels[labelled.row] != labelled.label.to_numpy()]
    newer = changed[changed.row.isin([] if overwrite else _labelled_since_sent(log))]
    changed = changed.drop(newer.index)
    new = sorted(set(changed.label) - set(log.classes))
    for name in new:
        log.record(Event(action="add", by=by, name=name))
    for name, rows in changed.groupby("label").row:
        ids = log.dataset.table.id.iloc[rows].tolist()
        log.record(Event(action="label", by=by, name=name, defects=ids, of_a_batch=True))
    result = {"labelled": len(changed), "blank": len(table) - len(labelled), "new_classes": new}
    kept = [
        f"row {line} says {label!r}, and the later {log.labels[row]!r} by {log.given[row].by} "
        "stays; --overwrite replaces it"
        for line, row, label in newer[["row", "label"]].itertuples()
    ]
    return result | ({"kept": kept} if kept else {})


def _rows(log: EventLog, names: pd.Series) -> list[int]:
    """By the batch's own file, or as the page names a defect. -1 for none, and -2 for several."""
    table = log.dataset.table
    is_open = (table.split != "test").to_numpy(bool)
    found = [log.rows.get(PureWindowsPath(name).stem, -1) for name in names]
    if -1 in found:
        open_rows, by_name = table[is_open], dict[str, int]()
        for row, image, full in zip(
            open_rows.index, open_rows.image, defect_names(open_rows), strict=True
        ):
            for name in {full, image, *(text.rpartition("/")[2] for text in (full, image))}:
                by_name[name] = _SEVERAL if name in by_name else row
        asked = zip(found, names.str.replace("\\", "/"), strict=True)
        found = [by_name.get(name, -1) if row < 0 else row for row, name in asked]
    return [-1 if row >= 0 and not is_open[row] else row for row in found]


def _causes(log: EventLog, table: pd.DataFrame, new_classes: Collection[str]) -> pd.Series:
    labelled = table[(table.label != "") & (table.row >= 0)]
    has_two = labelled.groupby("row").label.transform("nunique").reindex(table.index) > 1
    is_odd = ~table.label.map(str.isprintable) | (table.label.str.len() > 200)
    slips = table.label.map(_slips(log, Counter(labelled.label), new_classes))
    several = "several defects have this name; copy the whole name that the page shows"
    return (
        table.get(PROBLEM, pd.Series("", table.index))
        .mask(slips.notna(), slips)
        .mask(table.row == -1, "the image is not from this campaign")
        .mask(table.row == _SEVERAL, several)
        .mask(has_two, "the image has two labels")
        .mask(is_odd, "the label is not one short line")
    )


def _slips(log: EventLog, uses: Counter[str], allowed: Collection[str]) -> dict[str, str]:
    """New names that are nearly a class's, or nearly a commoner new one. Numbers may differ."""
    found = {}
    for name in uses.keys() - {*log.classes, *allowed}:
        others = [*log.classes, *(other for other in uses if uses[other] > uses[name])]
        letters = {"".join(filter(str.isalpha, other.casefold())): other for other in others}
        own = "".join(filter(str.isalpha, name.casefold()))
        if own not in letters and (close := get_close_matches(own, letters, 1, _A_SLIP)):
            found[name] = (
                f"{name!r} is no class. Did you mean {letters[close[0]]!r}? If it is a new one, "
                "name it with --new-class"
            )
    return found


def _labelled_since_sent(log: EventLog) -> list[int]:
    """Rows whose label was given on the page after their batch went out."""
    sent = {
        log.rows.get(id_): event.created
        for event in log.events.values()
        if event.action == "skip" and event.of_a_batch
        for id_ in event.defects
    }
    return [
        row
        for row, event in log.given.items()
        if not event.of_a_batch and (row not in sent or event.created > sent[row])
    ]
