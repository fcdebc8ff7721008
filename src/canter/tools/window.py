"""Frames in a window, at their own pace."""

import contextlib
import os
from collections.abc import Iterator

from canter.errors import CanterError, needs_extra
from canter.leaf import Array
from canter.training.filming.camera import offscreen
from canter.training.filming.video_file import Show


class _ClosedError(Exception):
    pass


@contextlib.contextmanager
def window() -> Iterator[Show]:
    """Closing it, or Escape, ends the block."""
    with offscreen(), needs_extra("A window", "video"):
        import pygame
    # An accelerated window would take the OpenGL context that MuJoCo renders with.
    os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
    clock = pygame.time.Clock()

    def show(frame: Array, rate: float) -> None:
        picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        screen = pygame.display.get_surface() or pygame.display.set_mode(picture.get_size())
        for event in pygame.event.get():
            if event.type == pygame.QUIT or getattr(event, "key", None) == pygame.K_ESCAPE:
                raise _ClosedError
        screen.blit(picture, (0, 0))
        pygame.display.flip()
        clock.tick(rate)

    try:
        pygame.display.init()
        # SDL falls back on a driver that draws nowhere.
        if pygame.display.get_driver() == "offscreen":
            raise pygame.error("the display does not answer")
    except pygame.error as error:
        pygame.display.quit()
        raise CanterError(
            f"Cannot open a window: {error}. Write a file instead, with out (--out agent.mp4)."
        ) from None
    pygame.display.set_caption("Canter")
    try:
        with contextlib.suppress(_ClosedError):
            yield show
    finally:
        pygame.display.quit()
