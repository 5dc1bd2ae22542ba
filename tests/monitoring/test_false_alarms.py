"""Alarms hold their rate on synthetic wafers that each have a look and a mix of their own."""

import numpy as np
import pytest

from defectfarm.evaluation.bounds import usual_size
from defectfarm.evaluation.shifts import Reference
from defectfarm.monitoring.alarms import FALSE_ALARM_RATE, Usual
from defectfarm.monitoring.summaries import Summary
from defectfarm.registry.predictor import Signals

CLASSES = ["a", "b", "c"]


def wafers(rng, count, size, alikeness, first=0):
    """Each defect's answer, signals and wafer."""
    defects = []
    for wafer in range(first, first + count):
        own = rng.normal(size=10) * alikeness**0.5
        values = own + rng.normal(size=(size, 10)) * (1 - alikeness) ** 0.5
        shares = rng.dirichlet(np.array([0.7, 0.25, 0.05]) * (1 / alikeness - 1))
        odd = rng.random(size) < rng.beta(*np.array([0.08, 0.92]) * (1 / alikeness - 1))
        for label, row, is_odd in zip(
            rng.choice(CLASSES, size, p=shares), values, odd, strict=True
        ):
            signature = row[2:].astype("<f2").tobytes().hex() if is_odd else None
            answer = {"label": label, "review": bool(is_odd)}
            defects.append((answer, Signals(*row[:2], signature), str(wafer)))
    return defects


def summary(defects, is_named=True):
    lot = Summary()
    for row, (answer, signals, wafer) in enumerate(defects):
        lot.add(answer, signals, wafer * is_named, f"frame {row}")
    return lot


def usual_of(defects):
    answers, signals, names = zip(*defects, strict=True)
    blocks, whole = np.array(names, int), summary(defects)
    return Usual(
        {
            name: Reference(np.array([a["label"] == name for a in answers]), blocks)
            for name in CLASSES
        },
        Reference(np.array([answer["review"] for answer in answers]), blocks),
        *(Reference(np.array([one[place] for one in signals]), blocks) for place in (0, 1)),
        usual_size(blocks),
        Reference(np.array([bool(one.signature) for one in signals]), blocks),
        whole.sample,
    )


@pytest.mark.parametrize(
    ("held_out", "lot", "alikeness", "is_named"),
    [
        ((600, 1), (300, 1), 0.01, True),
        ((100, 6), (50, 6), 0.2, True),
        ((12, 60), (1, 200), 0.3, True),
        ((12, 60), (5, 60), 0.3, False),
        ((30, 30), (2, 100), 0.05, True),
        ((30, 30), (25, 20), 0.7, True),
    ],
)
def test_usual_lots_rarely_raise_one(held_out, lot, alikeness, is_named):
    rng, raised = np.random.default_rng(0), []
    for _ in range(30):
        usual = usual_of(wafers(rng, *held_out, alikeness))
        lots = (summary(wafers(rng, *lot, alikeness), is_named) for _ in range(5))
        raised += [[alarm.kind for alarm in usual.findings(one).alarms] for one in lots]
    assert np.mean([*map(bool, raised)]) <= 2 * FALSE_ALARM_RATE, [*filter(None, raised)]


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda a, s: (a, s._replace(brightness=s.brightness + 1)), "brightness"),
        (lambda a, s: (a, s._replace(detail=s.detail - 1)), "focus"),
        (lambda a, s: (a, s._replace(detail=s.detail + 1)), "noise"),
        (lambda a, s: (a | {"label": a["label"].replace("b", "c")}, s), "class_shift"),
        (lambda a, s: (a | {"review": a["review"] or a["label"] == "b"}, s), "reviews"),
    ],
)
def test_each_change_raises_its_own(change, kind):
    rng = np.random.default_rng(1)
    usual = usual_of(wafers(rng, 200, 5, 0.1))
    lot = [(*change(answer, signals), wafer) for answer, signals, wafer in wafers(rng, 100, 5, 0.1)]
    assert [alarm.kind for alarm in usual.findings(summary(lot)).alarms] == [kind]


def test_alike_strangers_are_one_group_however_the_lot_was_counted():
    rng = np.random.default_rng(2)
    usual, lot = usual_of(wafers(rng, 200, 5, 0.1)), wafers(rng, 100, 5, 0.1)
    for wafer, point in enumerate(rng.normal(4, 0.5, (31, 8)).astype("<f2")):
        lot.append(
            ({"label": "a", "review": False}, Signals(0, 0, point.tobytes().hex()), str(wafer))
        )
    whole = usual.findings(summary(lot))
    assert [alarm.kind for alarm in whole.alarms] == ["new_kind"]
    assert whole.groups[0].images == pytest.approx(31, abs=3)
    assert usual.findings(Summary.total([summary(lot[::2]), summary(lot[1::2])])) == whole


def test_a_summary_stays_bounded():
    lot = summary(wafers(np.random.default_rng(3), 3000, 6, 0.1))
    assert lot.suspects > 1000 >= max(len(lot.sample), len(lot.blocks))
