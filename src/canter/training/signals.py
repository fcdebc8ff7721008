"""Stopping between iterations, where the learner's state is whole."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


@contextlib.contextmanager
def guarded(ask_for_checkpoint: Callable[[], None]) -> Iterator[None]:
    """While a run is open, SIGUSR1 asks for a checkpoint, and SIGTERM lets it save.

    Either would otherwise end the process. A handler of the program's own is still called.
    """
    previous: dict[int, Any] = {}

    def handle(number: int, frame: FrameType | None) -> None:
        if number != signal.SIGTERM:
            ask_for_checkpoint()
        if callable(previous[number]):
            previous[number](number, frame)
        elif number == signal.SIGTERM:
            raise SystemExit(128 + number)

    is_exiting = sys.is_finalizing  # by then, a run that was never closed has no modules left
    if threading.current_thread() is threading.main_thread():
        for number in filter(None, [signal.SIGTERM, getattr(signal, "SIGUSR1", None)]):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, handle)
    try:
        yield
    finally:
        for each, handler in () if is_exiting() else previous.items():
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and signal.getsignal(each) is handle:  # else a later run's calls this one
                signal.signal(each, handler)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Hold SIGINT and SIGTERM in the yielded list, and deliver them when the block ends.

    A second signal is delivered at once, so an env that hangs can still be stopped. SIGTERM raises
    SystemExit rather than ending the process, which gives the run its chance to save.
    """
    held: list[int] = []
    previous: dict[int, Any] = {}

    def deliver(number: int, frame: FrameType | None) -> None:
        held.clear()
        if not callable(previous[number]):
            raise SystemExit(128 + number)
        previous[number](number, frame)

    def hold(number: int, frame: FrameType | None) -> None:
        if held:
            deliver(number, frame)
        else:
            held.append(number)

    if threading.current_thread() is threading.main_thread():
        for number in signal.SIGINT, signal.SIGTERM:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, hold)
    try:
        yield held
    finally:
        for each, handler in previous.items():
            signal.signal(each, handler)
    if held:
        deliver(held[0], None)
