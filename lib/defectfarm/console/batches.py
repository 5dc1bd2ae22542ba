"""A batch goes out as a CSV file with its images, and comes back with its labels."""

import getpass
from pathlib import Path, PureWindowsPath
from typing import Any

import pandas as pd
import torch

from defectfarm.console.campaign import Campaign
from defectfarm.console.cards import Cards
from defectfarm.console.event_log import Event, EventLog
from defectfarm.console.query_selector import QuerySelector
from defectfarm.data.exports import drafted, table_writer, without_apostrophes
from defectfarm.data.ingest.manifests import PROBLEM, read_manifest
from defectfarm.data.ingest.sources import refuse_problems
from defectfarm.errors import UserError
from defectfarm.workspace.outputs import check_is_empty


def send_out(campaign: Campaign, folder: Path, count: int) -> dict[str, Any]:
    """Its defects count as skipped, so that neither the page nor the next batch asks for them."""
    check_is_empty(folder)
    log, cards = campaign.log, Cards(campaign)
    selector = QuerySelector(campaign.dataset, campaign.job, torch.device("cpu"))
    campaign.take(selector.select(log.codes(), log.classes, list(log.skipped), max(count, 1)))
    if not (rows := campaign.hand_out("batch", [], count)):
        raise UserError(f"Nothing is left to label in {campaign.dataset.title}.")
    ids = campaign.dataset.table.id.iloc[rows].tolist()
    for row, id_ in zip(rows, ids, strict=True):
        for kind, content in (("images", cards.crop(row)), ("frames", cards.frame(row))):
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
    log.record(Event(action="skip", by=getpass.getuser(), defects=ids))
    return {"batch": str(folder / "batch.csv"), "images": len(rows), "classes": log.classes}


def take_back(log: EventLog, file: Path, by: str, encoding: str | None = None) -> dict[str, Any]:
    """Blank labels are passed over. If any row is wrong, none is recorded."""
    if not file.is_file():
        raise UserError(f"{file} is not a file.")
    table = read_manifest(file, {"label": "label"}, encoding)
    if table.empty:
        raise UserError(f"{file} has a header and no rows, so no label was recorded.")
    table["id"] = [PureWindowsPath(name).stem for name in table.image]
    names = without_apostrophes(table.label).map(log.present_name)
    table["label"] = names.groupby(names.str.casefold()).transform("first")
    is_open = log.dataset.table.split != "test"
    labelled = table[table.label != ""]
    causes = table.get(PROBLEM, pd.Series("", table.index))
    causes = causes.mask(
        ~table.id.isin(log.dataset.table.id[is_open]), "the image is not from this campaign"
    )
    has_two = labelled.groupby("id").label.transform("nunique").reindex(table.index) > 1
    causes = causes.mask(has_two, "the image has two labels")
    causes = causes.mask(
        ~table.label.map(str.isprintable) | (table.label.str.len() > 200),
        "the label is not one short line",
    )
    problems = [f"{file}, row {row}: {cause}" for row, cause in causes.items() if cause]
    refuse_problems(problems, "No label was recorded:")
    changed = labelled[log.labels[labelled.id.map(log.rows).tolist()] != labelled.label.to_numpy()]
    new = sorted(set(changed.label) - set(log.classes))
    for name in new:
        log.record(Event(action="add", by=by, name=name))
    for name, ids in changed.groupby("label").id:
        log.record(Event(action="label", by=by, name=name, defects=ids.tolist()))
    return {"labelled": len(changed), "blank": len(table) - len(labelled), "new_classes": new}
