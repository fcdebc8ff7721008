"""Making an env render, and taking its pictures as it steps."""

import contextlib
import ctypes.util
import dataclasses
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from canter.envs.lanes import step_result
from canter.envs.making import EnvRecipe
from canter.envs.wrappers import Around
from canter.errors import CanterError, missing_extra
from canter.leaf import Array

_FASTEST = 50  # frames a second: a GIF can show no more
_USUAL_RATE = 30


def has_display() -> bool:
    is_always_there = sys.platform in ("win32", "darwin")
    return is_always_there or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


@contextlib.contextmanager
def offscreen() -> Iterator[None]:
    """Left to itself, MuJoCo looks for a display, and pygame for that and a sound card."""
    wanted = {"SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    if not has_display():
        wanted["SDL_VIDEODRIVER"] = "dummy"
        if library := next(filter(ctypes.util.find_library, ("EGL", "OSMesa")), None):
            wanted["MUJOCO_GL"] = library.lower()
    added = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def rendering_env(recipe: EnvRecipe, resources: contextlib.ExitStack) -> Any:
    """The env in the mode "rgb_array", if it can be put in it. An instance is taken as it is."""
    env = recipe.env if recipe.is_instance else _make_rendering(recipe)
    if not recipe.is_instance and hasattr(env, "close"):
        resources.callback(env.close)
    if isinstance(env, VectorEnv):
        raise CanterError(
            f"{recipe.name} is a vector env, which cannot be filmed. Give one of its envs instead."
        )
    return env


def _make_rendering(recipe: EnvRecipe) -> Any:
    arguments = recipe.arguments | {"render_mode": "rgb_array"}
    try:
        with warnings.catch_warnings():  # its first picture will tell
            warnings.filterwarnings("ignore", ".*not in the possible render_modes")
            env = dataclasses.replace(recipe, arguments=arguments).make()
    except CanterError as error:
        if not any(words in str(error) for words in ("render_mode", "takes no arguments")):
            raise
        env = recipe.make()
    # A function that wraps an env seldom passes the mode on, and most envs read it only in render.
    inner = getattr(env, "unwrapped", env)
    if getattr(inner, "render_mode", None) is None:
        with contextlib.suppress(AttributeError):
            inner.render_mode = "rgb_array"
    return env


def picture_of(env: Any, name: str) -> Array:
    """What the env renders, as bytes [height, width, 3]."""
    try:
        rendered: Any = env.render() if hasattr(env, "render") else None
    except NotImplementedError:
        rendered = None
    except Exception as error:
        if isinstance(error, gymnasium.error.DependencyNotInstalled) and "pygame" in str(error):
            raise missing_extra(f"Rendering {name}", "video") from error
        if "mujoco" in sys.modules and any(x in str(error) for x in ("GL", "glGetError")):
            raise CanterError(
                f"{name} found no OpenGL to render with ({error}). Without a display, install EGL "
                "and set MUJOCO_GL=egl, or OSMesa and set MUJOCO_GL=osmesa. On Debian or Ubuntu: "
                "apt install libegl1 libosmesa6"
            ) from error
        raise
    frame = np.atleast_3d(rendered if hasattr(rendered, "__array_interface__") else [])
    if not (frame.size and frame.ndim == 3 and frame.shape[2] in (1, 3, 4)):
        shown = f"an array of shape {frame.shape}" if frame.size else f"{rendered!r:.40}"
        raise CanterError(
            f"{name} cannot be filmed: its render() gave {shown}, not a picture. Have it take "
            'render_mode="rgb_array", and return a uint8 array of shape (height, width, 3) from '
            "render(). An env that is already built needs that mode from the start."
        )
    if frame.dtype != np.uint8:
        is_fraction = frame.dtype.kind in "fb" and frame.max() <= 1
        frame = (frame * (255.0 if is_fraction else 1.0)).clip(0, 255).round().astype(np.uint8)
    return frame.repeat(3, 2) if frame.shape[2] == 1 else frame[..., :3]


class Camera:
    """It shows `steps_a_second`, and skips steps where a frame for each would be too many."""

    def __init__(self, show: Callable[[Array, float], None], steps_a_second: float | None) -> None:
        rate = steps_a_second or _USUAL_RATE
        self._show, self._stride = show, math.ceil(rate / _FASTEST)
        self._rate = rate / self._stride
        self._offers = 0

    def offer(self, picture: Callable[[], Array], is_last: bool = False) -> None:
        if is_last or self._offers % self._stride == 0:
            self._show(picture(), self._rate)
        self._offers = 0 if is_last else self._offers + 1


class Filmed(Around):
    """An env whose episodes are shown from their first state to their last."""

    def __init__(self, env: Any, name: str, camera: Camera) -> None:
        super().__init__(env)
        self._name, self._camera = name, camera
        self._is_fresh = False

    def reset(self, **arguments: Any) -> Any:
        self._is_fresh = True  # not shown yet, since the last episode is followed by a reset too
        return self._env.reset(**arguments)

    def step(self, action: Any) -> Any:
        if self._is_fresh:
            self._is_fresh = False
            self._camera.offer(self._picture)
        result = step_result(self._env.step(action))
        self._camera.offer(self._picture, is_last=bool(result[2] or result[3]))
        return result

    def _picture(self) -> Array:
        return picture_of(self._env, self._name)
