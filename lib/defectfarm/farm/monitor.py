"""While a run works: its heartbeat, its progress on standard error, and its final state."""

import errno
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import fmean

from defectfarm.errors import StorageError, UserError
from defectfarm.workspace.outputs import say
from defectfarm.workspace.progress import Progress
from defectfarm.workspace.runs import HEARTBEAT, Run, RunState, UnitProgress

_UNITS_SHOWN = 3
_STORAGE_FAULTS = (errno.ENOSPC, errno.EROFS, errno.EDQUOT)


@contextmanager
def monitored(run: Run, units: int | None, are_alike: bool) -> Iterator[None]:
    """Records a failure or an interruption. The caller records success.

    Unless the units `are_alike` in length, the time left is that of those under way.
    """
    stop = threading.Event()
    watcher = threading.Thread(target=_watch, args=(run, units, are_alike, stop), daemon=True)
    watcher.start()
    ending = None
    try:
        yield
    except Exception as error:
        ending = RunState(status="failed", error=str(error) or repr(error))
        if isinstance(error, OSError) and error.errno in _STORAGE_FAULTS:  # in Ray's own files
            raise StorageError(f"Cannot write {error.filename}: {error.strerror}.") from error
        raise
    except BaseException:  # Ctrl-C, or SIGTERM from `ray job stop`
        ending = RunState(status="interrupted")
        say(f"The run is interrupted. {run.how_to_resume()}")
        raise
    finally:
        stop.set()
        watcher.join()
        with suppress(UserError):  # a full disk must not hide the first error
            (run.folder / "progress").delete()
            if ending:
                run.set_state(ending)


def _watch(run: Run, units: int | None, are_alike: bool, stop: threading.Event) -> None:
    finished: set[str] = set()
    was_away, line, share = False, "", None
    with Progress() as progress:
        while not stop.wait(HEARTBEAT.total_seconds()):
            try:
                run.set_state(RunState(status="running", progress=line, share=share))
            except StorageError as error:
                if not was_away:
                    say(f"The workspace does not answer. {error}")
                was_away = True
                continue
            was_away = False
            with suppress(UserError):  # a unit ended just now
                line, share, stage = _status(run, units, are_alike, finished)
                progress.show(line, share, stage)


def _status(
    run: Run, units: int | None, are_alike: bool, finished: set[str]
) -> tuple[str, float | None, str]:
    """A line, the share that is done, and the stage if that share is not of the whole run."""
    begun = {folder.name for folder in (run.folder / "units").children()}
    finished |= {name for name in begun - finished if run.is_finished(name)}
    active = (run.folder / "progress").children()
    shown = {unit.name: UnitProgress.load(unit) for unit in active[:_UNITS_SHOWN]}
    parts = [f"{name}: {unit.message}" for name, unit in shown.items()]
    if len(active) > _UNITS_SHOWN:
        parts.append(f"{len(active) - _UNITS_SHOWN} more running")
    if not parts and not finished:
        parts.append("waiting for workers")
    line = " | ".join([f"{len(finished)}{f' of {units}' if units else ''} done", *parts])
    if len(active) == 1 and (share := shown[active[0].name].stage_share) is not None:
        return line, share, parts[0]
    under_way = fmean([unit.share for unit in shown.values()] or [0])
    if not are_alike:
        return line, under_way or None, " ".join(shown)
    done = len(finished) + under_way * len(active)
    return line, min(done / units, 1) if units and done else None, ""
