"""Seeing an agent act: in a window, in a file or in a notebook."""

import base64
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from canter.envs.task import Envs
from canter.errors import CanterError
from canter.settings import Count, Range, checked
from canter.tools.window import window
from canter.training.acting.agent import Agent
from canter.training.agent_file import load
from canter.training.evaluation import inherited_envs, registered_envs
from canter.training.filming.camera import has_display
from canter.training.filming.video import film
from canter.training.filming.video_file import video_file
from canter.training.options import Seed
from canter.training.reporting import notebook
from canter.training.scores import Evaluation


@dataclass(frozen=True)
class Video:
    """What was watched. As the last value of a notebook's cell, it plays there."""

    evaluation: Evaluation | None
    """The episodes' scores. None if the window was closed before their end."""
    path: Path | None = None
    """The file, if one was asked for."""
    _mp4: bytes = field(default=b"", repr=False)

    def _repr_html_(self) -> str | None:
        data = self.path.read_bytes() if self.path else self._mp4
        text = base64.b64encode(data).decode()
        if data.startswith(b"GIF"):
            return f'<img src="data:image/gif;base64,{text}">'
        source = f"data:video/mp4;base64,{text}"
        return f'<video src="{source}" controls autoplay loop muted></video>' if data else None


def watch(
    agent: Agent | str | os.PathLike[str],
    env: Envs | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    episodes: int = 1,
    seed: int = 0,
    fps: float | None = None,
    env_args: dict[str, Any] | None = None,
    max_episode_steps: int | None = None,
) -> Video:
    """Show greedy episodes of an agent, or of the one in a file or a run folder.

    They go to `out`, an MP4 or a GIF; without it, inline in a notebook, or else to a window. `fps`
    is steps a second, by default the env's own. Envs are built as `evaluate` builds them, and
    `env` may be left out if the agent was trained on registered ids.
    """
    episodes, seed = checked("episodes", episodes, Count), checked("seed", seed, Seed)
    fps = checked("fps", fps, Annotated[float, Range(0.1, 100_000)] | None)
    out = checked("out", out, str | os.PathLike[str] | None)
    agent = load(agent, warm=False) if isinstance(agent, str | os.PathLike) else agent
    env = registered_envs(agent) if env is None else env
    listed, recipes = inherited_envs(agent, env, env_args, max_episode_steps)

    def write(path: Path) -> Evaluation:
        with video_file(path) as show:
            return film(agent, listed, recipes, show, seed, episodes, fps)

    if out is not None:
        path = Path(out).expanduser()
        return Video(write(path), path)
    if notebook.is_open():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "agent.mp4")
            return Video(write(path), None, path.read_bytes())
    if not has_display():
        raise CanterError('There is no display for a window. Write a file: out="agent.mp4".')
    evaluation = None
    with window() as show:
        evaluation = film(agent, listed, recipes, show, seed, episodes, fps)
    return Video(evaluation)
