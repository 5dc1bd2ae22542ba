"""What the usual names of files and folders mean. Case, spaces, dots and dashes do not count."""

import re
from functools import lru_cache

from defectfarm.data import images

GOOD = "good"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "eval", "evaluation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}

_IMAGES = "(?:images?|imgs?|pictures?|pics|photos?|frames|crops|samples|data|datasets?|files)"
_SPLIT = re.compile(
    rf"\d*(?:obj|seg|{_IMAGES})?({'|'.join(SPLIT_NAMES)})(?:set|split|public|private|{_IMAGES})*\d*"
)
_CONTAINER = re.compile(rf"(?:jpe?g|png|bmp|tiff?|raw|all){_IMAGES}?|{_IMAGES}|default")
_POOL = re.compile(
    rf"(?:un(?:labell?ed|classified|sorted|annotated)(?:pool)?|no(?:label|class)s?|notlabell?ed"
    rf"|to(?:label|do|sort)|pool){_IMAGES}?"
)
_BATCH = re.compile(r"(?:lot|wafer|slot|batch|group|run|day|tool)[a-z]?\d+[a-z]?|20\d{6}\d*")
_MASKS = re.compile(
    r"(?:defect|binary|gt|pixel|seg|train|val|test)?masks?(?:images)?|groundtruths?|gts?"
    r"|seg|segmentations?(?:class|object|s|maps|masks)?"
)
_ANNOTATIONS = re.compile(r"labels?|annotations?|anns?|annos?|xmls?|txts?|jsons?|coco|yolo|voc")
_NO_DEFECT = re.compile("good|ok|normal|clean|none|pass|nodefects?|defectfree")


@lru_cache(4096)
def _squeezed(name: str) -> str:
    return re.sub(r"[\s._-]+", "", name).casefold()


def suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def stem(name: str) -> str:
    return name[name.rfind("/") + 1 :].rpartition(".")[0]


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def is_image(name: str) -> bool:
    return suffix(name) in images.SUFFIXES


def split_of_folder(name: str) -> str:
    """Of one folder's own name, such as `Val` or `train2017`. Empty if it is no split."""
    return SPLIT_NAMES[found[1]] if (found := _SPLIT.fullmatch(_squeezed(name))) else ""


@lru_cache(4096)
def split_of_path(folder: str) -> str:
    return next(filter(None, map(split_of_folder, reversed(folder.split("/")))), "")


def split_of_listing(name: str) -> str:
    """Of a file that lists images, such as `instances_val2017.json` or `train/labels.csv`."""
    named = {SPLIT_NAMES.get(word) for word in re.findall("[a-z]+", stem(name).lower())} - {None}
    return str(named.pop()) if len(named) == 1 else split_of_path(folder_of(name))


def is_container(name: str) -> bool:
    """It says only that there are images inside."""
    return bool(_CONTAINER.fullmatch(_squeezed(name)))


def is_pool(name: str) -> bool:
    return bool(_POOL.fullmatch(_squeezed(name)))


def is_batch(name: str) -> bool:
    """A lot, a wafer or a date."""
    return bool(_BATCH.fullmatch(_squeezed(name)))


def holds_masks(name: str) -> bool:
    return bool(_MASKS.fullmatch(_squeezed(name))) or holds_annotations(name)


def holds_annotations(name: str) -> bool:
    return bool(_ANNOTATIONS.fullmatch(_squeezed(name)))


def means_no_defect(label: str) -> bool:
    return bool(_NO_DEFECT.fullmatch(_squeezed(label)))
