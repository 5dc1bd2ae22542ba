"""The runs' views: the list, one run with its progress and logs, and several side by side."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from defectfarm.console.run_index import RunIndex, flattened, unusual_settings
from defectfarm.errors import LimitError, NotFoundError, UserError
from defectfarm.workspace.runs import Run

_A_PAGE = 50
_MOST_COMPARED = 12
_LOG_BYTES = 2**17
_OWN_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"
Names = Annotated[list[str], Query(alias="run")]


def routes(index: RunIndex) -> APIRouter:
    router = APIRouter()

    @router.get("/runs")
    def listing(text: str = "", order: str = "", start: int = 0) -> dict[str, Any]:
        """`text` has words that a run's id, data set, status or `key=value` must hold."""
        found = every = index.overviews()
        for word in text.casefold().split():
            found = [run for run in found if word in _searched(run)]
        if order == "score":
            found = sorted(found, key=lambda run: (run["score"] is None, -(run["score"] or 0)))
        shown = found[max(start, 0) :][:_A_PAGE]
        rows = zip(shown, unusual_settings(shown, every), strict=True)
        return {
            "total": len(found),
            "runs": [run | {"settings": settings, "metrics": None} for run, settings in rows],
        }

    @router.get("/comparison")
    def comparison(names: Names = []) -> dict[str, Any]:  # noqa: B006, as FastAPI copies it
        runs = _opened(names)
        settings = [flattened(run.record().job) for run in runs]
        keys = dict.fromkeys(key for own in settings for key in own)
        table = {key: [own.get(key, "–") for own in settings] for key in keys}
        return {
            "runs": [run.overview() | {"verdict": run.state().verdict} for run in runs],
            "settings": {key: values for key, values in table.items() if len(set(values)) > 1},
        }

    @router.get("/curves")
    def curves(names: Names = []) -> list[dict[str, str]]:  # noqa: B006
        from defectfarm.reports.overlays import overlays

        return [asdict(picture) for picture in overlays(_opened(names))]

    @router.get("/runs/{name}")
    def describe(name: str) -> dict[str, Any]:
        run = Run.open(name)
        logs = [log.name for log in (run.folder / "logs").children()]
        return run.describe() | {"settings": flattened(run.record().job), "logs": logs}

    @router.get("/runs/{name}/logs/{log}")
    def read_log(name: str, log: str) -> dict[str, str]:
        for file in (Run.open(name).folder / "logs").children():
            if file.name == log:
                return {"text": file.read_bytes()[-_LOG_BYTES:].decode(errors="replace")}
        raise NotFoundError(f"{name} has no log {log!r}.")

    @router.get("/runs/{name}/report")
    def report(name: str) -> Response:
        from defectfarm.experiments.stored_runs import report_file

        content, headers = (
            report_file(Run.open(name)).read_bytes(),
            {"Content-Security-Policy": _OWN_POLICY},
        )
        return Response(content, headers=headers, media_type="text/html")

    return router


def _searched(run: dict[str, Any]) -> str:
    pairs = (f"{key}={value}" for key, value in run["settings"].items())
    return " ".join([run["run"], run["status"], *pairs]).casefold()


def _opened(names: list[str]) -> list[Run]:
    if not names:
        raise UserError("Choose the runs to compare.")
    if len(names) > _MOST_COMPARED:
        raise LimitError(f"At most {_MOST_COMPARED} runs can be compared.")
    return [*map(Run.open, names)]
