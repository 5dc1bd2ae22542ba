"""Every file under a folder. Each ends up used, or passed over for a reason."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from defectfarm.data.ingest.names import is_image
from defectfarm.errors import UserError

HIDDEN = "hidden files"
NOT_IMAGES = "files that are not images"
PREVIEWS = "previews and a file server's own files"
LINKS = "links to a folder that is already read"
_EXAMPLES = 5
_OF_A_SERVER = re.compile(
    r"@eaDir|@Recycle|@Recently-Snapshot|[#~](recycle|snapshot)|\$RECYCLE\.BIN|__MACOSX.*"
    r"|System Volume Information|lost\+found|_*(thumb|thumbnail|preview)s?",
    re.IGNORECASE,
)


class AmbiguousError(UserError):
    """A folder that can be read in two ways, which differ in their labels or splits."""


@dataclass
class Tree:
    """Names are paths from the root, with `/`."""

    root: Path
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    passed_over: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)

    def take(self, names: Collection[str]) -> None:
        """These are accounted for, so no later step sees them."""
        if taken := set(names):
            self.images = [name for name in self.images if name not in taken]
            self.others = [name for name in self.others if name not in taken]

    def pass_over(self, names: Sequence[str], reason: str) -> None:
        self.passed_over[reason] += names
        self.take(names)

    def ambiguous(self, cause: str) -> AmbiguousError:
        return AmbiguousError(f"{self.root} can be read in two ways: {cause}.")


def examples(names: Iterable[str], separator: str = ", ") -> str:
    names = list(names)
    return separator.join(names[:_EXAMPLES] + ["..."] * (len(names) > _EXAMPLES))


def spelt_out(name: str) -> str:
    """A name that is not UTF-8, with its bytes spelt out."""
    return os.fsencode(name).decode(errors="backslashreplace")


def walk(root: Path) -> Tree:
    """Links are followed last, so that a folder keeps its own name."""
    tree, files, visited = Tree(root), dict[tuple[str, ...], list[str]](), set[Path]()
    waiting = deque([root])
    while waiting:
        top = waiting.popleft()
        real = top.resolve()
        if real in visited or (top != root and root.resolve().is_relative_to(real)):
            tree.passed_over[LINKS].append(top.relative_to(root).as_posix())
            continue
        for parent, folders, names in os.walk(top, onerror=_raise):
            if (place := real / Path(parent).relative_to(top)) in visited:
                folders.clear()
                continue
            visited.add(place)
            files[parts := Path(parent).relative_to(root).parts] = sorted(names)
            links = [Path(parent, name) for name in folders if not _why_unseen((*parts, name))]
            links = [link for link in links if link.is_symlink()]
            waiting += sorted(links, key=lambda link: (link.name != link.resolve().name, link))
    for parts, names in sorted(files.items()):
        prefix, reason = "".join(f"{part}/" for part in parts), _why_unseen(parts)
        for name in names:
            if reason or name.startswith("."):
                tree.passed_over[reason or HIDDEN].append(prefix + name)
            elif is_image(name):
                tree.images.append(prefix + name)
            elif (root / (prefix + name)).is_file():
                tree.others.append(prefix + name)
            else:  # a broken link, or a pipe that reading would wait on
                tree.passed_over[NOT_IMAGES].append(prefix + name)
    return tree


def _why_unseen(folders: tuple[str, ...]) -> str:
    if any(map(_OF_A_SERVER.fullmatch, folders)):
        return PREVIEWS
    return HIDDEN if any(name.startswith(".") for name in folders) else ""


def _raise(error: OSError) -> None:
    raise error
