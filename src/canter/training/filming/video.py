"""Greedy episodes as frames, and as a video file. Importing this does not import JAX."""

import contextlib
import dataclasses
import math
from pathlib import Path

import numpy as np

from canter import training
from canter.envs import atari_ids
from canter.envs.atari import Atari
from canter.envs.lanes import reset_result
from canter.envs.making import EnvRecipe
from canter.envs.seeding import GlobalRandom
from canter.envs.task import Task
from canter.leaf import Array
from canter.training.filming.camera import Camera, Filmed, offscreen, picture_of, rendering_env
from canter.training.filming.video_file import Show, find_ffmpeg, video_file
from canter.training.scores import Evaluation
from canter.training.trials import build_trials

_LEAST_SIDE = 256  # smaller frames are enlarged
_ATARI_RATE = 60


def refuse_unless_recordable(recipes: list[EnvRecipe]) -> None:
    """Each env is built, reset, rendered once and closed."""
    find_ffmpeg()
    for recipe in recipes:
        if not recipe.is_atari:
            with offscreen(), GlobalRandom(0).active(), contextlib.ExitStack() as resources:
                env = rendering_env(recipe, resources)
                reset_result(env, seed=0)
                picture_of(env, recipe.name)


def record(
    agent: training.Agent, listed: list[Task], recipes: list[EnvRecipe], path: Path, seed: int
) -> Evaluation:
    """One episode of each task, in turn, as an MP4 or a GIF."""
    with video_file(path) as show:
        return film(agent, listed, recipes, show, seed)


def film(
    agent: training.Agent,
    listed: list[Task],
    recipes: list[EnvRecipe],
    show: Show,
    seed: int,
    episodes: int = 1,
    fps: float | None = None,
) -> Evaluation:
    """Evaluate on envs of its own that render. `fps` is steps a second; None: the env's own."""
    canvas, snapshot = _Canvas(show), agent.snapshot
    with offscreen(), contextlib.ExitStack() as resources:
        with GlobalRandom(seed).active():
            filmed = [x if x.is_atari else _filmed(x, canvas.draw, fps, resources) for x in recipes]
            trials = build_trials(listed, filmed, snapshot.policy.spaces, snapshot.tasks, resources)
        for recipe, trial in zip(recipes, trials, strict=True):
            if isinstance(trial.lanes, Atari):
                _film_game(trial.lanes, recipe, canvas.draw, fps)
        return training.run_trials(agent, trials, episodes, seed, by_task=len(trials) > 1)


def _filmed(
    recipe: EnvRecipe, show: Show, fps: float | None, resources: contextlib.ExitStack
) -> EnvRecipe:
    env = rendering_env(recipe, resources)
    camera = Camera(show, fps or getattr(env, "metadata", {}).get("render_fps"))
    return dataclasses.replace(recipe, env=Filmed(env, recipe.name, camera), arguments={})  # type: ignore[arg-type]


def _film_game(lanes: Atari, recipe: EnvRecipe, show: Show, fps: float | None) -> None:
    spec = atari_ids.game_of(recipe.env)
    assert spec is not None
    camera = Camera(show, fps or _ATARI_RATE / recipe.arguments["frameskip"])
    lanes.show_screens(spec.kwargs["game"], lambda screen: camera.offer(lambda: screen))


class _Canvas:
    """The first frame sets the size and the rate. Others are scaled to fit, and centred."""

    def __init__(self, show: Show) -> None:
        self._show = show
        self._size, self._rate = (0, 0), 0.0

    def draw(self, frame: Array, rate: float) -> None:
        sides = np.array(frame.shape[:2])
        if not self._rate:
            enlarged = sides * math.ceil(_LEAST_SIDE / sides.max())
            self._size, self._rate = tuple(enlarged + enlarged % 2), rate  # H.264 needs even sides
        if frame.shape[:2] != self._size:
            scaled = np.maximum(sides * (self._size / sides).min(), 1).round().astype(int)
            rows, columns = (np.arange(new) * old // new for new, old in np.c_[scaled, sides])
            margins = [(x // 2, x - x // 2) for x in self._size - scaled]
            frame = np.pad(frame[rows][:, columns], [*margins, (0, 0)])
        self._show(frame, self._rate)
