"""A model's view: its versions, its qualification, how it does in use, and its review queue."""

from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import BaseModel

from defectfarm.console import review_queue
from defectfarm.console.event_log import Name
from defectfarm.console.open_datasets import OpenDatasets
from defectfarm.console.routes.parsing import body
from defectfarm.data.store.datasets import Dataset
from defectfarm.monitoring import counts, prediction_log, windows
from defectfarm.registry import history, versions
from defectfarm.registry.bundles import Bundle
from defectfarm.registry.contenders import evaluate_by_name
from defectfarm.registry.history import Change
from defectfarm.registry.scoring import held_out_classes
from defectfarm.reports.evaluation import classes_table, evaluation_report
from defectfarm.workspace.runs import Run
from defectfarm.workspace.storage import read_each

_POINTS = 72
_LOTS_SHOWN = 50


class _Decision(BaseModel):
    by: Name = ""
    reason: str = ""
    run: str = ""
    force: bool = False
    version: str = ""
    """The one that the page showed as current."""


class _Trial(BaseModel):
    model: str
    dataset: str
    split: str = "validation"
    against: str = ""


def routes(datasets: OpenDatasets) -> APIRouter:
    router = APIRouter()

    @router.get("/models")
    def listing() -> list[dict[str, Any]]:
        return read_each(Bundle.names(), lambda name: Bundle.open(name).describe())

    @router.get("/models/{name}")
    def describe(name: str) -> dict[str, Any]:
        bundle = Bundle.open(name)
        classes = held_out_classes(bundle)
        stored = read_each(Bundle.stored_versions(name), lambda version: Bundle.open(name, version))
        shown = {"version", "model", "origin", "scores"}
        return bundle.describe() | {
            "versions": [one.record.model_dump(mode="json", include=shown) for one in stored],
            "standing": Bundle.standing_versions(name),
            "history": history.changes(Bundle.model_folder(name)),
            "qualification": classes and asdict(classes_table({"classes": classes})),
        }

    @router.get("/models/{name}/use")
    def use(name: str, hours: float = 24) -> dict[str, Any]:
        found = windows.judge(name, windows.counted(name, hours))
        alarming_first = sorted(found["lots"], key=lambda lot: bool(lot["alarms"]))[::-1]
        return found | {"lots": alarming_first[:_LOTS_SHOWN]}

    @router.get("/models/{name}/charts")
    def charts(name: str, hours: float = 24) -> list[dict[str, str]]:
        from defectfarm.reports.control_charts import control_charts

        version = Bundle.open(name).record.version
        parts, usual = (
            windows.counted(name, hours, {"version": version}),
            windows.usual_of(name, version),
        )
        step, epoch = (
            max(counts.PERIOD, timedelta(hours=hours) / _POINTS),
            datetime.fromtimestamp(0, UTC),
        )
        periods = windows.totals(parts, lambda part: part.start - (part.start - epoch) % step)
        return [asdict(control_charts(periods, usual))] if usual and periods else []

    @router.get("/models/{name}/queue")
    def queue(name: str) -> dict[str, Any]:
        record = Bundle.open(name).record
        found = {
            "logged": prediction_log.count_queued(name),
            "waiting": [],
            "total": 0,
            "audit": None,
        }
        if not Dataset.exists(record.origin.dataset):
            return found
        with datasets.use(record.origin.dataset) as opened:
            log, pictures = opened.log, opened.pictures
            rows = review_queue.queued(log.dataset)
            rows = rows[(rows.queued_by == name) & (log.labels[rows.index] == "")]
            found |= {"total": len(rows), "audit": review_queue.audit(record, log)}
        return found | {"waiting": pictures.tiles(rows.index[:_LOTS_SHOWN].tolist())}

    @router.post("/models/{name}/take-in")
    def take_in(name: str) -> list[str]:
        notes = review_queue.take_in(dataset := Bundle.open(name).record.origin.dataset)
        with datasets.use(dataset) as opened:
            opened.refresh(at_once=True)
        return notes

    @router.post("/evaluation")
    def evaluate(trial: Annotated[_Trial, body(_Trial)]) -> dict[str, Any]:
        found = evaluate_by_name(
            trial.model, Dataset.open(trial.dataset), trial.split, trial.against
        )
        return asdict(evaluation_report(found))

    @router.post("/models/{name}/promote")
    def promote(name: str, decision: Annotated[_Decision, body(_Decision)]) -> dict[str, str]:
        from defectfarm.registry import promotion

        change = Change.of("promote", decision.by, decision.reason, decision.force)
        bundle, comparison = promotion.promote(Run.open(decision.run), name, change)
        return {"version": bundle.record.version, "comparison": comparison}

    @router.post("/models/{name}/rollback")
    def rollback(name: str, decision: Annotated[_Decision, body(_Decision)]) -> dict[str, str]:
        change = Change.of("rollback", decision.by, decision.reason)
        return {"version": versions.rollback(name, change, decision.version).record.version}

    return router
