"""The labelling view: what to show next, and training on the answers."""

from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter
from pydantic import BaseModel, Field

from defectfarm.console import finishing
from defectfarm.console.open_datasets import OpenDatasets
from defectfarm.console.routes.parsing import body
from defectfarm.errors import UserError

_EXAMPLES = 12


class _Wish(BaseModel):
    tab: str = Field(max_length=64)
    held: list[str] = Field([], max_length=500)
    advice: int = -1
    """The number of the advice that the held cards came from."""
    count: int = Field(0, ge=0, le=100)
    suggested: str | None = None
    """For a grid, whose cards are only tiles."""
    lacking: list[str] = Field([], max_length=100)
    """Held tiles that are now wanted in full."""


def routes(datasets: OpenDatasets) -> APIRouter:
    router = APIRouter(prefix="/datasets/{name}")

    @router.post("/cards")
    def hand_out(name: str, wish: Annotated[_Wish, body(_Wish)]) -> dict[str, Any]:
        with datasets.use(name) as opened:
            (campaign, pictures), log = opened.labelling(), opened.log
            held = [log.rows[id_] for id_ in wish.held if id_ in log.rows]
            held = [row for row in held if campaign.is_open(row)]
            new = campaign.hand_out(wish.tab, held, wish.count, wish.suggested)
            lacking = [row for row in held if log.dataset.table.id.iat[row] in wish.lacking]
            stale = held if wish.advice != campaign.selection_number else lacking
            status = campaign.status() | {"finishing": opened.finishing.locked()}

            def advice(row: int) -> dict[str, Any]:
                similar = [r for r in campaign.selection.similar.get(row, []) if log.labels[r]]
                tiles = zip(
                    pictures.tiles(similar) if similar else [], log.labels[similar], strict=True
                )
                return {
                    "id": log.dataset.table.id.iat[row],
                    "purpose": campaign.purpose(row),
                    "label": log.labels[row],
                    "suggestion": campaign.suggestion(row),
                    "similar": [tile | {"label": label} for tile, label in tiles],
                }

            def card(row: int) -> dict[str, Any]:
                return pictures.in_full(row, log) | advice(row)

            if wish.suggested is not None:
                return {"new": pictures.tiles(new), "renewed": [], "status": status}
            renewed = [card(row) if row in lacking else advice(row) for row in stale]
            return {"new": [*map(card, new)], "renewed": renewed, "status": status}

    @router.get("/examples")
    def examples(name: str, count: int = _EXAMPLES) -> list[dict[str, Any]]:
        """Some labelled images of each class, from the train split."""
        with datasets.use(name) as opened:
            pictures, log = opened.labelling()[1], opened.log
            train = log.dataset.rows("train")
            codes, classes = log.codes()[train], list(log.classes)
        chosen = [train[codes == code][: min(count, _EXAMPLES)] for code in range(len(classes))]
        tiles = iter(pictures.tiles(np.concatenate([train[:0], *chosen]).tolist()))
        return [
            {"name": label, "tiles": [next(tiles) for _ in rows]}
            for label, rows in zip(classes, chosen, strict=True)
        ]

    @router.post("/finish")
    def train(name: str) -> dict[str, Any]:
        with datasets.use(name) as opened:
            campaign = opened.labelling()[0]
        if not opened.finishing.acquire(blocking=False):
            raise UserError("The model is being trained already.")
        try:
            if datasets.learners:
                datasets.learners.wait_for_ray()
            campaign.run = finishing.finish(campaign)["run"]
        finally:
            opened.finishing.release()
        return {"run": campaign.run}

    return router
