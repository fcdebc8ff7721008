"""Hosts that are threads of this process."""

import queue
import sys
import threading
import traceback
from concurrent.futures import Future
from typing import Any

from canter.remote.host import FutureHost, Host, Place
from canter.remote.servant import Servant


class Threads(Place):
    is_here = True

    def start(self, timeout: float) -> Host:
        return _Thread()

    def code(self) -> None:
        return None


class _Thread(FutureHost):
    """Python cannot end a thread, so one that hangs is abandoned. An executor would wait for it."""

    def __init__(self) -> None:
        super().__init__()
        self._calls = queue.SimpleQueue[Any]()
        self._thread = threading.Thread(target=self._serve, name="canter", daemon=True)
        self._thread.start()

    def send(self, method: str, args: tuple[Any, ...]) -> None:
        self._answers.append(Future())
        self._calls.put((self._answers[-1], method, args))

    def receive(self) -> Any:
        return self._answers.popleft().result()

    def whereabouts(self) -> str:
        frame = sys._current_frames().get(self._thread.ident or 0)
        return "".join(traceback.format_stack(frame)) if frame else ""

    def kill(self) -> None:
        self._calls.put(None)
        self._thread.join(0.1)

    def _serve(self) -> None:
        servant = Servant()
        for answer, method, args in iter(self._calls.get, None):
            answer.set_result(servant.call(method, args))
