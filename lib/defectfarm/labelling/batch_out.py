"""A batch that goes out as a CSV file with its images."""

import getpass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from defectfarm.data.exports import drafted, table_writer
from defectfarm.errors import UserError
from defectfarm.labelling.adviser import Adviser
from defectfarm.labelling.campaign import Campaign
from defectfarm.labelling.cards import Cards
from defectfarm.labelling.ledger import Event
from defectfarm.workspace.outputs import check_is_empty


def send_out(campaign: Campaign, folder: Path, count: int) -> dict[str, Any]:
    """Its defects count as skipped, so that neither the page nor the next batch asks for them."""
    check_is_empty(folder)
    ledger, cards = campaign.ledger, Cards(campaign)
    adviser = Adviser(campaign.dataset, campaign.job, torch.device("cpu"))
    campaign.take(
        adviser.advise(ledger.codes(), ledger.classes, list(ledger.skipped), max(count, 1))
    )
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
        "earlier_label": ledger.labels[rows],
        "frame": [f"frames/{id_}.png" for id_ in ids],
    }
    with table_writer(folder / "batch.csv") as write:
        write(pd.DataFrame(batch, dtype=str))
    ledger.record(Event(action="skip", by=getpass.getuser(), defects=ids))
    return {"batch": str(folder / "batch.csv"), "images": len(rows), "classes": ledger.classes}
