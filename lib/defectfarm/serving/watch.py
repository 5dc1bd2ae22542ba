"""`watch`: classifies each lot that lands in a folder."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from defectfarm.data.defects import METADATA, one_row_a_view, view_column
from defectfarm.data.frames import content_hash, read_frame
from defectfarm.data.images import Frame
from defectfarm.data.ingest.klarf import is_klarf
from defectfarm.data.ingest.sources import Source, refuse_problems
from defectfarm.data.ingest.text import read_bytes
from defectfarm.errors import StorageError, UserError
from defectfarm.monitoring import counts
from defectfarm.monitoring.summaries import Summary
from defectfarm.registry.bundles import Bundle, BundleRecord
from defectfarm.registry.outputs import KlarfOptions
from defectfarm.registry.predictor import Predictor
from defectfarm.serving.inbox import Arrival, klarf_files
from defectfarm.serving.log_buffer import LogBuffer
from defectfarm.serving.lots import Classification
from defectfarm.serving.outbox import BESIDE, Outbox
from defectfarm.serving.settings import Watching
from defectfarm.workspace.outputs import say
from defectfarm.workspace.records import Record

_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_AFTER_A_FAILURE = 10
_PROBLEMS_SHOWN = 20

Event = dict[str, Any]


class _Receipt(Record):
    model: str
    summaries: list[tuple[counts.Key, Summary]]
    event: Event


class Watcher:
    def __init__(
        self,
        model: str,
        inbox: Path,
        outbox: Path,
        read: Callable[[Path, BundleRecord], Source],
        options: KlarfOptions,
        settings: Watching,
    ) -> None:
        if not inbox.is_dir():
            raise UserError(f"{inbox} is not a folder.")
        self._inbox, self._out = inbox.resolve(), outbox.resolve()
        if self._inbox.is_relative_to(self._out):
            raise UserError(
                f"--out must be another folder than {inbox}, and not one that holds it."
            )
        self._model, self._read, self._options, self._settings = model, read, options, settings
        self._bundle, self._last_failure = Bundle.named(model), ""
        self._lots: dict[Path, Arrival] = {}
        if unknown := options.codes.keys() - set(self._bundle.record.known_classes):
            raise UserError(f"The model has no class {min(unknown)!r} to give a code to.")

    def events(self, stop: threading.Event) -> Iterator[Event]:
        """One for each lot that is delivered or set aside."""
        with Outbox.opened(self._out) as outbox:
            while not stop.is_set():
                try:
                    yield from self._look(outbox)
                except (OSError, StorageError) as error:
                    if self._settings.once:
                        raise StorageError(f"Watching stopped: {error}") from error
                    say(f"This will be tried again: {error}")
                    stop.wait(_SECONDS_AFTER_A_FAILURE)
                if self._settings.once and all(lot.is_settled for lot in self._lots.values()):
                    return
                stop.wait(_SECONDS_BETWEEN_LOOKS)

    def _look(self, outbox: Outbox) -> Iterator[Event]:
        yield from self._deliver(outbox)
        paths = list(klarf_files(self._inbox, self._out, set(self._lots)))
        self._lots = {path: self._lots.get(path) or Arrival(path) for path in paths}
        self._follow_promotions()
        failures = []
        for path, lot in self._lots.items():
            try:
                yield from self._attend(outbox, path, lot)
            except (OSError, StorageError) as error:  # it may be this lot's alone
                failures.append(error)
        if failures:
            raise failures[0]

    def _attend(self, outbox: Outbox, path: Path, lot: Arrival) -> Iterator[Event]:
        if lot.has_changed():
            return  # it is still being copied
        is_due = not lot.is_settled and lot.quiet_seconds >= self._settings.patience
        is_untried = lot.tried_with != self._bundle.record.version
        if not lot.tried_with or (lot.cause and (is_untried or is_due)):
            self._follow_promotions()
            self._try(outbox, path, lot)
            yield from self._deliver(outbox)
        if lot.cause and not lot.is_settled and lot.quiet_seconds >= self._settings.patience:
            outbox.set_aside(name := path.relative_to(self._inbox), path, lot.cause)
            lot.is_settled = True
            yield {"file": str(name), "status": "set aside", "cause": lot.cause}

    def _follow_promotions(self) -> None:
        """If the current version does not load, the one before it goes on."""
        if "@" in self._model:
            return
        try:
            version = Bundle.standing_versions(self._model)[-1]
            if version != self._bundle.record.version:
                Predictor.open(bundle := Bundle.open(self._model, version))
                self._bundle = bundle
        except StorageError:
            raise
        except UserError as error:
            if str(error) != self._last_failure:
                say(f"Version {self._bundle.record.version} goes on. {error}")
            self._last_failure = str(error)

    def _try(self, outbox: Outbox, path: Path, lot: Arrival) -> None:
        name, version = path.relative_to(self._inbox), self._bundle.record.version
        try:
            key = content_hash(os.fsencode(name) + b"\0" + _content(path))
            if not outbox.has(key):
                work, receipt = self._classify(outbox, path, lot)
                time.sleep(max(self._settings.settle - lot.quiet_seconds, 0))
                if lot.has_changed():
                    return
                self._log(work)
                outbox.receipt().write_text(receipt.model_dump_json(), "utf-8")
                outbox.commit(key)
            outbox.take_back(name)
            lot.finish()
        except OSError, StorageError:
            raise
        except Exception as error:  # no lot may stop the others
            cause = str(error) if isinstance(error, UserError) else repr(error)
            lot.cause, lot.is_settled = cause, lot.is_settled and cause == lot.cause
        lot.tried_with = version

    def _classify(
        self, outbox: Outbox, path: Path, lot: Arrival
    ) -> tuple[Classification, _Receipt]:
        if not is_klarf(path):
            raise UserError(f"{path} does not start as a KLARF file does.")
        source, name = self._read(path, self._bundle.record), path.relative_to(self._inbox)
        lot.wait_for(one_row_a_view(source.with_images(), source.views, ["path"]).path.unique())
        copy = outbox.draft(name)
        table, report = (Path(f"{copy}{suffix}") for suffix in BESIDE)
        work = Classification(self._bundle, source, source.with_images())
        result = work.run([table, copy], self._options, report, listed=False)
        may_skip = self._settings.skip_bad_rows and lot.quiet_seconds >= self._settings.patience
        if (problems := result["problems"]) and not may_skip:
            heading = f"{len(problems):,} of {result['rows']:,} images got no label:"
            refuse_problems(problems[:_PROBLEMS_SHOWN], heading)
        out = self._out / name.with_name(copy.name)
        event = {"file": str(name), "status": "classified", "out": str(out)} | result
        summaries = list(work.summaries.items())
        return work, _Receipt(model=self._bundle.record.name, summaries=summaries, event=event)

    def _log(self, work: Classification) -> None:
        if not self._settings.log_mb:
            return
        log, record = LogBuffer(self._settings), work.bundle.record
        rows = work.table.assign(**work.answers(), id=work.table.get(METADATA + "DEFECTID"))
        for row in rows.astype(object).where(rows.notna(), None).to_dict("records"):
            log.add(record, partial(_views, row, record), row | {"review": bool(row["reason"])})
            if log.is_half_full:
                log.write()
        log.write()

    def _deliver(self, outbox: Outbox) -> Iterator[Event]:
        for file in outbox.ready():
            receipt = _Receipt.model_validate_json(file.read_bytes())
            counts.store(receipt.model, receipt.created, file.parent.name, dict(receipt.summaries))
            outbox.deliver(file)
            yield receipt.event


def _content(path: Path) -> bytes:
    try:
        return read_bytes(path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _views(row: dict[str, Any], record: BundleRecord) -> dict[str, bytes | Frame]:
    read = {
        view: read_frame(row[view_column("path", view)], row[view_column("page", view)])
        for view in record.views
    }
    return {view: loaded.file or loaded.frame for view, loaded in read.items()}
