import sys

from defectfarm.workspace.progress import Progress


def work(seconds, step):
    """A hundredth every second."""
    now = 0
    with Progress(lambda: now) as progress:
        for now in range(0, seconds, step):
            progress.show("reading", now / 100)


def test_a_log_gets_a_few_plain_lines_with_the_time_left(capsys):
    work(100, 1)
    lines = capsys.readouterr().err.splitlines()
    assert lines[1] == "[0:10] 10%, about 90 s left | reading"
    assert len(lines) < 20


def test_a_terminal_gets_one_bar_which_is_cleared_at_the_end(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    work(51, 25)
    *_, last, cleared = capsys.readouterr().err.split("\r\x1b[K")
    assert (last, cleared) == (f"[0:50] {'█' * 12}{'░' * 12} 50%, about 50 s left | reading", "")


def test_short_work_shows_nothing(capsys):
    work(2, 1)
    assert not capsys.readouterr().err
