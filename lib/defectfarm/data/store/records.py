"""What is recorded of a data set. Listing them needs no pandas."""

from typing import Any, Self

from pydantic import BaseModel

from defectfarm.data.borders import NO_BORDER
from defectfarm.data.preprocessing import MAIN_VIEW, OptionalBorder, Preprocessing, WhiteIn8Bits
from defectfarm.workspace.records import Record
from defectfarm.workspace.storage import entries, home

INDEX = "dataset.json"


class Lineage(BaseModel):
    """Where a data set of synthetic defects came from."""

    run: str
    dataset: str
    preprocessing: Preprocessing
    saw: dict[str, str]
    """The label of every real image that its generators saw, by id."""


class DatasetRecord(Record):
    name: str
    version: str = ""
    """A hash of the table and of what is recorded here."""
    rows: int
    classes: list[str]
    channels: int
    views: list[str] = [MAIN_VIEW]
    depth: str
    """The NumPy type of the deepest images."""
    levels: tuple[float, float] | None
    white_in_8_bits: WhiteIn8Bits = 255
    border: OptionalBorder = NO_BORDER
    unit: str
    """Of the positions on the wafer."""
    synthetic: bool
    lineage: Lineage | None = None
    split_by_lot: bool = False
    klarf_image: str | None = None
    """Which of a KLARF defect's images is its own."""
    klarf_views: dict[str, str] = {}
    """Which of them each further view is."""
    class_codes: dict[str, int] = {}
    """The number of each class in the KLARF files that it came from."""
    labelled_until: str = ""
    """The last event of its labelling campaign that its labels include."""

    @classmethod
    def all(cls) -> list[Self]:
        return [cls.load(entry / INDEX) for entry in entries(home() / "datasets", INDEX)]

    def describe(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"lineage": {"saw"}})
