"""The sections on a lot's wafers: counts, densities, maps, and what repeats among them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from defectfarm.data.defects import wafer_keys
from defectfarm.monitoring.wafer_clusters import Inspection, Repeat, repeats
from defectfarm.reports.page import Gallery, Picture, Section, Table
from defectfarm.reports.wafer_map import Outline, wafer_map
from defectfarm.wording import counted

_WAFERS_DRAWN = 60


def wafer_sections(
    inspections: list[Inspection], empty: Sequence[str], colours: Mapping[str, str]
) -> tuple[list[str], list[Section]]:
    """With sentences for the verdict. `empty` names the wafers that have no defect."""
    drawn = [one for one in inspections if len(one.placed)][:_WAFERS_DRAWN]
    names = {one.name for one in drawn}
    rows = [_row(one, one.name in names) for one in inspections]
    rows += [[name, "0", "–", "0", "–", "–", "0"] for name in empty]
    header = ["Wafer", "Defects", "Radius", "Clusters", "In a cluster", "Area, cm²", "Per cm²"]
    sections = [Section("Wafers", [Table(header, rows)])] if rows else []
    if not drawn:
        return [], sections
    stacked = pd.concat([one.placed for one in drawn])
    places = stacked[["x", "y"]].to_numpy(float)

    def drawing(defects: pd.DataFrame, caption: str, rings: Sequence[tuple[float, ...]]) -> Picture:
        outline = Outline.of(defects.geometry.iloc[0], places, "")
        circles = [(x, y, radius) for x, y, radius, *_ in rings]
        own = defects[["x", "y"]].to_numpy(float)
        return wafer_map(outline, own, defects.label, colours, caption, circles)

    text = "Clusters are circled."
    if sum(len(one.placed) > 0 for one in inspections) > len(drawn):
        text += f" The {_WAFERS_DRAWN} wafers with the most defects are drawn."
    maps = [drawing(one.placed, one.name, one.clusters) for one in drawn]
    sections.append(Section("Wafer maps", [text, Gallery(maps, is_large=True)]))
    if (wafers := wafer_keys(stacked).nunique()) < 2:
        return [], sections
    found, unit = repeats(drawn), " mm" * bool(stacked.geometry.iloc[0])
    sentences = [_sentence(repeat, wafers, unit) for repeat in found]
    stack = drawing(stacked, f"{counted(wafers, 'wafer')}, stacked", found)
    said = sentences or ["No cluster repeats from wafer to wafer."]
    return sentences, [*sections, Section("What repeats", [*said, Gallery([stack], is_large=True)])]


def _row(inspection: Inspection, is_drawn: bool) -> list[str]:
    count, area, clusters = len(inspection.defects), inspection.area, ["–"] * 3
    if is_drawn:
        share = sum(one.defects for one in inspection.clusters) / len(inspection.placed)
        clusters = [f"{inspection.radius:.3g}", f"{len(inspection.clusters)}", f"{share:.0%}"]
    density = [f"{area / 100:,.1f}", _figure(100 * count / area)] if area else ["–"] * 2
    return [inspection.name, f"{count:,}", *clusters, *density]


def _sentence(repeat: Repeat, wafers: int, unit: str) -> str:
    which = f"{repeat.wafers} of {wafers}"
    if repeat.wafers == wafers:
        which = "Both" if wafers == 2 else f"All {wafers}"
    place = ", ".join(_figure(value, 2).replace("-", "−") for value in repeat[:2])
    size = f"about {_figure(2 * repeat.radius, 2)}{unit} across"
    return f"{which} wafers have a cluster near ({place}){unit}, {size}."


def _figure(value: float, digits: int = 3) -> str:
    return str(np.format_float_positional(value, digits, fractional=False, trim="-"))
