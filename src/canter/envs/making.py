"""From whatever a user calls an env to lanes."""

import annotationlib
import contextlib
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import gymnasium
from gymnasium.vector import VectorEnv

from canter import user_code
from canter.envs import atari_ids
from canter.envs.atari import Atari, emulators
from canter.envs.copies import Copies
from canter.envs.lanes import EnvSet, Lanes, close_all
from canter.envs.seeding import GlobalRandom
from canter.envs.stacking import stack_of
from canter.envs.vector import Vector
from canter.envs.wrappers import TimeLimit, check_first_step
from canter.errors import CanterError, missing_extra
from canter.spaces import Spaces

Env = str | Callable[..., Any] | gymnasium.Env[Any, Any] | VectorEnv[Any, Any, Any]

_EXTRAS = {"box2d": "box2d", "mujoco": "mujoco"}  # the module that is missing, and our extra


class Numbering(NamedTuple):
    """Which of a run's envs are being built."""

    seed: int = 0  # of the global generators, while each is constructed
    first: int = 0
    task: int = 0
    tasks: int = 1
    is_threaded: bool = False

    def index_of(self, copy: int) -> int:
        return self.first + copy * self.tasks + self.task


@dataclass(frozen=True)
class EnvRecipe:
    """An env and how to build it."""

    env: Env
    arguments: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.env, str) or self.is_instance or callable(self.env)):
            raise CanterError(
                f"The env is {self.env!r:.80}. Give a registered id such as 'Pendulum-v1', "
                "'file.py:Name', a function that makes an env, an env or a Gymnasium vector env; "
                "or a list of them, one for each task."
            )
        if self.is_instance and self.arguments:
            raise CanterError(
                f"env_args cannot reach {self.name}, which is already built. Pass its class, or a "
                "function that makes it."
            )
        if self.is_atari:  # every setting is spelled out, so that an agent is saved with them all
            settings = atari_ids.preprocessing(self.name, self.arguments)
            object.__setattr__(self, "arguments", settings.as_dict())

    @property
    def is_atari(self) -> bool:
        return atari_ids.is_preprocessed(self.env, self.arguments)

    @property
    def is_instance(self) -> bool:
        return _is_env(self.env)

    @property
    def name(self) -> str:
        env = self.env
        if isinstance(env, str):
            return env
        if self.is_instance:
            spec = getattr(env, "spec", None)
            return str(getattr(spec, "id", type(getattr(env, "unwrapped", env)).__name__))
        env = env.func if isinstance(env, functools.partial) else env
        return getattr(env, "__name__", type(env).__name__)

    def build(
        self,
        count: int | None,
        preferred: Callable[[Spaces], int] = lambda spaces: 1,
        apart_from: Sequence[EnvSet] = (),
        as_task: bool = False,
        numbering: Numbering = Numbering(),  # noqa: B008
    ) -> Lanes:
        """`count` lanes; if None, as many as are preferred, or as an env that is built has."""
        if self.is_atari:
            return self._atari(count, preferred)
        owned = not self.is_instance
        envs = [self.make_copy(numbering, 0)]
        with contextlib.ExitStack() as on_failure:
            if owned:
                on_failure.callback(close_all, envs)
            if isinstance(envs[0], VectorEnv):
                if as_task:
                    raise CanterError(
                        f"{self.name} is a vector env, which cannot be one of a list of tasks. "
                        "Give the env itself, and set envs to the number of copies of each."
                    )
                lanes: Lanes = self._vector(envs[0], count, owned)
            else:
                if not owned and count not in (None, 1):
                    raise CanterError(
                        f"envs={count} needs copies, but {self.name} is already built and cannot "
                        "be copied. Pass its id, its class or a function that makes it."
                    )
                count = count or preferred(self._spaces(envs[0]))
                while owned and len(envs) < count:
                    envs.append(self.make_copy(numbering, len(envs)))
                lanes = self.copies(envs, numbering.is_threaded)
            on_failure.pop_all()  # a shared one is the user's, or the training lanes', to close
        self.refuse_shared(lanes, apart_from)
        return lanes

    def make(self, index: int = 0) -> Any:
        """One env, as its id or its function gives it."""
        if self.is_instance:
            return self.env
        if self._is_id:
            return self._make_registered()
        make: Any = user_code.find(self.env) if isinstance(self.env, str) else self.env
        with self._explaining():
            env = make(**({"index": index} if _takes_index(make) else {}) | self.arguments)
        if not _is_env(env):
            raise CanterError(f"{self.name} returned {env!r:.80}. Make it return an env.")
        return env

    def make_copy(self, numbering: Numbering, copy: int) -> Any:
        index = numbering.index_of(copy)
        if numbering.is_threaded:
            return self.make(index)
        with GlobalRandom(numbering.seed + index).active():
            return self.make(index)

    def copies(self, envs: list[Any], is_threaded: bool) -> Copies:
        spaces = common_spaces(self.name, list(map(self._spaces, envs)))
        longest = self._longest_episode(envs[0])
        if self.max_episode_steps is not None and not self._is_id:
            envs = [TimeLimit(env, self.max_episode_steps) for env in envs]
        lanes = Copies(self.name, spaces, envs, owned=not self.is_instance, is_threaded=is_threaded)
        lanes.longest_episode = longest
        return lanes

    def portable(self) -> Self:
        """One that a process without this one's folder can follow."""
        if isinstance(self.env, str) and user_code.names_file(self.env):
            return replace(self, env=user_code.find(self.env))
        if isinstance(self.env, str) and ":" in self.env:
            _look_in_working_folder()
            with self._explaining():
                importlib.import_module(self.env.partition(":")[0])
        return self

    def refuse_elsewhere(self, keyword: str) -> None:
        if self.is_instance:
            raise CanterError(
                f"{keyword} build their own envs, but {self.name} is already built. Pass its id, "
                f"its class or a function that makes it, or leave {keyword} out."
            )

    def refuse_shared(self, lanes: EnvSet, apart_from: Sequence[EnvSet]) -> None:
        in_use = lanes.objects + [each for other in apart_from for each in other.objects]
        if len(set(map(id, in_use))) < len(in_use):
            raise CanterError(
                f"{self.name} gave the same env object twice, so its episodes would mix. Each "
                "copy and the evaluation env need their own: build a new env on each call."
            )

    def _longest_episode(self, env: Any) -> int:
        registered = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        return max(Lanes.longest_episode, self.max_episode_steps or registered or 0)

    def _vector(self, env: VectorEnv[Any, Any, Any], count: int | None, owned: bool) -> Vector:
        if count not in (None, env.num_envs):
            raise CanterError(
                f"envs={count}, but the vector env {self.name} has {env.num_envs}. Leave envs out."
            )
        if self.max_episode_steps is not None:
            raise CanterError(
                f"max_episode_steps cannot reach inside the vector env {self.name}. Wrap its envs "
                "in gymnasium.wrappers.TimeLimit instead."
            )
        lanes = Vector(self.name, env, owned=owned)
        lanes.longest_episode = self._longest_episode(env)
        return lanes

    def _atari(self, count: int | None, preferred: Callable[[Spaces], int]) -> Atari:
        spec, settings = atari_ids.game_of(self.env), atari_ids.Preprocessing(**self.arguments)
        assert spec is not None

        def lanes(count: int) -> Atari:
            env = emulators(spec.kwargs["game"], count, settings)
            return Atari(self.name, env, settings, self.max_episode_steps)

        if count is None:
            with contextlib.closing(lanes(1)) as first:
                count = preferred(first.spaces)
        return lanes(count)

    def _spaces(self, env: Any) -> Spaces:
        declared = getattr(env, "observation_space", None), getattr(env, "action_space", None)
        try:
            return Spaces(*declared, stack=stack_of(env))
        except CanterError as error:
            raise CanterError(f"{self.name}: {error}") from None

    @property
    def _is_id(self) -> bool:
        return isinstance(self.env, str) and not user_code.names_file(self.env)

    def _make_registered(self) -> Any:
        if ":" in self.name:
            _look_in_working_folder()
        arguments: dict[str, Any] = {"disable_env_checker": True} | self.arguments
        if atari_ids.game_of(self.env):
            arguments.pop("preprocess", None)
        if self.max_episode_steps is not None:
            arguments["max_episode_steps"] = self.max_episode_steps
        with self._explaining():
            return check_first_step(gymnasium.make(self.name, **arguments))

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (gymnasium.error.Error, ImportError) as error:
            extra = next((x for module, x in _EXTRAS.items() if module in str(error).lower()), None)
            if extra and isinstance(error, gymnasium.error.DependencyNotInstalled):
                raise missing_extra(self.name, extra) from error
            raise CanterError(
                f"Cannot make {self.name}: {error} (An env is a registered id such as Pendulum-v1, "
                "package.module:Id-v0 or file.py:Name.)"
            ) from error
        except TypeError as error:
            if not any(
                words in str(error) for words in ("keyword argument", "required", "no arguments")
            ):
                raise
            raise CanterError(
                f"Cannot make {self.name}: {error}. Correct its env_args (--env-arg KEY=VALUE)."
            ) from error


def common_spaces(name: str, of_copies: list[Spaces]) -> Spaces:
    spaces, *others = of_copies
    if any(other.stack != spaces.stack for other in others):
        spaces.stack = None
    for difference in filter(None, map(spaces.difference, others)):
        raise CanterError(f"The copies of {name} differ: in one, {difference}.")
    return spaces


def _look_in_working_folder() -> None:
    """As `python -m canter` finds a module there."""
    if "" not in sys.path and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _takes_index(make: Callable[..., Any]) -> bool:
    with contextlib.suppress(ValueError, TypeError):  # a compiled class may have no signature
        is_bound = "index" in getattr(make, "keywords", ())
        # Its annotations may name what is imported only for type checkers.
        signature = inspect.signature(make, annotation_format=annotationlib.Format.STRING)
        return "index" in signature.parameters and not is_bound
    return False


def _is_env(value: Any) -> bool:
    return not inspect.isclass(value) and hasattr(value, "step") and hasattr(value, "reset")
