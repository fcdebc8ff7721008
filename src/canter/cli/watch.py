"""`canter watch`."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import canter
from canter.cli import flags
from canter.cli.evaluate import AgentFlags
from canter.settings import Count
from canter.training.filming.camera import has_display
from canter.training.filming.video_file import refuse_unless_video
from canter.training.keeping.folder import LATEST


@dataclass(frozen=True, kw_only=True)
class _Flags(AgentFlags):
    """Show greedy episodes of a trained agent, in a window or as a video."""

    out: str | None = None
    """An .mp4 or .gif file. None: a window or, without a display, an MP4 beside the agent."""
    episodes: Count = 1
    """Episodes to show, for each task."""
    fps: float | None = None
    """Steps to show in a second. None: the env's own rate."""


def main(arguments: Sequence[str]) -> None:
    given = flags.parse(_Flags, arguments, "canter watch")
    env_args, out = flags.env_arguments(given.env_arg), given.out
    if out is not None:
        refuse_unless_video(Path(out))
    agent, env = given.load()
    if out is None and not has_display():
        path = Path(given.path).expanduser()
        out = str((path / LATEST if path.is_dir() else path).with_suffix(".mp4"))
    video = canter.watch(
        agent,
        env,
        out=out,
        episodes=given.episodes,
        seed=given.seed,
        fps=given.fps,
        env_args=env_args,
        max_episode_steps=given.max_episode_steps,
    )
    if video.evaluation is not None:
        print(video.evaluation)
    if video.path is not None:
        print(f"Saved {video.path}", file=sys.stderr)
