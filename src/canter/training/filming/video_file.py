"""Frames streamed to ffmpeg, for an MP4 or a GIF that is written whole or not at all."""

import contextlib
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from canter.errors import CanterError, StorageError, needs_extra
from canter.files import atomic
from canter.leaf import Array

Show = Callable[[Array, float], None]
"""Takes a frame [height, width, 3] of bytes, and frames a second. Neither size nor rate changes."""

_MP4 = "-vcodec", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p", "-f", "mp4"
_LOSSLESS = "-vcodec", "ffv1", "-f", "nut"


def find_ffmpeg() -> str:
    with needs_extra("Recording a video", "video"):
        import imageio_ffmpeg
    return imageio_ffmpeg.get_ffmpeg_exe()


def refuse_unless_video(path: Path) -> None:
    if path.suffix.lower() not in (".mp4", ".gif") or path.is_dir():
        raise CanterError(f"Cannot write a video as {path}. Name a file that ends in .mp4 or .gif.")


@contextlib.contextmanager
def video_file(path: Path) -> Iterator[Show]:
    refuse_unless_video(path)
    is_gif = path.suffix.lower() == ".gif"
    ffmpeg = _Ffmpeg(path)
    partial, frames, palette = (atomic.partial_name(path.absolute()) for _ in range(3))

    def show(frame: Array, rate: float) -> None:
        if ffmpeg.process is None:
            size = f"{frame.shape[1]}x{frame.shape[0]}"
            source = "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", rate, "-i", "-"
            ffmpeg.start(*source, *((*_LOSSLESS, frames) if is_gif else (*_MP4, partial)))
        ffmpeg.send(frame.tobytes())

    with atomic.writing(path):  # before any episode is spent on it
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    try:
        yield show
        ffmpeg.finish()
        if is_gif:  # one palette for all frames takes two passes, or else holding them all
            ffmpeg.start("-i", frames, "-vf", "palettegen", "-vcodec", "png", "-f", "nut", palette)
            ffmpeg.finish()
            use = "paletteuse=dither=none"
            ffmpeg.start("-i", frames, "-i", palette, "-lavfi", use, "-f", "gif", partial)
            ffmpeg.finish()
        with atomic.writing(path):
            atomic.commit(partial, path)
    finally:
        ffmpeg.stop()
        for file in partial, frames, palette:
            file.unlink(missing_ok=True)


class _Ffmpeg:
    """One process at a time. imageio's own writer would not notice it fail."""

    def __init__(self, path: Path) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._path, self._program = path, find_ffmpeg()

    def start(self, *arguments: object) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [self._program, "-y", "-v", "error", "-xerror", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,  # Ctrl-C is ours to handle
        )

    def send(self, data: bytes) -> None:
        assert self.process is not None and self.process.stdin is not None
        try:
            self.process.stdin.write(data)
        except OSError:
            self.finish()  # it has died, and this says why
            raise

    def finish(self) -> None:
        assert self.process is not None
        self.process.communicate()
        self._errors.seek(0)
        status, errors = self.process.returncode, self._errors.read().decode(errors="replace")
        self.stop()
        if status:
            raise StorageError(
                f"Cannot write {self._path}: ffmpeg ended with status {status}. "
                f"{errors.strip()[-300:]} Check the disk's free space, or write elsewhere."
            )

    def stop(self) -> None:
        if self.process is not None:
            with contextlib.suppress(OSError), self._errors, self.process:
                self.process.kill()
            self.process = None
