"""The rows of the files that list defects: manifests, DataFrames and KLARF files."""

from pathlib import Path

import pandas as pd

from defectfarm.data.defects import METADATA
from defectfarm.data.ingest import paths
from defectfarm.data.ingest.klarf import read_klarf
from defectfarm.data.ingest.klarf.listing import FIRST, list_defects, shared_views
from defectfarm.data.ingest.manifests import (
    COLUMNS,
    PROBLEM,
    TRACE_COLUMNS,
    read_data_frame,
    read_manifest,
)
from defectfarm.data.ingest.memory import NamedRows
from defectfarm.data.ingest.sources import Source
from defectfarm.data.ingest.views import view_columns
from defectfarm.data.preprocessing import MAIN_VIEW
from defectfarm.errors import UserError


def manifest_rows(path: Path, source: Source) -> pd.DataFrame:
    """Its paths start at its own folder, or else at the one above, as in VisA."""
    table = _of_manifest(read_manifest(path, source.columns, source.encoding), str(path), source)
    rows = located(table, str(path), path.parent)
    if not paths.any_exists(rows.path):
        above = located(table, str(path), path.parent / "..")
        if paths.any_exists(above.path):
            source.notes.append(f"{path}: its images are under {path.resolve().parents[1]}")
            return above
    return rows


def data_frame_rows(given: NamedRows, source: Source) -> pd.DataFrame:
    rows = read_data_frame(given.rows, given.name, given.columns)
    return located(_of_manifest(rows, given.name, source), given.name, Path())


def _of_manifest(table: pd.DataFrame, file: str, source: Source) -> pd.DataFrame:
    source.notes += [f"{file}: {note}" for note in table.attrs.pop("notes", ())]
    ours = {PROBLEM: "problem", **{name: name for name in COLUMNS}}
    table = table.rename(columns=lambda name: ours.get(name, METADATA + name))
    table = table.rename(columns=view_columns(table, file))
    for name in _image_columns(table):
        table[name] = table[name].str.replace("\\", "/")
    for name in list(table):
        if (trace := name.casefold().removeprefix(METADATA)) in TRACE_COLUMNS:
            table[trace] = table[name]
    table["inspection"] = table.get("step", "")
    if source.to_predict and "problem" in table:  # a prediction needs no label
        table["problem"] = table.problem.mask(table.problem.str.startswith("the label is "), "")
    return table.assign(origin=f"{file}, row " + table.index.astype(str))


def located(table: pd.DataFrame, file: str, folder: Path) -> pd.DataFrame:
    if table.empty:
        raise UserError(f"{file} holds no images.")
    found = {
        "path" + name.removeprefix("image"): paths.resolved(table[name], folder)
        for name in _image_columns(table)
    }
    return table.assign(file=file, **found)


def _image_columns(table: pd.DataFrame) -> list[str]:
    return [name for name in table if name.partition(".")[0] == "image"]


def klarf_rows(path: Path, source: Source) -> pd.DataFrame:
    if any(path.samefile(other) for other in source.klarfs):
        return pd.DataFrame()
    klarf = read_klarf(path, source.encoding)
    choices = {MAIN_VIEW: FIRST} | (source.klarf_choices or shared_views(klarf))
    table = list_defects(klarf, path, choices)
    source.klarf_views |= choices
    source.klarfs.append(path)
    source.inspections += klarf.wafer_facts()
    source.notes += [f"{path}: {note}" for note in klarf.notes]
    source.wafers += ["/".join(filter(None, klarf.names(wafer))) for wafer in klarf.wafers]
    for label, code in table[["label", "code"]].drop_duplicates().itertuples(index=False):
        other = next((n for n, c in source.class_codes.items() if c == code and n != label), None)
        if label and other:
            source.notes.append(
                f"{path}: class {code} is {label!r} here and {other!r} in another file"
            )
        source.class_codes |= {label: int(code)} if label else {}
    origin = f"{path}, line " + table.pop("line").astype(str)
    table = table.drop(columns="code").rename(
        columns={name: METADATA + name for name in klarf.cells}
    )
    # As text, like a manifest's, so that one check serves both.
    places = table[["x", "y"]].round(6).astype(str).fillna("")
    return table.assign(
        origin=origin,
        file=str(path),
        klarf=str(path),
        klarf_row=table.index.astype(str),
        x=places.x,
        y=places.y,
    )
