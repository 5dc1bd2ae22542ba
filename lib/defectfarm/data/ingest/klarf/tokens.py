"""Splits a KLARF file into tokens with array operations, and remembers where each one lies."""

import codecs
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from defectfarm.errors import UserError

Indices = NDArray[np.int64]
"""Numbers of tokens."""
_NO_BREAK = "\N{NO-BREAK SPACE}".encode()


class Tokens:
    """Words, strings in quotes, and the marks `;`, `,`, `{` and `}`."""

    def __init__(self, content: bytes, name: str, encoding: str | None = None) -> None:
        self.content, self.name, self.encoding = content, name, encoding or "UTF-8"
        self.undecoded: dict[str, int] = {}
        """The texts so far whose bytes do not fit the encoding, each with its first token."""
        text = np.frombuffer(content, np.uint8)
        space = text <= ord(" ")
        space[:3] |= content.startswith(codecs.BOM_UTF8)
        if _NO_BREAK in content:  # as in text that was copied from a page
            pairs = np.flatnonzero((text[:-1] == _NO_BREAK[0]) & (text[1:] == _NO_BREAK[1]))
            space[pairs] = space[pairs + 1] = True
        mark = (text == ord(";")) | (text == ord(",")) | (text == ord("{")) | (text == ord("}"))
        self._line_ends = np.flatnonzero(text == ord("\n" if b"\n" in content else "\r"))
        quoted = self._inside_quotes(text)
        space &= ~quoted
        mark &= ~quoted
        solid, apart = ~space, space | mark
        boundary = np.concatenate([[True], apart[1:] | apart[:-1], [True]])[: len(text) + 1]
        self.starts = np.flatnonzero(solid & boundary[:-1])
        self.ends = np.flatnonzero(solid & boundary[1:]) + 1
        self.marks = np.flatnonzero(mark[self.starts])
        self._first_bytes = text[self.starts[self.marks]]
        self._starts, self._ends = self.starts.data, self.ends.data  # faster for one at a time

    def _inside_quotes(self, text: NDArray[np.uint8]) -> NDArray[np.bool_]:
        quotes = np.flatnonzero(text == ord('"'))
        lines = np.append(np.searchsorted(self._line_ends, quotes), -1)
        for line in lines[:-1:2][lines[:-1:2] != lines[1::2]][:1]:
            raise UserError(f"{self.name}, line {line + 1}: a quote is not closed.")
        lengths = np.diff(quotes, prepend=0, append=len(text))
        return np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def semicolons(self) -> Indices:
        return np.asarray(self.marks[self._first_bytes == ord(";")])

    @cached_property
    def braces(self) -> Indices:
        return self.marks[self._first_bytes >= ord("{")]

    def raw(self, index: int) -> bytes:
        """Empty past either end."""
        is_inside = 0 <= index < len(self._starts)
        return self.content[self._starts[index] : self._ends[index]] if is_inside else b""

    def word(self, index: int) -> str:
        """For comparing with keywords, whose case varies."""
        return self.raw(index).decode("latin-1").lower()

    def text(self, first: int, end: int | None = None) -> str:
        """One token, or all before `end` with the spaces between them. Without the quotes.

        A byte that does not fit the encoding is written as `\\xb5`, and matters only once `used`.
        """
        last = first if end is None else end - 1
        if not first <= last < len(self):
            raise self.error(first, "a value is missing")
        raw = self.content[self._starts[first] : self._ends[last]]
        try:
            return raw.decode(self.encoding).strip('"').strip()
        except UnicodeDecodeError:
            text = raw.decode(self.encoding, "backslashreplace").strip('"').strip()
            self.undecoded.setdefault(text, first)
            return text

    def used(self, text: str) -> str:
        """For a text that becomes the name of a class, a wafer, a file or a view."""
        if text in self.undecoded:
            raise self.error(self.undecoded[text], self.not_decoded(text))
        return text

    def not_decoded(self, text: str) -> str:
        return (
            f"'{text[:60]}' is not {self.encoding}. Name the file's encoding, as in "
            "--encoding cp1252"
        )

    def integer(self, index: int) -> int:
        if not (raw := self.raw(index)).removeprefix(b"-").isdigit() or len(raw) > 18:
            raise self.unexpected(index, "a whole number")
        return int(raw)

    def count(self, index: int) -> int:
        if not 0 <= (count := self.integer(index)) <= len(self):
            raise self.unexpected(index, "a count")
        return count

    def texts(self, indices: Indices) -> pa.Array:
        """For cells that are only passed on, where an odd byte is no reason to stop."""
        cells = self._all.take(2 * indices)
        with suppress(pa.ArrowInvalid):
            texts = pc.ascii_trim(cells.cast(pa.large_string()), '"')
            if self.encoding == "UTF-8" or pc.all(pc.string_is_ascii(texts)).as_py():
                return texts
        decoded = [cell.decode(self.encoding, "replace").strip('"') for cell in cells.to_pylist()]
        return pa.array(decoded, pa.large_string())

    def numbers(self, indices: Indices, what: str, whole: bool = False) -> NDArray[np.float64]:
        """`NA` is NaN, unless they must be whole."""
        cells = self.texts(indices)
        try:
            values = pc.if_else(pc.equal(cells, "NA"), None, cells).cast(pa.float64())
        except pa.ArrowInvalid:
            import pandas as pd

            values = pa.array(pd.to_numeric(cells.to_pandas(), errors="coerce").fillna(np.inf))
        numbers = np.asarray(values.to_numpy(zero_copy_only=False), float)
        wrong = (np.abs(numbers) > 1e15) | (whole & (numbers != numbers.round()))
        for index in indices[wrong][:1]:
            raise self.unexpected(index, f"{'a whole' if whole else 'a'} number for {what}")
        return numbers

    @cached_property
    def _all(self) -> pa.Array:
        """A view of the file: tokens at even places, and the gaps between them at odd ones."""
        offsets = np.append(np.column_stack([self.starts, self.ends]), len(self.content))
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.content)]
        return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)

    def lines(self, indices: Indices) -> Indices:
        return np.searchsorted(self._line_ends, self.starts[indices]) + 1

    def error(self, index: int, cause: str) -> UserError:
        line = self.lines(np.array([min(index, len(self) - 1)]))[0] if len(self) else 1
        return UserError(f"{self.name}, line {line}: {cause}.")

    def unexpected(self, index: int, wanted: str) -> UserError:
        found = repr(self.raw(index)[:40].decode(errors="replace"))
        return self.error(
            index, f"expected {wanted}, and found {found if self.raw(index) else 'the end'}"
        )
