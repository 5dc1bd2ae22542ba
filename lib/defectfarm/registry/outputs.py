"""Where `predict` writes its answers: a table, or copies of the KLARF files that were read."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from defectfarm.data import images
from defectfarm.data.defects import METADATA
from defectfarm.data.exports import TABLES, check_is_no_input, drafted, table_writer
from defectfarm.data.ingest.klarf import read_klarf
from defectfarm.data.ingest.klarf.records import CLASS
from defectfarm.data.ingest.klarf.writing import class_codes
from defectfarm.data.ingest.sources import Source
from defectfarm.errors import UserError
from defectfarm.registry.bundles import BundleRecord
from defectfarm.registry.predictor import Answers

Write = Callable[[pd.DataFrame, Answers], None]
"""Takes some of the source's rows and their answers."""

_ANSWER = {
    "label": "str",
    "confidence": float,
    "review": bool,
    "unfamiliar": "boolean",
    "error": "str",
    "reason": "str",
    "novelty": float,
}
_PEAK = {"defect_x": "Int64", "defect_y": "Int64"}


@dataclass(frozen=True)
class KlarfOptions:
    codes: Mapping[str, int] = field(default_factory=dict)
    overwrite: bool = False
    review_code: int | None = None
    """For the unclassified defects that are marked."""


def output(
    out: Path, source: Source, model: BundleRecord, options: KlarfOptions, counts: Counter[str]
) -> AbstractContextManager[Write]:
    """`counts` receives what was done to the classes of KLARF files."""
    if out.suffix.lower() in TABLES:
        check_is_no_input(out, source.files())
        return _table(out, source, model)
    if (
        not source.klarfs
        or (source.table.klarf == "").any()
        or out.suffix.lower() in images.SUFFIXES | {".xlsx"}
    ):
        raise UserError(
            f"{out} must end in .csv or .parquet. Only KLARF sources can be written as KLARF."
        )
    return _klarf_copies(out, source, model, options, counts)


@contextmanager
def _table(out: Path, source: Source, model: BundleRecord) -> Iterator[Write]:
    whole = source.table
    is_used = {name: (whole[name] != "").any() for name in ("klarf", "lot", "wafer")}
    is_used |= {name: whole[name].notna().any() for name in ("x", "y", "pixel_x", "pixel_y")}
    is_used |= {"page": whole.page.any(), METADATA + "DEFECTID": METADATA + "DEFECTID" in whole}
    asked = ["image", *(name for name, used in is_used.items() if used)]
    kinds = _ANSWER | (_PEAK if model.catch_all else {})

    def write(rows: pd.DataFrame, answers: Answers) -> None:
        found = pd.DataFrame(answers, rows.index, list(kinds)).astype(kinds)
        shares = pd.DataFrame(
            [a.get("probabilities", {}) for a in answers], rows.index, model.classes, float
        )
        shown = rows[asked].rename(columns={METADATA + "DEFECTID": "defect_id"})
        write_part(pd.concat([shown, found, shares.add_prefix("probability.")], axis=1))

    with table_writer(out) as write_part:
        yield write


@contextmanager
def _klarf_copies(
    out: Path,
    source: Source,
    model: BundleRecord,
    options: KlarfOptions,
    counts: Counter[str],
) -> Iterator[Write]:
    """With several files, `out` is a folder."""
    into_folder = len(source.klarfs) > 1 or out.is_dir()
    targets = {path: out / path.name if into_folder else out for path in source.klarfs}
    if len(set(targets.values())) < len(targets):
        raise UserError(f"Two KLARF files have the same name, so {out} cannot hold both copies.")
    inputs, codes, klarfs = source.files(), {}, {}
    written = {path: path.stat().st_mtime_ns for path in targets}
    for path, target in targets.items():  # before any time is spent
        check_is_no_input(target, inputs)
        klarfs[path] = klarf = read_klarf(path, source.encoding)
        codes[str(path)] = own = class_codes(
            klarf, model.known_classes, model.class_codes, options.codes
        )
        for name in (name for name, code in own.items() if code == options.review_code):
            raise UserError(f"The review code {options.review_code} means {name!r} in {path}.")
    classes: defaultdict[str, dict[int, int]] = defaultdict(dict)
    counts.update(filled=0, disagreements=0, overwritten=0)

    def write(rows: pd.DataFrame, answers: Answers) -> None:
        numbers = pd.to_numeric(rows.reindex(columns=[METADATA + CLASS]).iloc[:, 0], "coerce")
        found = zip(rows.klarf, rows.klarf_row, rows.label, numbers, answers, strict=True)
        for path, row, label, number, answer in found:
            if answer["review"] and not label and options.review_code is not None:
                classes[path][int(row)] = options.review_code
            if answer["label"] is None:
                continue
            code = codes[path][answer["label"]]
            if label and (code == number or model.class_of(label) == answer["label"]):
                continue
            counts["disagreements"] += bool(label)
            if not answer["review"] and (options.overwrite or not label):
                classes[path][int(row)] = code
                counts["overwritten" if label else "filled"] += 1

    yield write
    for path, target in targets.items():
        if path.stat().st_mtime_ns != written[path]:
            raise UserError(f"{path} changed while it was being classified.")
        with drafted(target) as draft:
            draft.write_bytes(klarfs[path].with_classes(classes[str(path)]))
