"""Which further images a source gives for each defect, such as a reference or other detectors."""

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from defectfarm.data.defects import METADATA
from defectfarm.data.ingest.memory import is_held
from defectfarm.data.ingest.names import is_image
from defectfarm.data.preprocessing import MAIN_VIEW
from defectfarm.errors import UserError

ImageChoice = str | int | Sequence[str | int] | None
"""Among a KLARF defect's images: its own, and then further views as `CHOICE` or `NAME=CHOICE`."""

_COLUMN = re.compile(rf"{re.escape(METADATA)}(?:image ?\. ?(.+)|(reference))", re.IGNORECASE)


def view_columns(table: pd.DataFrame, where: str) -> dict[str, str]:
    """New names for the metadata columns that are views, which those that name no files are not."""
    names: dict[str, str] = {}
    spellings = {name.casefold(): name for name in table}
    for column in table:
        if (found := _COLUMN.fullmatch(column)) and any(
            map(_names_an_image, table[column].unique())
        ):
            view = _checked_name(found[1] or found[2])
            if f"image.{view}" in names.values():
                raise UserError(f"{where} has two columns for the view {view!r}.")
            names[column] = f"image.{view}"
            if page := spellings.get(f"{METADATA}page.{view}"):
                names[page] = f"page.{view}"
    return names


def _names_an_image(name: str) -> bool:
    return is_image(name) or is_held(name)


def klarf_choices(image: ImageChoice) -> dict[str, str]:
    """By view name. It has only what the user has chosen."""
    given = [image] if isinstance(image, str | int) else image or []
    choices: dict[str, str] = {}
    for place, text in enumerate(map(str, given)):
        name, _, choice = text.rpartition("=")
        is_own = name == MAIN_VIEW or not (name or place)
        if (view := MAIN_VIEW if is_own else _checked_name(name or choice)) in choices:
            raise UserError(f"--image names the view {view!r} twice.")
        choices[view] = choice
    return choices


def as_trained(image: ImageChoice, own: str | None, further: Mapping[str, str]) -> list[str]:
    """The user's choices, and a data set's or a model's for the views that they leave open."""
    choices = {MAIN_VIEW: own or "1", **further} | klarf_choices(image)
    return [f"{view}={choice}" for view, choice in choices.items()]


def _checked_name(name: str) -> str:
    view = name.strip().casefold()
    if view == MAIN_VIEW or not re.fullmatch(r"\w[\w .-]{0,39}", view):
        raise UserError(
            f"{name!r} cannot name a further view: use up to 40 letters, digits, spaces, '.' or "
            f"'-'. {MAIN_VIEW!r} is the defect's own image."
        )
    return view
