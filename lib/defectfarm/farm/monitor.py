"""While a run works: its heartbeat, its progress on standard error, and its final state."""

import errno
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from defectfarm.errors import StorageError, UserError
from defectfarm.workspace.outputs import say
from defectfarm.workspace.runs import HEARTBEAT, Run, RunState

_UNITS_SHOWN = 3
_NO_STORAGE = "The workspace does not answer."
_STORAGE_FAULTS = (errno.ENOSPC, errno.EROFS, errno.EDQUOT)


@contextmanager
def monitored(run: Run, units: int | None) -> Iterator[None]:
    """Records a failure or an interruption. The caller records success."""
    stop = threading.Event()
    watcher = threading.Thread(target=_watch, args=(run, units, stop), daemon=True)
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


def _watch(run: Run, units: int | None, stop: threading.Event) -> None:
    began, said, said_at = time.monotonic(), "", 0.0
    finished: set[str] = set()
    while not stop.wait(HEARTBEAT.total_seconds()):
        try:
            run.set_state(RunState(status="running"))
        except StorageError as error:
            if said != _NO_STORAGE:
                say(f"{(said := _NO_STORAGE)} {error}")
            continue
        with suppress(StorageError):  # a unit ended just now
            elapsed = time.monotonic() - began
            # A night's log stays short: the longer the run, the rarer the lines.
            if (
                elapsed - said_at >= min(elapsed / 10, 300)
                and (line := _line(run, units, finished)) != said
            ):
                say(f"[{elapsed // 60:.0f}:{elapsed % 60 // 1:02.0f}] {line}")
                said, said_at = line, elapsed


def _line(run: Run, units: int | None, finished: set[str]) -> str:
    begun = {folder.name for folder in (run.folder / "units").children()}
    finished |= {name for name in begun - finished if run.is_finished(name)}
    active = (run.folder / "progress").children()
    parts = [f"{unit.name}: {unit.read_bytes().decode()}" for unit in active[:_UNITS_SHOWN]]
    if len(active) > _UNITS_SHOWN:
        parts.append(f"{len(active) - _UNITS_SHOWN} more running")
    if not parts and not finished:
        parts.append("waiting for workers")
    return " | ".join([f"{len(finished)}{f' of {units}' if units else ''} done", *parts])
