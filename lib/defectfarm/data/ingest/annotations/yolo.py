"""YOLO: a text file for each image, with a class number and a box or polygon on each line."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from defectfarm.data.ingest.annotations.frames import SHARES, AnnotatedFrame, Lenient, Mark
from defectfarm.data.ingest.annotations.lookup import ImageLookup
from defectfarm.data.ingest.names import SPLIT_NAMES, folder_of, suffix
from defectfarm.data.ingest.text import read_text
from defectfarm.data.ingest.tree import Tree
from defectfarm.errors import LimitError, UserError
from defectfarm.settings import explain

CONFIGS = (".yaml", ".yml")
MAX_CONFIG_BYTES = 2**17
_CLASS_LIST = re.compile(r"(.*/)?(classes\.txt|[^/]+\.(names|labels))", re.IGNORECASE)
_NAMES_KEY = re.compile(r"^names\s*:", re.MULTILINE)
_SHAPE = re.compile(r"\s*\d+(\.0*)?([ \t]+[-+\d.,eE]+){4}")
_SLACK = 0.05
"""Tools let a shape reach a little past the frame's edge."""


class _Config(Lenient):
    names: list[str] | dict[int, str]
    train: str | list[str] = []
    val: str | list[str] = []
    test: str | list[str] = []
    kpt_shape: list[int] = []

    @property
    def labels(self) -> dict[int, str]:
        return self.names if isinstance(self.names, dict) else dict(enumerate(self.names))

    def split_of(self, folder: str) -> str:
        """Empty for a folder that is in no split, or in several."""
        found = set()
        for key in ("train", "val", "test"):
            paths = [given] if isinstance(given := getattr(self, key), str) else given
            if any(path and f"/{path.strip('./')}/" in f"/{folder}/" for path in paths):
                found.add(SPLIT_NAMES[key])
        return found.pop() if len(found) == 1 else ""


def read_yolo(
    tree: Tree, lookup: ImageLookup, encoding: str | None, config_file: str | None = None
) -> list[AnnotatedFrame]:
    """Empty if the text files are something else, such as a microscope's settings."""
    texts: dict[str, str | UserError] = {}
    for name in tree.others:
        if suffix(name) == ".txt" and lookup.of_sidecar(name):
            try:
                texts[name] = read_text(tree.root / name, encoding)
            except UserError as error:
                texts[name] = error.detached()
    written = [str(text) for text in texts.values() if str(text).strip()]
    if not texts or 2 * sum(bool(_SHAPE.match(text)) for text in written) < len(written):
        return []
    config = _config(tree, encoding, config_file)
    if not config and not written:
        return []
    if not config:
        tree.notes.append("no data.yaml or classes.txt names the classes, so they are numbers")
        config = _Config(names=[])
    labels, split_of = config.labels, cache(config.split_of)
    frames = [_frame(name, text, labels, bool(config.kpt_shape)) for name, text in texts.items()]
    for frame in frames:
        frame.split = split_of(folder_of(lookup.of_sidecar(frame.file)[0]))
    return frames


def _config(tree: Tree, encoding: str | None, chosen: str | None) -> _Config | None:
    found = {}
    for name in [chosen] if chosen else tree.others:
        if suffix(name) in CONFIGS and (config := _read_config(tree, name, encoding)):
            found[name] = config
        elif _CLASS_LIST.fullmatch(name):
            lines = read_text(tree.root / name, encoding).rstrip().splitlines()
            found[name] = _Config(names=[line.strip() for line in lines])
    first = max(found, key=lambda name: suffix(name) in CONFIGS, default="")
    for name in (name for name in found if found[name].labels != found[first].labels):
        raise tree.ambiguous(
            f"{first} and {name} name the classes differently. Import the right .yaml file, or "
            "remove the wrong one"
        )
    tree.take(found)
    return found.get(first)


def _read_config(tree: Tree, name: str, encoding: str | None) -> _Config | None:
    text = ""
    with suppress(LimitError):
        text = read_text(tree.root / name, encoding)
    if not _NAMES_KEY.search(text):
        return None
    if len(text) > MAX_CONFIG_BYTES:
        raise LimitError(f"{tree.root / name} is larger than {MAX_CONFIG_BYTES // 2**10} kB.")
    try:  # every scalar stays text, so the class `no` is not false
        keys = YAML(typ="base").load(text)
        return _Config.model_validate({key: value for key, value in dict(keys).items() if value})
    except ValidationError as error:
        raise UserError(f"{tree.root / name}: {explain(error)[:300]}.") from error
    except (YAMLError, RecursionError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{tree.root / name} is not valid YAML: {cause}") from error


def _frame(
    file: str, text: str | UserError, labels: Mapping[int, str], has_key_points: bool
) -> AnnotatedFrame:
    frame = AnnotatedFrame("", SHARES, file=file)
    if isinstance(text, UserError):
        frame.problem = str(text).rstrip(".")
        return frame
    for number, line in enumerate(text.splitlines(), 1):
        try:
            if cells := line.replace(",", ".").split():
                frame.marks.append(_mark(cells[:5] if has_key_points else cells, labels))
        except ValueError as error:
            frame.problem = frame.problem or f"line {number}: {error}"
    return frame


def _mark(cells: list[str], labels: Mapping[int, str]) -> Mark:
    code, *numbers = map(float, cells)
    if not code.is_integer() or code < 0 or (labels and code not in labels):
        raise ValueError(f"the class {cells[0][:20]} is not among the names")
    if len(numbers) < 4 or len(numbers) % 2:
        raise ValueError(f"{len(numbers)} numbers are neither a box nor a polygon")
    if not all(-_SLACK <= number <= 1 + _SLACK for number in numbers):
        raise ValueError("the numbers are not shares of the frame, from 0 to 1")
    label = labels.get(int(code), str(int(code)))
    return Mark(label, *numbers) if len(numbers) == 4 else Mark.around(label, numbers)
