"""Which ids are Atari games, and the settings of their preprocessing."""

import dataclasses
import importlib
import importlib.util
import re
from dataclasses import dataclass
from typing import Annotated, Any

import gymnasium

from canter.errors import CanterError, missing_extra, refuse_unknown
from canter.settings import Count, Fraction, Range, Settings, checked

_SURELY_ATARI = re.compile(r"ale_py:|ALE/|\w+(NoFrameskip|Deterministic)-v[04]$")
_OF_THE_ID = "repeat_action_probability"

_Frames = Annotated[int, Range(1, 100)]
_Pixels = Annotated[int, Range(1, 1000)]


@dataclass(frozen=True, kw_only=True)
class Preprocessing(Settings):
    """An Atari id's `env_args`. Their names are ale-py's."""

    noop_max: Annotated[int, Range(0, 10_000)] = 30
    frameskip: _Frames = 4
    maxpool: bool = True
    use_fire_reset: bool = True
    grayscale: bool = True
    img_height: _Pixels = 84
    img_width: _Pixels = 84
    stack_num: _Frames = 4
    episodic_life: bool = True
    reward_clipping: bool = True
    repeat_action_probability: Fraction = 0.0
    full_action_space: bool = False
    max_num_frames_per_episode: Count = 108_000


def is_surely_atari(name: str) -> bool:
    """By the name alone, so it needs no ale-py."""
    return _SURELY_ATARI.match(name) is not None


def game_of(env: Any) -> gymnasium.envs.registration.EnvSpec | None:
    """The registration of an Atari id, or None for any other env."""
    if not isinstance(env, str):
        return None
    name = env.removeprefix("ale_py:")
    name += "-v5" if re.fullmatch(r"ALE/\w+", name) else ""
    if name not in gymnasium.registry and (is_surely_atari(env) or re.match(r"\w+-v[04]$", name)):
        if importlib.util.find_spec("ale_py"):
            importlib.import_module("ale_py")  # it registers its ids
        elif is_surely_atari(env):
            raise missing_extra(env, "atari")
    # These ids were retired. They skipped four frames, as the preprocessing does.
    spec = gymnasium.registry.get(name) or gymnasium.registry.get(
        name.replace("Deterministic-v", "NoFrameskip-v")
    )
    return spec if spec and spec.entry_point == "ale_py.env:AtariEnv" else None


def is_preprocessed(env: Any, arguments: dict[str, Any]) -> bool:
    """Otherwise an Atari id is made like any other: with `preprocess=False`, or for its RAM."""
    return (
        game_of(env) is not None
        and checked("preprocess", arguments.get("preprocess", True), bool)
        and arguments.get("obs_type") != "ram"
    )


def preprocessing(env: str, arguments: dict[str, Any]) -> Preprocessing:
    """The arguments, over what the id says, over the standard settings."""
    spec = game_of(env)
    assert spec is not None
    given = {name: value for name, value in arguments.items() if name != "preprocess"}
    names = [field.name for field in dataclasses.fields(Preprocessing)]
    try:
        refuse_unknown(given, names, f"argument of {env}")
    except CanterError as error:
        raise CanterError(
            f"{error} For ale-py's other arguments, add preprocess=False, and preprocess the "
            "frames yourself."
        ) from None
    registered = {name: value for name, value in spec.kwargs.items() if name in names}
    if registered.get("frameskip") == 1:  # such an id leaves the skipping to the preprocessing
        del registered["frameskip"]
    if isinstance((registered | given).get("frameskip"), tuple):
        game = spec.name.removesuffix("NoFrameskip")
        raise CanterError(
            f"{env} skips a random number of frames, which ale-py's vector env cannot. Use "
            f"{game}NoFrameskip-v4, or ALE/{game}-v5 for sticky actions."
        )
    return Preprocessing(**registered | given)


def carried_over(arguments: dict[str, Any], trained_on: Any, env: Any) -> dict[str, Any]:
    """Of one Atari id's arguments, those that an agent needs on another: all but stickiness."""
    if game_of(env) is None or game_of(trained_on) is None:
        return {}
    return {name: value for name, value in arguments.items() if name != _OF_THE_ID}
