"""Waiting for a pipe at little cost."""

import multiprocessing.connection
import os
import select
import sys
import time
from collections.abc import Sequence
from typing import Any

_BRIEF = 0.001  # seconds
_STREAK = 16  # waiting for several slow envs in turn is brief for all but the first


class Waiter:
    """While its waits are brief it stays awake, since waking takes longer than a quick step.

    It then gives way to any other process that is ready, so a machine may have too few cores.
    """

    def __init__(self) -> None:
        self._brief_waits = 0  # in a row

    def wait(self, connections: Sequence[Any], seconds: float | None) -> Sequence[Any]:
        """Those that can be read, as soon as any can."""
        if sys.platform == "win32":
            return multiprocessing.connection.wait(connections, seconds)
        poll, by_number = select.poll(), {each.fileno(): each for each in connections}
        for number in by_number:
            poll.register(number, select.POLLIN)
        started, events = time.perf_counter(), []
        if self._brief_waits >= _STREAK and seconds != 0:
            while not (events := poll.poll(0)) and time.perf_counter() - started < _BRIEF:
                os.sched_yield()
        events = events or poll.poll(seconds and 1000 * seconds)
        if seconds != 0:
            is_brief = time.perf_counter() - started < _BRIEF
            self._brief_waits = (self._brief_waits + 1) * is_brief
        return [by_number[number] for number, _ in events]
