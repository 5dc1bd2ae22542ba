"""A report is a verdict and some sections. It renders as one HTML file that fetches nothing."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from defectfarm.data import images
from defectfarm.data.exports import drafted

COLOURS = ["#1f6fb5", "#e07b00", "#1b9e77", "#c8375d", "#7a5cc0", "#7a6a55", "#17a5c4", "#9a9a00"]


@dataclass(frozen=True)
class Cell:
    text: str
    shade: float = 0
    """From 0 to 1."""


@dataclass(frozen=True)
class Bar:
    text: str
    length: float
    """From 0 to 1."""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell | Bar]]
    caption: str = ""
    is_text: bool = False
    """Its cells are sentences, and wrap."""
    is_matrix: bool = False
    """It scrolls under fixed headers."""


@dataclass(frozen=True)
class Picture:
    address: str
    """A data: address."""
    caption: str
    original: str = ""
    """The address of what it enlarges to."""

    @classmethod
    def of(cls, content: bytes, kind: str, caption: str) -> "Picture":
        return cls(f"data:image/{kind};base64,{base64.b64encode(content).decode()}", caption)

    @classmethod
    def of_pixels(cls, pixels: images.Frame, caption: str) -> "Picture":
        return cls.of(images.encode(pixels), "png", caption)


@dataclass(frozen=True)
class Gallery:
    pictures: Sequence[Picture]
    is_large: bool = False


@dataclass(frozen=True)
class Strips:
    """Rows of crops that line up, each with its caption beside it."""

    strips: Sequence[Picture]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[str | Table | Picture | Gallery | Strips]


@dataclass(frozen=True)
class Report:
    title: str
    verdict: list[str]
    sections: list[Section]
    metrics: dict[str, Any] = field(default_factory=dict)
    """The headline figures, for programs."""

    def html(self, facts: dict[str, str], job: str, synthetic: bool) -> str:
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
        )
        page = templates.get_template("page.html")
        return page.render(report=self, facts=facts, job=job, synthetic=synthetic)

    def write(self, path: Path, facts: dict[str, str], synthetic: bool = False) -> None:
        with drafted(path) as draft:
            draft.write_text(self.html(facts, "", synthetic), "utf-8", "backslashreplace")
