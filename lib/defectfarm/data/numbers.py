"""Numbers as spreadsheets of any country write them."""

import numpy as np
import pandas as pd

_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?"
_THOUSANDS_OR_DECIMALS = r"[+-]?[1-9]\d{0,2},\d{3}"


def parse_numbers(text: pd.Series, column: str) -> tuple[pd.Series, pd.Series]:
    """The numbers, with NaN for a blank, and for each cell what is wrong with it, if anything."""
    plain = text.str.replace(",", ".").str.replace("\N{MINUS SIGN}", "-")
    numbers = plain.where(plain.str.fullmatch(_NUMBER)).astype("float64[pyarrow]").astype(float)
    doubtful = text.str.fullmatch(_THOUSANDS_OR_DECIMALS)
    advice = "': write it without the comma, or with a decimal point"
    # One cell such as 0,5 shows that the column's commas are decimal, and its points are not.
    if (text.str.contains(",") & ~doubtful).any():
        as_commas = plain.str.replace(".", ",").str.fullmatch(_THOUSANDS_OR_DECIMALS)
        doubtful = text.str.contains(".", regex=False) & as_commas
        advice = "' among decimal commas: write it without the point"
    cell, is_finite = f"{column} is '" + text, np.isfinite(numbers)
    causes = (cell + advice).where(doubtful, "")
    causes = causes.mask((text != "") & ~is_finite, cell + "', which is not a number")
    return numbers.where(is_finite), causes
