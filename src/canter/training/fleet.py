"""A run's envs when actors hold them."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from canter.envs.lanes import EnvSet, Lanes
from canter.envs.making import Numbering, common_spaces
from canter.envs.task import Suite
from canter.errors import CanterError
from canter.remote.crew import Crew, Post, Request
from canter.remote.host import LostError
from canter.spaces import Spaces
from canter.tasks import TaskSet

ACTOR = "canter.training.learners.actor:Actor"


class Survey(NamedTuple):
    """What an actor has built."""

    spaces: Spaces
    tasks: TaskSet | None
    lanes: int
    objects: list[Any]  # only of threads


class Fleet(EnvSet):
    """Each actor has `each` lanes in a row. With several tasks, it has copies of them all."""

    def __init__(self, crew: Crew, suite: Suite, copies: int | None, seed: int) -> None:
        for recipe in suite.recipes:
            recipe.refuse_elsewhere("actors")
        actors = len(crew.posts)
        if copies is not None and copies % actors:
            raise CanterError(
                f"envs={copies} cannot be shared evenly among actors={actors}. Give a multiple of "
                f"{actors}, or leave envs out for one each."
            )
        self.crew = crew
        self._suite, self._copies = suite.portable(), copies and copies // actors
        self._numbering = Numbering(seed, is_threaded=crew.duty.place.is_here)
        self._spare: Lanes | None = None
        requests = list(map(self.send_build, crew.posts))
        surveys = list(map(self._survey, requests))
        name = ", ".join(suite.names or [suite.recipes[0].name])
        self.each, self.tasks = surveys[0].lanes, surveys[0].tasks
        super().__init__(name, common_spaces(name, [x.spaces for x in surveys]), self.each * actors)
        self.steps_singly = self.each == 1
        self._objects = [each for survey in surveys for each in survey.objects]
        suite.recipes[0].refuse_shared(self, ())

    @property
    def objects(self) -> list[Any]:
        return self._objects

    def send_build(self, post: Post) -> Request:
        first = self.crew.posts.index(post) * (self._copies or 1) * len(self._suite.recipes)
        return post.send("build", self._suite, self._copies, self._numbering._replace(first=first))

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Of the spare envs. The learner, which knows when actors are idle, calls theirs."""
        return self._spare.call(method, *args, **kwargs) if self._spare else []

    def goal_methods(self, name: str) -> list[Callable[..., Any] | None]:
        """Actors are busy, so these are of one more copy of each task's env, in this process."""
        if self._spare is None:
            numbering = Numbering(self._numbering.seed, first=self.count)
            self._spare = self._suite.build(None, lambda spaces: 1, numbering)
            self._spare.reset(numbering.seed)
        return self._spare.goal_methods(name)

    def close(self) -> None:
        if self._spare is not None:
            self._spare.close()

    def _survey(self, request: Request) -> Survey:
        while True:
            with contextlib.suppress(LostError):
                return request.result()
            request = self.send_build(request.post)
