"""Hosts that are child processes.

They are fresh interpreters: forking after JAX has started is unsafe, and `multiprocessing` would
run the main script again, with all that it imports.
"""

import contextlib
import faulthandler
import mmap
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, ClassVar

import psutil

from canter.remote import code
from canter.remote.channel import Channel
from canter.remote.host import Host, LostError, Place, pickled
from canter.remote.servant import Servant

_CHILD = (
    "import sys; sys.path[:] = sys.argv[3:]; from canter.remote.processes import Child; Child()"
)
_MEMORY_FOLDER = Path("/dev/shm")
_TRACEBACK_BYTES = 65_536
_SECONDS_TO_END = 2.0


class Processes(Place):
    def __init__(self, cores: Collection[int] | None = None) -> None:
        self._cores = cores

    def start(self, timeout: float) -> Host:
        return _Process(timeout, self._cores)

    def code(self) -> code.Code:
        return code.gather(for_another_machine=False)

    def wait(self, signals: Sequence[Any], seconds: float | None) -> Sequence[Any]:
        ends = {channel.end: channel for channel in signals}
        begun = [channel for channel in signals if channel.unread]
        return begun or list(map(ends.get, multiprocessing.connection.wait(ends, seconds)))


class _Process(Host):
    """It shares one file with its child: room for a traceback, and then shared memory.

    The file has no name, so it cannot outlive them. The child leads a process group, so Ctrl-C
    reaches only the parent, which saves first.
    """

    def __init__(self, timeout: float, cores: Collection[int] | None) -> None:
        ours, theirs = socket.socketpair()
        ours.settimeout(timeout)
        theirs.setblocking(True)
        self._channel = Channel(ours)
        folder = _MEMORY_FOLDER if os.access(_MEMORY_FOLDER, os.W_OK) else None
        self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        self._size = _TRACEBACK_BYTES
        self._is_dismissed = False
        arguments = map(str, [theirs.fileno(), os.getpid(), *sys.path])
        command = [sys.executable, "-c", _CHILD, *arguments]
        with theirs:
            self._process = self._launch(command, theirs.fileno())
        if cores and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(self._process.pid, cores)

    if sys.platform == "win32":

        def _launch(self, command: list[str], handle: int) -> Any:
            os.set_handle_inheritable(handle, True)
            return subprocess.Popen(
                command,
                stdin=self._file,
                startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]}),
                creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
            )

    else:

        def _launch(self, command: list[str], handle: int) -> Any:
            import fcntl

            watched, self._lifeline = multiprocessing.Pipe(duplex=False)
            with watched:
                handles = handle, watched.fileno()
                child = subprocess.Popen(
                    command, stdin=self._file, pass_fds=handles, process_group=0
                )
                if sys.platform == "linux":
                    # When the parent's end closes, however it dies, the kernel kills the group.
                    fcntl.fcntl(watched, fcntl.F_SETOWN, -child.pid)
                    fcntl.fcntl(watched, fcntl.F_SETSIG, signal.SIGKILL)
                    fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)
            return child

    def send(self, method: str, args: tuple[Any, ...]) -> None:
        message = pickled(method, args)
        try:
            self._channel.send(message)
        except OSError:
            self._process.kill()  # so that waiting for the answer finds it dead

    @property
    def signal(self) -> Any:
        return self._channel

    def is_ready(self, seconds: float) -> bool:
        return self._channel.wait(seconds)

    def receive(self) -> Any:
        try:
            answer = self._channel.receive()
        except EOFError, OSError:
            status = self._status()
            if status is None:
                raise LostError("stopped answering") from None
            how = f"exited with status {status}"
            if status < 0:
                how = f"died of signal {-status} ({signal.strsignal(-status)})"
            raise LostError(how) from None
        return pickle.loads(answer)

    def whereabouts(self) -> str:
        if self._process.poll() is None and hasattr(signal, "SIGUSR2"):
            self._process.send_signal(signal.SIGUSR2)
            time.sleep(0.2)
        self._file.seek(0)
        return self._file.read(_TRACEBACK_BYTES).partition(b"\0")[0].decode(errors="replace")

    def memory(self, size: int) -> tuple[Any, int]:
        offset = self._size
        self._size += size + -size % mmap.ALLOCATIONGRANULARITY
        self._file.truncate(self._size)
        return mmap.mmap(self._file.fileno(), size, offset=offset), offset

    def dismiss(self) -> None:
        self._channel.end.close()
        self._is_dismissed = True

    def kill(self) -> None:
        if self._is_dismissed:
            self._status()
        _kill_family(self._process.pid)
        self._process.wait()
        self._channel.end.close()
        self._file.close()

    def _status(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return int(self._process.wait(_SECONDS_TO_END))
        return None


class Child:
    """The whole life of the process at the far end."""

    _file: ClassVar[int]

    def __init__(self) -> None:
        handle, parent = map(int, sys.argv[1:3])
        del sys.argv[1:]
        Child._file = os.dup(0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        faulthandler.enable(Child._file)
        if hasattr(signal, "SIGUSR2"):
            faulthandler.register(signal.SIGUSR2, Child._file)
            # A scheduler signals every process of a job, and the parent needs this one to save.
            for number in signal.SIGTERM, signal.SIGUSR1:
                signal.signal(number, lambda *_: None)
            os.set_inheritable(handle, False)
        threading.Thread(target=self._follow, args=(parent,), daemon=True).start()
        channel, servant = Channel(socket.socket(fileno=handle)), Servant()
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        with contextlib.suppress(EOFError, OSError):
            while channel.wait(None):
                channel.send(servant.answer(channel.receive()))

    @classmethod
    def memory(cls, size: int, offset: int) -> Any:
        return mmap.mmap(cls._file, size, offset=offset)

    @staticmethod
    def _follow(parent: int) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        _kill_family(os.getpid())


def _kill_family(leader: int) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/f", "/t", "/pid", str(leader)], capture_output=True)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)
