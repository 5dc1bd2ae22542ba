"""Files that leave the workspace. Each appears whole or not at all."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from defectfarm.errors import StorageError, UserError

TABLES = (".csv", ".parquet")
_FORMULA = r"'*[=+\-@\t\r]"


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Gives a file to fill, which then takes the place of `path`."""
    draft = path.with_name(f".{secrets.token_hex(4)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if draft.exists():
            draft.unlink()


def check_is_no_input(out: Path, inputs: Iterable[Path | str]) -> None:
    if out.exists() and any(Path(p).is_file() and out.samefile(p) for p in inputs):
        raise UserError(f"{out} is one of the inputs. Choose another place to write to.")


@contextmanager
def table_writer(path: Path) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Takes a table in parts, all with the same columns and types."""
    writers: list[pq.ParquetWriter] = []

    def write_parquet(part: pd.DataFrame) -> None:
        table = pa.Table.from_pandas(part, preserve_index=False)
        if not writers:
            writers.append(pq.ParquetWriter(draft, table.schema))
        writers[0].write_table(table)

    def write_csv(part: pd.DataFrame) -> None:
        texts = {name: as_text(part[name]) for name in part.select_dtypes("str")}
        is_first = not draft.exists()
        # Without the mark, Excel reads UTF-8 as another encoding.
        encoding = "utf-8-sig" if is_first else "utf-8"
        part.assign(**texts).to_csv(
            draft, index=False, mode="a", header=is_first, encoding=encoding, lineterminator="\r\n"
        )

    with drafted(path) as draft:
        try:
            yield write_parquet if path.suffix.lower() == ".parquet" else write_csv
        finally:
            for writer in writers:
                writer.close()


def as_text(cells: pd.Series) -> pd.Series:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    return cells.mask(cells.str.match(_FORMULA, na=False), "'" + cells)


def without_apostrophes(cells: pd.Series) -> pd.Series:
    """Undoes `as_text`."""
    return cells.mask(cells.str.match("'" + _FORMULA, na=False), cells.str[1:])
