"""Cells that are not what they seem: error values, invisible characters and exported JSON."""

import re
import unicodedata

import pandas as pd

# In every language, most error values are #WORD! or #WORD? in capitals.
_USUAL_ERROR = re.compile(r"#[¡¿]?[^\W\d_][\w/. -]+[!?]")
_OTHER_ERROR = re.compile(
    r"#(N/[ABD]|N/A .+|NA|NV|I/T|Н/Д|Δ/Υ|YOK|HIÁNYZIK|NENÍ_K_DISPOZICI|NEDOSTUPNÝ"  # noqa: RUF001
    r"|GETTING_DATA|ERROR|FEHLER|(REF|VALUE|NAME|NUM|NULL|DIV/0)[!?])|#{3,}|(ERR|FEHLER): ?\d{3}",
    re.IGNORECASE,
)
_JSON = r"""\[\s*\]$|(\[\s*)*\{\s*["']|\[\s*["']"""


def plain(text: str) -> str:
    """Any kind of space becomes a space, and what has no width goes."""
    kinds = map(unicodedata.category, text)
    shown = (" " if k == "Zs" else c for c, k in zip(text, kinds, strict=True) if k != "Cf")
    return "".join(shown).strip()


def plain_names(cells: pd.Series) -> pd.Series:
    """A name that differs from another only in the length of its gaps becomes that one."""
    odd = cells[~cells.str.isascii() | cells.str.contains(r"\s\s|[\t\n]")].unique()
    if not len(odd):
        return cells
    spellings = {text: plain(text) for text in odd}
    names = {*cells.unique(), *spellings.values()}
    for text, name in spellings.items():
        if (single := " ".join(name.split())) in names:
            spellings[text] = single
    return cells.map(spellings).fillna(cells).astype(str)


def are_errors(cells: pd.Series) -> pd.Series:
    """Such as `#N/A` and `#REF!`, but not `#3` or `NA`."""
    suspects = cells[cells.str.contains("#", regex=False) | cells.str.contains(":", regex=False)]
    return cells.isin([*filter(_is_error, suspects.unique())])


def _is_error(text: str) -> bool:
    return bool((text.isupper() and _USUAL_ERROR.fullmatch(text)) or _OTHER_ERROR.fullmatch(text))


def are_json(cells: pd.Series) -> pd.Series:
    return cells.str.match(f"(?:{_JSON})")
