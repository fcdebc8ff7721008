"""Messages between a parent and its child, at little cost."""

import os
import select
import socket
import struct
import sys
import time

_LENGTH = struct.Struct("Q")
_AT_ONCE = 4096  # bytes, which hold a step's message
_BRIEF = 0.001  # seconds
_STREAK = 16


class Channel:
    """While its waits are brief it stays awake, since waking takes longer than a quick step.

    It then gives way to any other process that is ready, so a machine may have too few cores.
    """

    def __init__(self, end: socket.socket) -> None:
        self.end = end
        self.unread = b""
        self._brief_waits = 0  # in a row
        if sys.platform != "win32":
            self._poll = select.poll()
            self._poll.register(end, select.POLLIN)

    def send(self, message: bytes) -> None:
        self.end.sendall(_LENGTH.pack(len(message)) + message)

    def wait(self, seconds: float | None) -> bool:
        """Whether a message has begun to arrive, or the other end has closed."""
        if self.unread:
            return True
        if sys.platform == "win32":
            return bool(select.select([self.end], [], [], seconds)[0])
        started = time.perf_counter()
        while self._brief_waits >= _STREAK and time.perf_counter() - started < _BRIEF:
            if self._poll.poll(0):
                return True
            os.sched_yield()
        if seconds is None:
            self.unread, is_ready = self.end.recv(_AT_ONCE), True
        else:
            is_ready = bool(self._poll.poll(1000 * seconds))
        self._brief_waits = (self._brief_waits + 1) * (time.perf_counter() - started < _BRIEF)
        return is_ready

    def receive(self) -> bytes:
        """Raises `EOFError` if the other end has closed."""
        [length] = _LENGTH.unpack(self._read(_LENGTH.size))
        return self._read(length)

    def _read(self, count: int) -> bytes:
        parts, missing = [self.unread], count - len(self.unread)
        while missing > 0:
            parts.append(self.end.recv(min(max(missing, _AT_ONCE), 2**18)))
            if not parts[-1]:
                raise EOFError
            missing -= len(parts[-1])
        data = b"".join(parts)
        self.unread = data[count:]
        return data[:count]
