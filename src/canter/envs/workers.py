"""Copies of an env that step side by side in workers."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from canter.envs.lanes import Ending, EnvSet, Lanes
from canter.envs.making import EnvRecipe, Numbering, common_spaces
from canter.envs.worker import Description, Record
from canter.errors import CanterError, WorkerError
from canter.remote.crew import Crew, Post, Request
from canter.remote.host import LostError
from canter.spaces import Spaces
from canter.steps import Steps

WORKER = "canter.envs.worker:Worker"


class VectorEnvError(CanterError):
    """Workers were asked to copy a vector env."""


@dataclasses.dataclass
class _Share:
    """The lanes that one worker has."""

    post: Post
    lanes: range
    record: Record
    built_at: int = -1  # the post's restarts
    calls: dict[str, Any] = dataclasses.field(default_factory=dict)  # each method's latest


class Workers(Lanes):
    """A lane whose worker is lost gets a new env, and is reported to `on_lost`."""

    steps_singly = can_repeat = True

    def __init__(
        self,
        crew: Crew,
        recipe: EnvRecipe,
        count: int | None,
        preferred: Callable[[Spaces], int],
        apart_from: Sequence[EnvSet],
        numbering: Numbering,
    ) -> None:
        recipe.refuse_elsewhere("workers")
        if recipe.is_atari:
            raise CanterError(f"{recipe.name} already steps on threads. Leave workers out.")
        self._crew, self._recipe, self.name = crew, recipe.portable(), recipe.name
        self._numbering = numbering._replace(is_threaded=crew.duty.place.is_here)
        least = -(-len(crew.posts) // numbering.tasks)
        count = count or max(preferred(self._build(crew.posts[0], range(1)).spaces), least)
        parts = self._parts(count)
        for post, lanes in parts:  # so that they build side by side
            self._send_build(post, lanes)
        described = [self._build(post, lanes) for post, lanes in parts]
        super().__init__(self.name, common_spaces(self.name, [x.spaces for x in described]), count)
        self.longest_episode = described[0].longest_episode
        self._goal_methods = described[0].goal_methods
        self._objects = [each for description in described for each in description.objects]
        recipe.refuse_shared(self, apart_from)
        self._shares = [_Share(post, x, Record(self.spaces, len(x))) for post, x in parts]
        self._seed: int | None = None
        self._is_tracking = False
        self._sent: list[tuple[_Share, range, Request | None]] | None = None

    @property
    def objects(self) -> list[Any]:
        return self._objects

    def reset(self, seed: int) -> None:
        self._seed = None
        requests = []
        for share in self._shares:
            self._mend(share)
            first = seed + share.lanes.start
            requests.append(share.post.send("reset", self._numbering.task, first, self.steps))
        self._seed = seed
        for share, request in zip(self._shares, requests, strict=True):
            with contextlib.suppress(LostError):
                self._show(share, request.result())
            self._mend(share)

    def send(self, row: Steps, lanes: range) -> None:
        self._crew.check()  # here nothing is half done, so the run can still be saved
        self._sent = []
        for share in self._shares:
            first, end = share.lanes.start, share.lanes.stop
            own, record = range(max(lanes.start, first), min(lanes.stop, end)), share.record
            request = None
            if own and share.built_at == share.post.restarts:
                record.row.action[...] = row.action[first:end]
                request = share.post.send(
                    "step",
                    *(self._numbering.task, own.start - first, own.stop - first),
                    self.steps + own.start - lanes.start,
                    row.info is not None,
                    None if record.is_shared else record.row.action,
                )
            self._sent += [(share, own, request)] if own else []

    def step(self, row: Steps, lanes: range) -> list[Ending]:
        if self._sent is None:
            self.send(row, lanes)
        sent, self._sent, endings = self._sent or [], None, []
        for share, own, request in sent:
            try:
                if request is None:
                    raise LostError
                ended, infos, block = request.result() or ((), None, None)
            except LostError:
                self._recover(share)
                continue
            first, to = share.lanes.start, slice(own.start, own.stop)
            part, result = slice(own.start - first, own.stop - first), share.record.row
            self._show(share, block)
            for column, values in zip(row.next_observation, result.next_observation, strict=True):
                column[to] = values[part]
            row.reward[to] = result.reward[part]
            if row.info is not None:
                row.info[to] = infos
            for ending in ended:
                endings.append(ending._replace(lane=(lane := ending.lane + first)))
                row.terminated[lane], row.ended[lane] = result.terminated[ending.lane], True
            self.steps += len(own)
        return endings

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        return [self.call_lane(lane, method, args, kwargs) for lane in range(self.count)]

    def call_lane(self, lane: int, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        share, own = self._find(lane)
        result = self._ask(share, "call", "call_lane", own, method, args, kwargs)
        share.calls.pop(method, None)
        share.calls[method] = args, kwargs
        return result

    def track_randomness(self) -> None:
        self._is_tracking = True
        for share in self._shares:
            self._ask(share, "call", "track_randomness")

    def random_states(self, lane: int) -> tuple[dict[str, Any] | None, dict[str, Any]]:
        share, own = self._find(lane)
        with contextlib.suppress(WorkerError):  # a run that it has failed is still saved
            return self._ask(share, "call", "random_states", own)
        return None, {}

    def set_random_states(self, lane: int, states: dict[str, Any]) -> None:
        share, own = self._find(lane)
        self._ask(share, "call", "set_random_states", own, states)

    def restart(self, lane: int) -> None:
        share, own = self._find(lane)
        self._show(share, self._ask(share, "restart", own))

    def goal_methods(self, name: str) -> list[Callable[..., Any] | None]:
        def call(*arguments: Any, by_row: bool = False) -> Any:
            return self._ask(self._shares[0], "goal", name, by_row, arguments)

        vars(call)["each"] = functools.partial(call, by_row=True)
        return [call if name in self._goal_methods else None]

    def close(self) -> None:
        """The envs are the crew's to close."""

    def _parts(self, count: int) -> list[tuple[Post, range]]:
        """All the tasks' copies, in a line, are cut evenly among the workers."""
        posts, task, total = self._crew.posts, self._numbering.task, count * self._numbering.tasks
        if total < len(posts):
            raise CanterError(
                f"workers={len(posts)} is more than the {total} envs that they would step. Raise "
                "envs (--envs), or leave it out."
            )
        owners = itertools.groupby(range(count), lambda x: (task * count + x) * len(posts) // total)
        groups = [(posts[owner], list(copies)) for owner, copies in owners]
        return [(post, range(copies[0], copies[-1] + 1)) for post, copies in groups]

    def _send_build(self, post: Post, lanes: range) -> Request:
        return post.send("build", self._recipe, self._numbering, lanes, self.name)

    def _build(self, post: Post, lanes: range) -> Description:
        while True:
            with contextlib.suppress(LostError):
                earlier = [x for x in post.pending if x.method == "build"]
                description = (earlier[0] if earlier else self._send_build(post, lanes)).result()
                if description is None:
                    raise VectorEnvError(
                        f"{self.name} is a vector env, which steps its own envs. Leave workers "
                        "out, or give the env itself and set envs."
                    )
                return description

    def _find(self, lane: int) -> tuple[_Share, int]:
        share = next(share for share in self._shares if lane in share.lanes)
        return share, lane - share.lanes.start

    def _ask(self, share: _Share, method: str, *args: Any) -> Any:
        while True:
            self._mend(share)
            with contextlib.suppress(LostError):
                return share.post.ask(method, self._numbering.task, *args)

    def _show(self, share: _Share, block: Any) -> None:
        share.record.take(block)
        for column, values in zip(self.observation, share.record.observation, strict=True):
            column[share.lanes.start : share.lanes.stop] = values

    def _recover(self, share: _Share) -> None:
        """If its worker is gone for good, the other lanes finish this step, and the next fails."""
        try:
            self._mend(share)
        except WorkerError as error:
            if error is not share.post.failure:
                raise
            for lane in share.lanes:
                self.on_lost(lane)

    def _mend(self, share: _Share) -> None:
        """Bring a worker that is new to where its lanes can step."""
        post, task, record = share.post, self._numbering.task, share.record
        while share.built_at != post.restarts:
            with contextlib.suppress(LostError):
                self._build(post, share.lanes)
                buffer, offset = post.host.memory(record.dtype.itemsize) or (None, None)
                record.place(buffer)
                post.ask("attach", task, offset)
                for (method, call), lane in itertools.product(share.calls.items(), share.lanes):
                    post.ask("call", task, "call_lane", lane - share.lanes.start, method, *call)
                if self._seed is not None:
                    entropy = [self._seed, share.lanes.start, post.restarts, self.steps]
                    seed = int(np.random.default_rng(entropy).integers(2**31))
                    self._show(share, post.ask("reset", task, seed, self.steps))
                    if self._is_tracking:
                        post.ask("call", task, "track_randomness")
                    for lane in share.lanes:
                        self.on_lost(lane)
                share.built_at = post.restarts
