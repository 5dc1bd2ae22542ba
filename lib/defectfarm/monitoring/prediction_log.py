"""A bounded log of what the endpoint answered, with the images that it marked for review."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from defectfarm.data import images
from defectfarm.data.frames import content_hash
from defectfarm.errors import StorageError, UserError
from defectfarm.workspace.outputs import check_is_empty
from defectfarm.workspace.storage import Location, checked_name, home, unique_stamp

COLUMNS = ["time", "version", "sent_as", "pixel_x", "pixel_y", "predicted", "confidence", "review"]


def _folder(model: str) -> Location:
    return home() / "logs" / checked_name(model, "model")


def append(model: str, rows: list[dict[str, Any]], most_bytes: int) -> None:
    """Each row has `COLUMNS` and perhaps `file`. The oldest parts go to keep under `most_bytes`."""
    content = pd.DataFrame(rows, columns=[*COLUMNS, "file"]).to_parquet(index=False)
    # The size is in the name, so that one listing is enough to keep the bound.
    (_folder(model) / f"{unique_stamp()}-{len(content)}.parquet").write_bytes(content)
    for part in reversed(_folder(model).children()):
        most_bytes -= int(part.name.removesuffix(".parquet").rpartition("-")[2])
        if most_bytes < 0:
            part.delete()


def export(model: str, folder: Path) -> dict[str, Any]:
    """Writes every answer, and the marked images with a manifest that `import` reads."""
    parts = []
    for part in _folder(model).children():
        with suppress(StorageError):  # it went just now
            parts.append(part.read_table())
    if not parts:
        raise UserError(f"Nothing is logged for {model}. Serve it with --log-mb.")
    check_is_empty(folder)
    (folder / "images").mkdir(parents=True)
    log = pd.concat(parts, ignore_index=True)
    log[COLUMNS].to_parquet(folder / "predictions.parquet", index=False)
    marked = log.dropna(subset="file").drop_duplicates(["file", "pixel_x", "pixel_y"])
    names = [f"images/{content_hash(file)}{images.suffix_of(file)}" for file in marked.file]
    for name, file in zip(names, marked.file, strict=True):
        (folder / name).write_bytes(file)
    # The model's answer is no label, so it stays in its own column.
    marked[COLUMNS].assign(image=names, label="").to_parquet(
        folder / "manifest.parquet", index=False
    )
    return {
        "predictions": len(log),
        "images": len(marked),
        "manifest": str(folder / "manifest.parquet"),
    }
