"""The rows that add up a spreadsheet's other rows, and so name no image."""

import os
import re
from pathlib import Path

import pandas as pd

from defectfarm.data.ingest.cells import plain

_WORDS = (
    r"(grand|sub|sous)?[ -]?total[est]?|sum|count|average|(eind|sub)?totaal|s[ou]m?ma|somme"
    r"|gesamt|(gesamt|zwischen|teil)?(summe|ergebnis)|razem|celkem|toplam|итог[ои]?|всего"
    r"|[合総總总小集][計计]|汇总|총?합계|[총소]계"
)
_TOTAL = re.compile(rf"\W*({_WORDS})([\s:=(].*|\W*)|.*\s({_WORDS})[\W\d]*", re.IGNORECASE)
_LONGEST = 80
_COUNT = re.compile(r"[\W\d]*(\d \w+)?")


def total_rows(table: pd.DataFrame, folder: Path) -> dict[int, str]:
    """Each one's word for itself, by row. Its image is blank, a count, or that word."""
    unnamed = table[~table.image.str.contains(r"\.[A-Za-z][A-Za-z0-9]*$")]
    found = {}
    for row, image, cells in zip(unnamed.index, unnamed.image, unnamed.to_numpy(), strict=True):
        is_count = len(image) <= _LONGEST and _COUNT.fullmatch(image)
        word = next(filter(_says_total, cells if is_count else [image]), None)
        if word and not os.path.isfile(folder / image):  # noqa: PTH113, as it may not be a path
            found[row] = word
    return found


def _says_total(cell: str) -> bool:
    return len(cell) <= _LONGEST and bool(_TOTAL.fullmatch(plain(cell)))
