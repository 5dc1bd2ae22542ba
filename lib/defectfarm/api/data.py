"""Reading sources, and storing them as data sets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from defectfarm import results
from defectfarm.workspace.outputs import output_path

if TYPE_CHECKING:
    from defectfarm.data.borders import BorderChoice
    from defectfarm.data.ingest.memory import Given, Listing
    from defectfarm.data.ingest.sources import Source
    from defectfarm.data.ingest.views import ImageChoice
    from defectfarm.data.store.records import DatasetRecord
    from defectfarm.registry.bundles import BundleRecord


def inspect(
    *sources: Listing,
    columns: Mapping[str, str] | None = None,
    image: ImageChoice = None,
    split_by_lot: bool = False,
    maps: Path | str | None = None,
    eps: float | None = None,
    encoding: str | None = None,
    border: BorderChoice = None,
) -> results.InspectResult:
    """What sources hold, and their problems. `maps` is a page to write their lot report to.

    `columns` gives a manifest's own header for ours, and `image` picks among a KLARF defect's
    images, as in `[1, "reference=2"]`. `encoding` is that of text files which are not UTF-8.
    `border` is a margin that no model sees: pixels for all sides, or as in `{"bottom": 120}`.
    """
    from defectfarm.data.borders import Border
    from defectfarm.data.exports import check_is_no_input
    from defectfarm.data.ingest.reading import read_sources
    from defectfarm.data.ingest.survey import survey

    page, margin = None if maps is None else output_path(maps), Border.of(border) or Border()
    source = read_sources(sources, columns, image, encoding=encoding)
    result = results.InspectResult(survey(source, split_by_lot, border=margin).of_all_rows())
    if page is None:
        return result
    from defectfarm.reports.lot import lot_report, own_pictures

    check_is_no_input(page, source.files())
    lot_report(source, partial(own_pictures, margin), eps=eps).write(
        page, {"Sources": source.title}
    )
    return results.InspectResult(result, maps=str(maps))


def import_dataset(
    *sources: Listing,
    name: str,
    columns: Mapping[str, str] | None = None,
    image: ImageChoice = None,
    unit: str | None = None,
    split_by_lot: bool = False,
    skip_bad_rows: bool = False,
    add: bool = False,
    relabel: bool = False,
    encoding: str | None = None,
    border: BorderChoice = None,
) -> results.ImportResult:
    """Copies the images into the workspace and stores their splits.

    `add` makes the next version of an existing data set, and `relabel` also corrects its labels.
    """
    from defectfarm.console.corrections import record_corrections
    from defectfarm.console.event_log import EventLog
    from defectfarm.data.borders import Border
    from defectfarm.data.ingest.importing import ImportOptions, store
    from defectfarm.data.ingest.reading import read_sources
    from defectfarm.data.store.datasets import Dataset

    campaign = EventLog(Dataset.open(name)) if add or relabel else None
    options = ImportOptions(unit, split_by_lot, skip_bad_rows, add, relabel, Border.of(border))
    if campaign:
        source = read_as_stored(sources, columns, image, campaign.dataset.record, encoding)
    else:
        source = read_sources(sources, columns, image, encoding=encoding)
    dataset, found = store(
        source, name, options, unstored=campaign.unstored() if campaign else None
    )
    if campaign and relabel:
        record_corrections(campaign, dataset, source.table)
    changes = {"added": found.added, "relabelled": found.relabelled}
    stored = {"dataset": dataset.title, "version": dataset.record.version}
    return results.ImportResult(stored | changes | found.of_stored_rows())


def read_as_stored(
    sources: Sequence[Given],
    columns: Mapping[str, str] | None,
    image: ImageChoice,
    record: DatasetRecord | BundleRecord,
    encoding: str | None,
    to_predict: bool = False,
) -> Source:
    """Reads the views that a data set or a model has, from the same KLARF images."""
    from defectfarm.data.ingest.reading import read_sources
    from defectfarm.data.ingest.views import as_trained

    further = {view: one for view, one in record.klarf_views.items() if view in record.views}
    choices = as_trained(image, record.klarf_image, further)
    return read_sources(
        sources, columns, choices, record.views, encoding=encoding, to_predict=to_predict
    )


def generate(name: str, folder: Path | str) -> results.Generated:
    """Writes a synthetic data set as image files with a manifest."""
    from defectfarm.data import demo

    return results.Generated(manifest=str(demo.generate(name, output_path(folder))), synthetic=True)
