"""Says how a lot or a time window differs from the defects that a model was qualified on."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self, get_args

import numpy as np

from defectfarm.evaluation import alike
from defectfarm.evaluation.bounds import usual_size
from defectfarm.evaluation.novelty import FEWEST_HELD_OUT, from_signatures
from defectfarm.evaluation.shifts import Reference
from defectfarm.monitoring.summaries import Summary, Suspect, sampled
from defectfarm.registry.bundles import Bundle

Kind = Literal["new_kind", "class_shift", "brightness", "focus", "noise", "reviews"]
KINDS = get_args(Kind)
FEWEST_IMAGES = 20
FALSE_ALARM_RATE = 0.01
_RISK_OF_A_NEW_KIND = FALSE_ALARM_RATE / 2
_RISK_OF_A_SHIFT = FALSE_ALARM_RATE / 8
"""Classes, brightness, detail and reviews share the other half."""


class Alarm(NamedTuple):
    kind: Kind
    message: str


class NewKind(NamedTuple):
    """Unfamiliar defects that are alike."""

    members: list[Suspect]
    images: int
    message: str
    is_clear: bool


@dataclass(frozen=True)
class Findings:
    alarms: list[Alarm] = field(default_factory=list)
    groups: list[NewKind] = field(default_factory=list)


def why_no_alarms(bundle: Bundle) -> str:
    return (
        f"Version {bundle.record.version} of {bundle.record.name} raises no alarms. They need "
        f"{FEWEST_HELD_OUT} validation labels from two wafers or groups, and a promotion by this "
        "release."
    )


@dataclass(frozen=True)
class Usual:
    """A version's answers to its validation split."""

    classes: dict[str, Reference]
    marked: Reference
    brightness: Reference
    detail: Reference
    block_size: float
    is_suspect: Reference
    suspects: list[Suspect]
    """A sample."""

    @classmethod
    def of(cls, bundle: Bundle) -> Self | None:
        evidence = bundle.evidence()
        count = len(evidence.brightness)
        names, blocks = np.unique(evidence.blocks[:count], return_inverse=True)
        if len(names) < 2:
            return None
        labels = np.array([label for label, _ in evidence.answers()][:count])
        suspects = [Suspect(s, str(blocks[row]), "") for row, s in evidence.signatures.items()]
        return cls(
            {name: Reference(labels == name, blocks) for name in bundle.record.known_classes},
            Reference(np.array(bundle.record.review.marks(evidence)[:count]), blocks),
            Reference(np.array(evidence.brightness), blocks),
            Reference(np.array(evidence.detail), blocks),
            usual_size(blocks),
            Reference(np.isin(np.arange(count), list(evidence.signatures)), blocks),
            sampled(suspects),
        )

    def findings(self, lot: Summary) -> Findings:
        if lot.images < FEWEST_IMAGES:
            return Findings()
        groups = self._groups(lot)
        new = [Alarm("new_kind", group.message) for group in groups if group.is_clear]
        return Findings([*new, *self._shifts(lot)], groups)

    def _groups(self, lot: Summary) -> list[NewKind]:
        if not self.suspects or not (sample := sampled(lot.sample)):
            return []
        rate, size = self.is_suspect.mean, (lot.images, lot.block_size(self.block_size))
        # Some usual wafers have more suspects than others. Only what is beyond that is evidence.
        plausible = lot.images * rate * np.exp(2 * self.is_suspect.error(*size) / rate)
        ours = _as_points(sample, len(sample) * min(plausible / lot.suspects, 1))
        found = []
        for group in alike.groups(ours, _as_points(self.suspects, len(self.suspects))):
            members = [sample[place] for place in group.members]
            images = round(len(members) * lot.suspects / len(sample))
            [(label, _)] = Counter(member.label for member in members).most_common(1)
            message = (
                f"{'About ' * (len(sample) < lot.suspects)}{images:,} alike, none like a known "
                f"class. The commonest answer for them is {label}."
            )
            found.append(NewKind(members, images, message, group.chance < _RISK_OF_A_NEW_KIND))
        return found

    def _shifts(self, lot: Summary) -> Iterator[Alarm]:
        size = lot.images, lot.block_size(self.block_size)
        shares = {name: lot.classes[name] / lot.images for name in self.classes}
        moved = [
            f"{name} is {shares[name]:.1%} of the answers, and usually {usual.mean:.1%}"
            for name, usual in self.classes.items()
            if usual.chance_of_share(shares[name], *size) < _RISK_OF_A_SHIFT / 2 / len(shares)
        ]
        if moved:
            yield Alarm("class_shift", f"The classes' shares have shifted: {'; '.join(moved)}.")
        brightness, detail = lot.brightness / lot.images, lot.detail / lot.images
        if self.brightness.chance_of_mean(brightness, *size) < _RISK_OF_A_SHIFT / 2:
            way = "brighter" if brightness > self.brightness.mean else "darker"
            levels = f"{255 * brightness:.0f} of 255, and usually {255 * self.brightness.mean:.0f}"
            yield Alarm("brightness", f"The images are {way}: their mean grey is {levels}.")
        if self.detail.chance_of_mean(detail, *size) < _RISK_OF_A_SHIFT / 2:
            change = np.expm1(detail - self.detail.mean)
            if change < 0:
                text = (
                    f"The images have {-change:.0%} less fine detail than usual. Check the focus."
                )
                yield Alarm("focus", text)
            else:
                yield Alarm("noise", f"The images have {change:.0%} more fine grain than usual.")
        marked = lot.marked / lot.images
        is_more = marked > self.marked.mean
        if is_more and self.marked.chance_of_share(marked, *size) < _RISK_OF_A_SHIFT:
            text = f"{marked:.1%} are marked for review, and usually {self.marked.mean:.1%}."
            yield Alarm("reviews", text)


def _as_points(sample: list[Suspect], weight: float) -> alike.Suspects:
    blocks = np.unique([one.block for one in sample], return_inverse=True)[1]
    return alike.Suspects(from_signatures([one.signature for one in sample]), blocks, weight)
