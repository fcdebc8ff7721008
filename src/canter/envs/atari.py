"""Atari games on ale-py's native vector env."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from canter.envs.atari_ids import Preprocessing
from canter.envs.lanes import Ending, Lanes
from canter.errors import CanterError
from canter.leaf import Array
from canter.spaces import Spaces, Stack
from canter.steps import Steps

_LARGEST_SEED = 2**31 - 1
_SCREEN: dict[str, Any] = {"grayscale": False, "img_height": 210, "img_width": 160}


def emulators(game: str, count: int, settings: Preprocessing) -> Any:
    """They give single frames, raw rewards and whole games.

    ale-py's own clipping keeps no raw score, its episodic lives restart the game, and its stacks
    would span a lost life.
    """
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    raw: dict[str, Any] = {"stack_num": 1, "episodic_life": False, "reward_clipping": False}
    return ale_py.AtariVectorEnv(game, count, **settings.as_dict() | raw)


class _WithScreen:
    """ale-py's vector env cannot render, so a twin in colour gets the same seeds and actions."""

    def __init__(self, env: Any, twin: Any, show: Callable[[Array], None]) -> None:
        self._env, self._twin, self._show = env, twin, show

    def reset(self, **arguments: Any) -> Any:
        self._twin.reset(**arguments)
        return self._env.reset(**arguments)

    def step(self, actions: Array) -> Any:
        self._show(self._twin.step(actions)[0][0, 0])
        return self._env.step(actions)

    def close(self) -> None:
        self._twin.close()
        self._env.close()


class Atari(Lanes):
    """A learner sees lives and clipped rewards, and the logs see whole games and their scores.

    All lanes step at the first request of an iteration. Later requests only report their part.
    """

    steps_singly = True

    def __init__(self, name: str, env: Any, settings: Preprocessing, limit: int | None) -> None:
        frame = env.single_observation_space
        space = type(frame)(0, 255, (settings.stack_num, *frame.shape[1:]), np.uint8)
        stack = Stack(settings.stack_num, pads_with_zeros=False)
        super().__init__(name, Spaces(space, env.single_action_space, stack=stack), env.num_envs)
        self.longest_episode = max(self.longest_episode, settings.max_num_frames_per_episode)
        self._env, self._settings, self._limit = env, settings, limit or np.inf
        self._stacks, self._blocked = self.observation
        not_fire = np.array([action.name != "FIRE" for action in env.ale.get_action_set()])
        fires = settings.use_fire_reset and not not_fire.all()
        self._blocked_after_a_life = not_fire & fires
        self._lives = np.zeros(self.count, np.int64)
        self._scores, self._lengths = np.zeros(self.count), np.zeros(self.count, np.int64)
        self._endings: list[Ending] = []

    @property
    def objects(self) -> list[Any]:
        return [self._env]

    def reset(self, seed: int) -> None:
        seeds = (seed % _LARGEST_SEED + np.arange(self.count)) % _LARGEST_SEED
        self._start_games(np.ones(self.count, bool), *self._env.reset(seed=seeds))

    def step(self, row: Steps, lanes: range) -> list[Ending]:
        if lanes.start == 0:
            self._step_all(row)
        self.steps += len(lanes)
        return [ending for ending in self._endings if ending.lane in lanes]

    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        raise CanterError(
            f"{self.name} runs inside ale-py's vector env, so its method {method!r} cannot be "
            "called. Train on your own wrapped env instead."
        )

    def show_screens(self, game: str, show: Callable[[Array], None]) -> None:
        """From the next reset on, pass `show` the first lane's screen after each step."""
        twin = emulators(game, self.count, dataclasses.replace(self._settings, **_SCREEN))
        self._env = _WithScreen(self._env, twin, show)

    def goal_methods(self, name: str) -> list[Callable[..., Any] | None]:
        return [None]

    def close(self) -> None:
        self._env.close()
        self._env = None  # its threads end only when it is collected

    def _step_all(self, row: Steps) -> None:
        settings, stacks = self._settings, self._stacks
        frames, reward, is_over, is_cut, info = self._env.step(row.action.astype(np.int64))
        following = row.next_observation[0]
        following[:, :-1], following[:, -1:] = stacks[:, 1:], frames
        stacks[...] = following
        self._scores += reward
        self._lengths += 1
        game_ends = is_over | is_cut | (self._lengths >= self._limit)
        lost_life, self._lives = info["lives"] < self._lives, info["lives"]
        row.reward[...] = np.sign(reward) if settings.reward_clipping else reward
        row.terminated[...] = is_over | (lost_life & settings.episodic_life)
        row.ended[...] = row.terminated | game_ends
        # Some games wait for FIRE after each life. One lane cannot be stepped by itself, so FIRE
        # is the only action that the agent is then allowed.
        self._blocked[...] = lost_life[:, None] & self._blocked_after_a_life
        row.next_observation[1][...] = self._blocked
        self._endings = [self._ending(lane, game_ends, info) for lane in np.flatnonzero(row.ended)]
        if self._endings:
            stacks[row.ended] = frames[row.ended]
            if game_ends.any():
                self._start_games(game_ends, *self._env.reset(options={"reset_mask": game_ends}))

    def _ending(self, lane: Any, game_ends: Array, info: dict[str, Array]) -> Ending:
        own = {key: values[lane].item() for key, values in info.items()}
        totals = float(self._scores[lane]), int(self._lengths[lane])
        return Ending(int(lane), own, totals, goes_on=not game_ends[lane])

    def _start_games(self, which: Array, frames: Array, info: dict[str, Array]) -> None:
        self._stacks[which] = frames[which]
        self._lives[which] = info["lives"][which]
        self._scores[which] = self._lengths[which] = self._blocked[which] = 0
