"""A bounded log of what a model answered in use, with the images of its review queue."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from defectfarm.data import images
from defectfarm.data.defects import view_column
from defectfarm.data.frames import content_hash
from defectfarm.data.preprocessing import MAIN_VIEW
from defectfarm.errors import StorageError, UserError
from defectfarm.workspace.outputs import check_is_empty
from defectfarm.workspace.storage import Location, checked_name, home, read_each, unique_stamp

_TEXTS = ["reason", "lot", "wafer", "step", "tool", "id"]
COLUMNS = ["time", "version", "sent_as", "pixel_x", "pixel_y", "predicted", "confidence", "review"]
COLUMNS += _TEXTS


def _folder(model: str) -> Location:
    return home() / "logs" / checked_name(model, "model")


def exists(model: str) -> bool:
    return bool(_folder(model).children())


def append(model: str, rows: list[dict[str, Any]], most_bytes: int) -> None:
    """Each row has `COLUMNS`, and `files` by view. The oldest parts go, to fit `most_bytes`."""
    table = pd.DataFrame(rows, columns=COLUMNS)
    for view in dict.fromkeys([MAIN_VIEW, *(view for row in rows for view in row["files"])]):
        table[view_column("file", view)] = [row["files"].get(view) for row in rows]
    (_folder(model) / f"{unique_stamp()}.parquet").write_table(table)
    _folder(model).keep_last(most_bytes)


def _parts(model: str) -> list[pd.DataFrame]:
    def read(part: Location) -> pd.DataFrame | None:
        with suppress(StorageError):  # it went just now
            return part.read_table()
        return None

    return [part for part in read_each(_folder(model).children(), read) if part is not None]


def count_queued(model: str) -> int:
    return sum(int(part.file.count()) for part in _parts(model))


def export(model: str, folder: Path) -> dict[str, Any]:
    """Writes every answer, and the queued images with a manifest that `import` reads."""
    if not (parts := _parts(model)):
        raise UserError(f"Nothing is logged for {model}. Serve it with --log-mb.")
    check_is_empty(folder)
    (folder / "images").mkdir(parents=True)
    log = pd.concat(parts, ignore_index=True)
    log[_TEXTS] = log.reindex(columns=_TEXTS).astype("str").fillna("")  # 0.1.0 logged none
    log[COLUMNS].to_parquet(folder / "predictions.parquet", index=False)
    marked = log.dropna(subset="file")
    names = pd.DataFrame(
        {
            column.replace("file", "image", 1): [_saved(file, folder) for file in marked[column]]
            for column in log
            if column.partition(".")[0] == "file"
        },
        marked.index,
        dtype="str",
    )
    # The model's answer is no label, so it stays in its own column.
    rows = marked[COLUMNS].join(names).assign(label="", queued_by=model)
    rows["split"] = "train"  # they are no random sample, so they must not test or calibrate
    tables = _by_views(rows, list(names))
    manifests = [folder / "manifest.parquet"]
    manifests += [folder / f"manifest-{number}.parquet" for number in range(2, len(tables) + 1)]
    for table, manifest in zip(tables, manifests, strict=True):
        table.to_parquet(manifest, index=False)
    result = {
        "predictions": len(log),
        "images": sum(map(len, tables)),
        "manifest": str(manifests[0]),
    }
    return result | ({"other_manifests": list(map(str, manifests[1:]))} if len(tables) > 1 else {})


def _saved(file: Any, folder: Path) -> str | None:
    """The name under which it was written. A row has no file for a view that its version lacks."""
    if not isinstance(file, bytes):
        return None
    (folder / (name := f"images/{content_hash(file)}{images.suffix_of(file)}")).write_bytes(file)
    return name


def _by_views(rows: pd.DataFrame, columns: list[str]) -> list[pd.DataFrame]:
    """A data set's defects all have the same views, and a model's versions need not.

    The table with the newest row is first.
    """
    groups = [group for _, group in rows.groupby([rows[name].isna() for name in columns])]
    return [
        group.drop(columns=[name for name in columns if group[name].isna().any()]).drop_duplicates(
            ["image", "pixel_x", "pixel_y"]
        )
        for group in sorted(groups, key=lambda group: -group.index[-1])
    ] or [rows]
