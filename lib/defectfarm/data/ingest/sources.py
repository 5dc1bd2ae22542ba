"""A source once it is read: a table of defects, and what there is to say about it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from defectfarm.data.defects import one_row_a_view
from defectfarm.data.ingest.klarf.headers import WaferFacts
from defectfarm.data.ingest.memory import InMemory
from defectfarm.data.preprocessing import MAIN_VIEW
from defectfarm.errors import UserError

_ROWS_NAMED_ONE_BY_ONE = 20


@dataclass
class Source:
    named: list[Path]
    columns: Mapping[str, str]
    klarf_choices: dict[str, str]
    """Which of a KLARF defect's images each view is. Empty, it is all that they share."""
    encoding: str | None = None
    to_predict: bool = False
    """Then labels do not matter, and every image of a folder is wanted."""
    layouts: list[str] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)
    """How many of a folder's files are not used, by the reason."""
    views: list[str] = field(default_factory=lambda: [MAIN_VIEW])
    klarf_views: dict[str, str] = field(default_factory=dict)
    """The choices that were read."""
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    """`COLUMNS`, with `path` (the image file), `file` (the one that lists it), `origin` (for
    messages), `problem`, `inspection`, and for a defect of a KLARF file that file as `klarf` and
    its place there as `klarf_row`.
    Such a defect need not have an image. Each further view has its `image`, `path` and `page`."""
    notes: list[str] = field(default_factory=list)
    klarfs: list[Path] = field(default_factory=list)
    wafers: list[str] = field(default_factory=list)
    """Those of KLARF files, with or without defects."""
    inspections: list[WaferFacts] = field(default_factory=list)
    class_codes: dict[str, int] = field(default_factory=dict)
    held: dict[str, InMemory] = field(default_factory=dict)
    """The images that were given in memory, by their names in the table."""

    @property
    def title(self) -> str:
        return ", ".join(map(str, self.named)) or "given in Python"

    def refuse(self, rows: pd.Series, cause: str | pd.Series) -> None:
        """Marks the rows that the mask picks. Each keeps its first problem."""
        if rows.any():
            self.table["problem"] = self.table.problem.mask(
                rows & (self.table.problem == ""), cause
            )

    def with_images(self) -> pd.DataFrame:
        """Most defects of a KLARF file were never photographed, which is no fault."""
        return self.table[(self.table.image != "") | (self.table.problem != "")]

    def files(self) -> list[Path | str]:
        """All that is read."""
        read = one_row_a_view(self.table, self.views, ["path"]).path.unique()
        return [*self.named, *self.klarfs, *read]

    def in_memory(self) -> dict[str, tuple[str, InMemory]]:
        """By path, each image of a view that has no file, with its origin."""
        if not self.held:
            return {}
        listed = one_row_a_view(self.table, self.views, ["image", "path"]).join(self.table.origin)
        cells = listed[listed.image.isin(self.held)].itertuples(index=False)
        return {path: (origin, self.held[name]) for name, path, origin in cells}

    def problems(self) -> list[str]:
        """One for each bad row, but only one for a stack or frame that many rows lack."""
        bad = self.table[self.table.problem != ""]
        sharing = bad.groupby(["path", "problem"]).origin.transform("size")
        crowd = (sharing > _ROWS_NAMED_ONE_BY_ONE) & (bad.path != "")
        others = (" and " + (sharing - 1).astype(str) + " more rows").where(crowd, "")
        lines = bad.origin + others + ": " + bad.problem
        return list(lines[~(crowd & bad.duplicated(["path", "problem"]))])


def refuse_problems(problems: list[str], consequence: str) -> None:
    if problems:
        raise UserError("\n  ".join([consequence, *problems]))
