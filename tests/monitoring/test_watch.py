"""Lots land in a folder, slowly, broken or twice, and each is delivered once."""

import shutil
import sys
import threading
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from klarf_reader.klarf import Klarf

from defectfarm import api
from defectfarm.errors import UserError
from tests.data.klarf_files import flat
from tests.helpers import background, wait_for
from tests.line import CODES, NAME, usual, write_lot

ONCE = {"once": True, "settle": 0, "patience": 0}


@pytest.fixture
def inbox(own_line, tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@contextmanager
def watching(inbox, out, **settings):
    events, stop = [], threading.Event()
    lots = api.watch(NAME, inbox, out, stop=stop, **settings)
    (thread := threading.Thread(target=lambda: [events.append(lot) for lot in lots])).start()
    try:
        yield events
    finally:
        stop.set()
        thread.join()


def delivered(out):
    return sorted(str(f.relative_to(out)) for f in out.rglob("*.*") if ".defectfarm" not in f.parts)


def test_a_copy_has_the_classes_and_the_review_code_and_its_confidences_beside_it(inbox, out):
    labels = usual(60) + ["new"] * 5
    write_lot(inbox / "tool 1", "L1", labels, wafers=1)
    (inbox / "clean.001").write_text(flat({"01": []}, {code: n for n, code in CODES.items()}))
    lots = list(api.watch(NAME, inbox, out, review_code=99, log_mb=1, audit_share=0, **ONCE))
    assert [lot.status for lot in lots] == ["classified"] * 2
    table = pd.read_csv(out / "tool 1/L1.klarf.csv")
    [wafer] = Klarf.load_from_file(out / "tool 1/L1.klarf").wafers
    expected = pd.Series([CODES[label] for label in labels]).mask(table.review, 99)
    assert [defect.class_number for defect in wafer.defects] == expected.tolist()
    assert table.review[60:].all()
    assert len(delivered(out)) == 6
    assert list(api.watch(NAME, inbox, out, **ONCE)) == []
    assert api.monitor(NAME, lot="L1").images == 65
    assert api.export_log(NAME, out / "log").images == table.review.sum()


def test_it_waits_for_copying_sets_bad_lots_aside_and_follows_promotions(inbox, out, tmp_path):
    whole = {
        f.name: f.read_bytes()
        for f in write_lot(tmp_path / "tool", "L1", usual(30)).parent.iterdir()
    }
    with watching(inbox, out, settle=0.2, patience=3) as events:
        with pytest.raises(UserError, match="Another `watch`"):
            (
                wait_for(lambda: (out / ".defectfarm/lock").exists()),
                list(api.watch(NAME, inbox, out, **ONCE)),
            )
        (inbox / "bad.klarf").write_text("not a KLARF file")
        for name in ("L1.klarf", "L1.tif"):
            for share in (0.5, 1):
                (inbox / name).write_bytes(whole[name][: int(share * len(whole[name]))])
                threading.Event().wait(0.7)
        wait_for(lambda: len(events) == 2)
        by_file = {event.file: event for event in events}
        assert (by_file["L1.klarf"].rows, by_file["bad.klarf"].status) == (30, "set aside")
        assert "does not start as a KLARF" in (out / "set-aside/bad.klarf.error.txt").read_text()

        version = api.review(NAME, below=0.1).version
        shutil.copyfile(write_lot(inbox, "L1", usual(9), seed=2), inbox / "bad.klarf")
        wait_for(lambda: len(events) == 4)
    assert [(event.version, event.rows) for event in events[2:]] == [(version, 9)] * 2
    assert [name for name in delivered(out) if name.endswith("klarf")] == [
        "L1-2.klarf",
        "L1.klarf",
        "bad.klarf",
    ]


def test_a_lot_with_a_bad_image_is_delivered_only_when_asked(inbox, out):
    write_lot(inbox, "L1", usual(6)).write_text(
        write_lot(inbox, "L1", usual(6)).read_text().replace(" 1 1 6 0", " 1 1 7 0")
    )
    [lot] = api.watch(NAME, inbox, out, **ONCE)
    assert (lot.status, "has no page 7" in lot.cause) == ("set aside", True)
    [lot] = api.watch(NAME, inbox, out, skip_bad_rows=True, **ONCE)
    assert (sum(lot.classes.values()), len(delivered(out))) == (5, 3)


class Killed(BaseException):
    pass


def test_each_file_arrives_once_wherever_it_is_killed_although_a_reader_takes_them(
    inbox, tmp_path, monkeypatch
):
    write_lot(inbox, "L1", usual(3), wafers=1)

    def dying(move, moves, last):
        def move_or_die(path, target):
            if next(moves) == last:
                raise Killed
            return move(path, target)

        return move_or_die

    for last in count():
        out, moves, taken, was_killed = tmp_path / f"out{last}", count(), [], False
        with monkeypatch.context() as patch:
            for name in ("rename", "replace"):
                patch.setattr(Path, name, dying(getattr(Path, name), moves, last))
            try:
                list(api.watch(NAME, inbox, out, **ONCE))
            except Killed:
                was_killed = True
        for name in (taken := delivered(out)):
            (out / name).unlink()
        list(api.watch(NAME, inbox, out, **ONCE))
        assert sorted(taken + delivered(out)) == ["L1.klarf", "L1.klarf.csv", "L1.klarf.html"]
        if not was_killed:
            break
    assert last > 7


def test_after_kill_9_every_lot_is_done_and_counted_once(inbox, out):
    for number in range(6):
        write_lot(inbox, f"L{number}", usual(30), number, wafers=2)
    line = [sys.executable, "-m", "defectfarm", "watch", NAME, inbox, "--out", out, "--settle", "0"]
    with background(line) as process:
        wait_for(lambda: list(out.glob("*.klarf")))
        process.kill()
    list(api.watch(NAME, inbox, out, **ONCE))
    assert (len(delivered(out)), api.monitor(NAME).images) == (18, 180)
