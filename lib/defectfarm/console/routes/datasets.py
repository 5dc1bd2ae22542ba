"""A data set's view: its gallery, its defects' histories, and changes to labels and classes."""

from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Response
from pydantic import Field

from defectfarm.console import gallery
from defectfarm.console.event_log import Event
from defectfarm.console.finishing import store_labels
from defectfarm.console.open_datasets import OpenDatasets
from defectfarm.console.routes.parsing import body
from defectfarm.data.preprocessing import MAIN_VIEW
from defectfarm.data.store.records import DatasetRecord
from defectfarm.errors import LimitError
from defectfarm.wording import counted

_MOST_AT_ONCE = 50_000


class _Page(gallery.Filters):
    start: int = Field(0, ge=0)
    count: int = Field(48, ge=1, le=200)


def routes(datasets: OpenDatasets) -> APIRouter:
    router = APIRouter(prefix="/datasets")

    @router.get("")
    def listing() -> list[dict[str, Any]]:
        return [record.describe() for record in DatasetRecord.all()]

    @router.get("/{name}")
    def describe(name: str) -> dict[str, Any]:
        with datasets.use(name) as opened:
            log, table = opened.log, opened.log.dataset.table
            is_open = (table.split != "test").to_numpy(bool)
            counts = np.bincount(log.codes()[is_open] + 1, minlength=len(log.classes) + 1).tolist()
            named = zip(log.classes, counts[1:], strict=True)
            return {
                "title": log.dataset.title,
                "classes": [{"name": label, "count": count} for label, count in named],
                "unlabelled": counts[0],
                "unstored": len(log.unstored()),
                "lots": gallery.choices(table.lot),
                "wafers": gallery.choices(table.wafer),
                "labellers": sorted({e.by for e in log.events.values() if e.action == "label"}),
            }

    @router.post("/{name}/gallery")
    def tiles(name: str, page: Annotated[_Page, body(_Page)]) -> dict[str, Any]:
        with datasets.use(name) as opened:
            log, likeness = opened.log, opened.likeness(page.needs_a_model)
            found, pictures = gallery.matching(log, page, likeness), opened.pictures
            rows = found[page.start :][: page.count]
            told = [
                {"label": label, "opinion": opinion}
                for label, opinion in zip(
                    log.labels[rows], gallery.opinions(log, rows, likeness), strict=True
                )
            ]
        search = likeness if page.needs_a_model else None
        return {
            "total": len(found),
            "tiles": [a | b for a, b in zip(pictures.tiles(rows.tolist()), told, strict=True)],
            "search": search
            and {
                "share": float(search.is_done.mean()),
                "model": search.model and search.model.record.name,
                "error": search.error,
            },
        }

    @router.post("/{name}/matching")
    def ids(name: str, filters: Annotated[gallery.Filters, body(gallery.Filters)]) -> list[str]:
        with datasets.use(name) as opened:
            rows = gallery.matching(opened.log, filters, opened.likeness(filters.needs_a_model))
            if len(rows) > _MOST_AT_ONCE:
                raise LimitError(f"At most {counted(_MOST_AT_ONCE, 'defect')} can be selected.")
            return list(opened.log.dataset.table.id.iloc[rows])

    @router.get("/{name}/defects/{id_}")
    def defect(name: str, id_: str, test: bool = False) -> dict[str, Any]:
        with datasets.use(name) as opened:
            row = gallery.row_of(log := opened.log, id_, test)
            facts = log.dataset.table[["split", "lot", "wafer", "step", "tool"]].iloc[row]
            told = {"label": log.labels[row], "history": gallery.history(log, row)}
            return opened.pictures.in_full(row, log) | told | {"facts": facts.to_dict()}

    @router.get("/{name}/frames/{id_}")
    def frame(name: str, id_: str, view: str = MAIN_VIEW, test: bool = False) -> Response:
        with datasets.use(name) as opened:
            row, pictures = gallery.row_of(opened.log, id_, test), opened.pictures
        return Response(pictures.frame(row, view), media_type="image/png")

    @router.post("/{name}/events")
    def record(name: str, event: Annotated[Event, body(Event)]) -> dict[str, Any]:
        with datasets.use(name) as opened:
            opened.log.record(Event(**event.model_dump(exclude={"created", "format"})))
        return {"saved": event.key}

    @router.post("/{name}/store")
    def store(name: str) -> dict[str, Any]:
        version = store_labels(name).record.version
        with datasets.use(name) as opened:
            opened.refresh(at_once=True)
        return {"version": version}

    return router
