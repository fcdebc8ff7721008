"""A video of each evaluation."""

from pathlib import Path
from typing import Any

from canter.envs.making import EnvRecipe
from canter.envs.task import Task
from canter.remote.crew import Crew
from canter.remote.host import LostError
from canter.training.filming import video

FILMER = "canter.training.filming.filmer:Filmer"
VIDEOS = "videos"
_LONGEST = 3600.0  # seconds


class Filmer:
    """It has a process of its own, where its renderer cannot disturb that of a training env."""

    check = staticmethod(video.refuse_unless_recordable)
    record = staticmethod(video.record)

    def close(self) -> None:
        """Each video's envs are closed with it."""


class Videos:
    """An env that is already built is filmed where it is, and then there is no `crew`."""

    def __init__(
        self, folder: Path, listed: list[Task], recipes: list[EnvRecipe], crew: Crew | None
    ) -> None:
        self._folder, self._listed, self._recipes = folder / VIDEOS, listed, recipes
        self._crew = crew
        self._ask("check", recipes)

    def record(self, agent: Any, seed: int) -> None:
        path = self._folder / f"{agent.step:010}.mp4"
        self._ask("record", agent, self._listed, self._recipes, path, seed)

    def _ask(self, method: str, *args: Any) -> None:
        if self._crew is None:
            getattr(Filmer, method)(*args)
            return
        try:
            self._crew.posts[0].send(method, *args, seconds=_LONGEST).result()
        except LostError:  # its successor has been announced, and takes the next video
            self._crew.check()
