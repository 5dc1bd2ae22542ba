"""Using a model: on sources, on a folder and behind the endpoint."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from defectfarm import results
from defectfarm.api.data import read_as_stored
from defectfarm.workspace.outputs import output_path

if TYPE_CHECKING:
    from defectfarm.data.ingest.memory import Given
    from defectfarm.data.ingest.sources import Source
    from defectfarm.data.ingest.views import ImageChoice
    from defectfarm.registry.bundles import BundleRecord


def monitor(
    model: str,
    hours: float = 24,
    lot: str | None = None,
    step: str | None = None,
    tool: str | None = None,
) -> results.Monitored:
    """The alarms of what the endpoint and `watch` have answered, and the precision of audits."""
    from defectfarm.console.review_queue import audit
    from defectfarm.monitoring import windows
    from defectfarm.registry.bundles import Bundle

    record = Bundle.named(model).record
    only = {"version": model.partition("@")[2] or None, "lot": lot, "step": step, "tool": tool}
    found = windows.judge(record.name, windows.counted(record.name, hours, only))
    asked = {"model": record.name, "version": record.version, "hours": hours}
    return results.Monitored(asked | found, audit=audit(record))


def export_log(model: str, folder: Path | str) -> results.LogExport:
    """Writes the endpoint's log, with the images marked for review as a source to import."""
    from defectfarm.monitoring import prediction_log

    return results.LogExport(prediction_log.export(model, output_path(folder)))


def predict(
    model: str,
    *sources: Given,
    position: tuple[int, int] | None = None,
    columns: Mapping[str, str] | None = None,
    image: ImageChoice = None,
    out: Path | str | None = None,
    codes: Mapping[str, int] | None = None,
    listed: bool = True,
    overwrite: bool = False,
    encoding: str | None = None,
    report: Path | str | None = None,
    review_code: int | None = None,
) -> results.Predictions:
    """Classifies files, arrays, PIL images, lists of them, or the rows of a DataFrame.

    A mapping such as `{"defect": image, "reference": image}` gives a defect's views.
    `position` is for rows that have none.
    `out` is a .csv or .parquet file, or a copy of a KLARF source with its classes as `codes`.
    There, only unclassified defects are filled unless `overwrite` is given, and those that are
    marked get `review_code`. Without `listed`, the predictions are not kept in memory.
    `report` is a page to write the lot's report to.
    """
    from defectfarm.registry.batch import rows_to_answer
    from defectfarm.registry.bundles import Bundle
    from defectfarm.registry.outputs import KlarfOptions
    from defectfarm.serving.lots import Classification

    outs, page = [output_path(out)] if out else [], output_path(report) if report else None
    bundle = Bundle.named(model)
    source = read_as_stored(sources, columns, image, bundle.record, encoding, to_predict=True)
    work = Classification(bundle, source, rows_to_answer(source, position))
    found = work.run(outs, KlarfOptions(codes or {}, overwrite, review_code), page, listed)
    written = {name: str(path) for name, path in (("out", out), ("report", report)) if path}
    asked = {"model": bundle.record.name}
    return results.Predictions(asked | found | written, passed_over=dict(source.passed_over))


def watch(
    model: str,
    inbox: Path | str,
    out: Path | str,
    *,
    image: ImageChoice = None,
    codes: Mapping[str, int] | None = None,
    overwrite: bool = False,
    review_code: int | None = None,
    encoding: str | None = None,
    stop: threading.Event | None = None,
    **settings: Any,
) -> Iterator[results.WatchedLot]:
    """`for lot in watch(...)` classifies the KLARF files that land in `inbox`, until `stop` is set.

    It takes the command's other options as `settings`, such as `once=True`.
    """
    from defectfarm.registry.outputs import KlarfOptions
    from defectfarm.serving.settings import Watching
    from defectfarm.serving.watch import Watcher

    def read(klarf: Path, record: BundleRecord) -> Source:
        return read_as_stored([klarf], None, image, record, encoding, to_predict=True)

    options, folder = KlarfOptions(codes or {}, overwrite, review_code), Path(inbox).expanduser()
    watcher = Watcher(model, folder, output_path(out), read, options, Watching.checked(settings))
    return map(results.WatchedLot, watcher.events(stop or threading.Event()))


def serve(**settings: Any) -> AbstractContextManager[str]:
    """`with serve() as address:` serves every promoted model. It takes the command's options."""
    from defectfarm.serving import deployment
    from defectfarm.serving.settings import Serving

    return deployment.endpoint(Serving.checked(settings))


def deploy(**settings: Any) -> results.Deployed:
    """Like `serve`, but it returns and leaves the endpoint running on the cluster."""
    from defectfarm.serving import deployment
    from defectfarm.serving.settings import Serving

    return results.Deployed(address=deployment.deploy(Serving.checked(settings)))


def stop_serving() -> results.Stopped:
    from defectfarm.serving import deployment

    deployment.stop()
    return results.Stopped(stopped=True)
