"""Units that run side by side in one process, so that their networks can train as one stack.

Each has a thread and only one runs at a time, so a unit's code needs to know nothing of the others.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any


class ModelBatcher:
    def __init__(self) -> None:
        self.held: dict[Hashable, Any] = {}
        """What its members share."""
        self._turn = threading.Condition()
        self._waiting: defaultdict[Hashable, list[Any]] = defaultdict(list)
        self._busy, self._meetings = 0, 0
        self._work: Callable[[list[Any]], None] = lambda items: None
        self._failure: BaseException | None = None

    def run(self, members: Sequence[Callable[[], object]]) -> None:
        """Until all have ended. The first failure ends them all."""
        self._busy = len(members)
        threads = [
            threading.Thread(target=self._take_part, args=(m,), daemon=True) for m in members
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if self._failure:
            raise self._failure

    def together(self, kind: Hashable, item: Any, work: Callable[[list[Any]], None]) -> None:
        """Waits until no member can go on. `work` is then done once for the items of each kind."""
        meeting, self._work = self._meetings, work
        self._waiting[kind].append(item)
        self._pause()
        self._turn.wait_for(lambda: self._meetings > meeting)
        if self._failure:
            raise self._failure

    def _take_part(self, member: Callable[[], object]) -> None:
        with self._turn:
            try:
                member()
            except BaseException as error:
                self._failure = self._failure or error
            self._pause()

    def _pause(self) -> None:
        self._busy -= 1
        if self._busy:
            return
        groups, self._waiting = list(self._waiting.values()), defaultdict(list)
        try:
            for items in groups if not self._failure else ():
                self._work(items)
        except BaseException as error:
            self._failure = error
        self._busy, self._meetings = sum(map(len, groups)), self._meetings + 1
        self._turn.notify_all()
