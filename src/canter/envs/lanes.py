"""Envs of any kind as lanes that write their steps into arrays."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from canter.errors import CanterError
from canter.leaf import LARGEST_VALUE, Array, InvalidValueError
from canter.masks import blocked_choices
from canter.spaces import Spaces
from canter.steps import Steps
from canter.tasks import TaskSet

_SHIMMY = "or wrap the env in shimmy's GymV21CompatibilityV0"


class Ending(NamedTuple):
    """The end of an episode as a learner sees it."""

    lane: int
    info: dict[str, Any]  # of its last step
    totals: tuple[float, int] | None = None  # the return and length to log, if they are not its own
    goes_on: bool = False  # for the logs: only a life has ended


class EnvSet(abc.ABC):
    """A run's envs, wherever they are."""

    steps_singly: bool
    """Whether some lanes can step while the others wait."""

    tasks: TaskSet | None = None
    """None unless they were made from a list of envs."""

    def __init__(self, name: str, spaces: Spaces, count: int) -> None:
        self.name = name
        self.spaces = spaces
        self.count = count
        self.steps = 0  # summed over lanes; resets are not steps

    @property
    @abc.abstractmethod
    def objects(self) -> list[Any]:
        """The envs in this process, inside any wrappers."""

    @abc.abstractmethod
    def call(self, method: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every env."""

    @abc.abstractmethod
    def goal_methods(self, name: str) -> list[Callable[..., Any] | None]:
        """Each task's method of (achieved_goal, desired_goal, info), if it has it."""

    @abc.abstractmethod
    def close(self) -> None:
        """Close the envs that Canter built."""


class Lanes(EnvSet):
    """Several episodes side by side, each restarting when it ends."""

    steps_to_reset = 0
    """Calls of `step` that a lane wastes after each ending."""

    can_repeat = False
    """Whether a lane can repeat its open episode, by `track_randomness` and the four after it."""

    longest_episode = 100_000
    """Beyond this an episode is taken to be endless. A known time limit may raise it."""

    def __init__(self, name: str, spaces: Spaces, count: int) -> None:
        super().__init__(name, spaces, count)
        self.observation = spaces.zeros(count)  # what each lane acts on next
        self.lost: list[int] = []  # lanes whose env has been replaced, until a collector cuts them
        self.on_lost: Callable[[int], None] = self.lost.append

    @abc.abstractmethod
    def reset(self, seed: int) -> None:
        """Start every lane; lane `i` gets `seed + i`."""

    def send(self, row: Steps, lanes: range) -> None:
        """Let envs that run elsewhere begin the `step` that follows."""

    @abc.abstractmethod
    def step(self, row: Steps, lanes: range) -> list[Ending]:
        """Send `row.action` and fill in the outcome. Arrays in `row` start with [lane]."""

    def track_randomness(self) -> None:
        """From now on, keep each env's random state from before its latest reset."""
        raise NotImplementedError

    def random_states(self, lane: int) -> tuple[dict[str, Any] | None, dict[str, Any]]:
        """That state, which is None in the first episode, and the present one."""
        raise NotImplementedError

    def set_random_states(self, lane: int, states: dict[str, Any]) -> None:
        raise NotImplementedError

    def restart(self, lane: int) -> None:
        """Reset one lane, without a seed."""
        raise NotImplementedError

    def call_lane(self, lane: int, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def refuse_unless_like(self, spaces: Spaces) -> None:
        if difference := spaces.difference(self.spaces):
            raise CanterError(
                f"The agent cannot act in {self.name}: {difference}. Use an env with the spaces "
                "that it is trained on; check env_args and wrappers."
            )

    def endless(self, activity: str, otherwise: str) -> CanterError:
        return CanterError(
            f"An episode of {self.name} has not ended after {self.longest_episode:,} steps of "
            f"{activity}. Give it a time limit with max_episode_steps (--max-episode-steps), "
            f"{otherwise}."
        )

    def blocked(self, mask: Any, ended: bool) -> Array | bool:
        """One lane's mask, or None, as its column of an observation."""
        return mask is not None and blocked_choices(self.spaces.action, mask, ended=ended)

    def locate(self, error: Exception, where: str) -> None:
        """Say which env an error came from, and when. An env's own error keeps its type."""
        if isinstance(error, InvalidValueError):
            raise CanterError(f"{self.name}, {where}: {error}") from None
        error.add_note(f"Raised by {self.name}, {where}.")


def method_of(env: Any, name: str, otherwise: Any = None) -> Any:
    """An attribute of an env or of any wrapper around it."""
    try:
        return (
            env.get_wrapper_attr(name) if hasattr(env, "get_wrapper_attr") else getattr(env, name)
        )
    except AttributeError:
        return otherwise


def close_all(envs: list[Any]) -> None:
    for env in envs:
        if hasattr(env, "close"):
            env.close()


def reset_result(env: Any, **arguments: Any) -> tuple[Any, dict[str, Any]]:
    """Call `reset`, and refuse the old Gym API."""
    try:
        result = env.reset(**arguments)
    except TypeError as error:
        if "unexpected keyword argument" not in str(error) or "reset" not in str(error):
            raise
        raise InvalidValueError(
            f"{error}. Define it as Gymnasium does, `reset(self, *, seed=None, options=None)`, "
            f"returning (observation, info), {_SHIMMY}."
        ) from None
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InvalidValueError(
            "reset() must return (observation, info), as Gymnasium defines it; a bare observation "
            f"is the old Gym API. End it with `return observation, {{}}`, {_SHIMMY}."
        )
    return result


def step_result(result: Any) -> Sequence[Any]:
    """What `step` returned, if it is Gymnasium's five values."""
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise InvalidValueError(
            "step() must return five values, (observation, reward, terminated, truncated, info); "
            f"four values are the old Gym API. Split `done` into the two flags, {_SHIMMY}."
        )
    return result


def read_rewards(value: Any, count: int) -> Array:
    """Rewards in any numeric form as floats [count]."""
    try:
        rewards = np.asarray(value, np.float64).reshape(count)
    except TypeError, ValueError:
        rewards = np.full(count, np.nan)
    if not abs(rewards).max() < LARGEST_VALUE:
        raise InvalidValueError(f"the reward is {value!r:.80}. Give one finite number a step.")
    return rewards
