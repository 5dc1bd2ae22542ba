"""While a run works: its heartbeat, its progress on standard error, and its final state."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from defectfarm.errors import UserError
from defectfarm.workspace.runs import HEARTBEAT, Run, State
from defectfarm.workspace.storage import entries

_UNITS_SHOWN = 3


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def monitored(run: Run, units: int) -> Iterator[None]:
    """Records a failure or an interruption. The caller records success."""
    stop = threading.Event()
    watcher = threading.Thread(target=_watch, args=(run, units, stop), daemon=True)
    watcher.start()
    ending = None
    try:
        yield
    except Exception as error:
        ending = State(status="failed", error=str(error) or repr(error))
        raise
    except BaseException:  # Ctrl-C, or SIGTERM from `ray job stop`
        ending = State(status="interrupted")
        raise
    finally:
        stop.set()
        watcher.join()
        with suppress(UserError):  # a full disk must not hide the first error
            (run.folder / "progress").delete()
            if ending:
                run.set_state(ending)


def _watch(run: Run, units: int, stop: threading.Event) -> None:
    began, said, said_at = time.monotonic(), "", 0.0
    while not stop.wait(HEARTBEAT.total_seconds()):
        with suppress(UserError, OSError):  # a unit ended just now, or storage is failing
            run.set_state(State(status="running"))
            elapsed = time.monotonic() - began
            # A night's log stays short: the longer the run, the rarer the lines.
            if elapsed - said_at >= min(elapsed / 10, 300) and (line := _line(run, units)) != said:
                say(f"[{elapsed // 60:.0f}:{elapsed % 60 // 1:02.0f}] {line}")
                said, said_at = line, elapsed


def _line(run: Run, units: int) -> str:
    active = (run.folder / "progress").children()
    parts = [f"{unit.name}: {unit.read_bytes().decode()}" for unit in active[:_UNITS_SHOWN]]
    if len(active) > _UNITS_SHOWN:
        parts.append(f"{len(active) - _UNITS_SHOWN} more running")
    done = len(entries(run.folder / "units", "unit.json"))
    return " | ".join(
        [f"{done} of {units} done", *(parts or ["waiting for workers"] * (done < units))]
    )
