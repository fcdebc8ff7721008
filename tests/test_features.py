"""The matrix of algorithms and features. Each cell trains, or is refused with its reason."""

import itertools

import gymnasium as gym
import numpy as np
import pytest

import canter
from canter.algorithms import OffPolicy
from canter.cli.main import main
from toys import ALGORITHMS, assert_trains_and_is_saved, tiny

FEATURES = {
    "lstm": {"memory": "lstm", "memory_size": 4, "sequence_length": 4},
    "gru": {"memory": "gru", "memory_size": 4, "sequence_length": 4},
    "frames": {"frames": 2},
    "prioritized": {"prioritized": True},
    "hindsight": {"hindsight": True},
    "n_step": {"n_step": 2},
    "tasks": {},  # bodies of two sizes; with discrete actions, their masks too
}
OF_REPLAY = {"prioritized", "hindsight", "n_step"}
# Each algorithm runs all that it accepts at once, which covers every pair, with each memory.
TOGETHER = [
    (cls, sorted(set(FEATURES) - {other} - (set() if issubclass(cls, OffPolicy) else OF_REPLAY)))
    for cls in ALGORITHMS
    for other in ("lstm", "gru")
]
# A pair without the rest takes other paths through the core, which is the same for all algorithms.
PAIRS = [
    (cls, list(pair))
    for cls, pair in zip(
        itertools.cycle([canter.DQN, canter.DDPG]),
        itertools.combinations(sorted(set(FEATURES) - {"lstm"}), 2),
    )
]


def goal_env(cls, joints=2):
    env = gym.make("canter/Arm-v0", joints=joints, observation="goal", max_episode_steps=7)
    if cls.actions != "discrete":
        return env
    moves = np.vstack([np.eye(joints), -np.ones(joints)])
    env = gym.wrappers.TransformAction(env, lambda x: moves[x], gym.spaces.Discrete(len(moves)))
    env.action_masks = lambda: np.arange(len(moves)) != 1
    return env


@pytest.mark.parametrize(
    ("cls", "names"), TOGETHER + PAIRS, ids=lambda x: getattr(x, "__name__", None) or "+".join(x)
)
def test_features_train_together_and_are_saved(cls, names):
    algorithm = tiny(cls, **{key: x for name in names for key, x in FEATURES[name].items()})
    envs = [lambda: goal_env(cls), lambda: goal_env(cls, joints=3)]
    assert_trains_and_is_saved(algorithm, envs if "tasks" in names else envs[0], 96)


@pytest.mark.parametrize("cls", [cls for cls in ALGORITHMS if not issubclass(cls, OffPolicy)])
@pytest.mark.parametrize("name", sorted(OF_REPLAY))
def test_on_policy_algorithms_refuse_the_replays_features_with_the_reason(cls, name, capsys):
    reason = f"{cls.__name__} cannot have {name}: it is on-policy"
    with pytest.raises(canter.CanterError, match=reason):
        cls(**FEATURES[name])
    assert main(["train", cls.__name__.lower(), "CartPole-v1", f"--{name.replace('_', '-')}"]) == 2
    assert reason in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "strategy"),
    [
        (["--hindsight"], "future"),
        (["--hindsight", "final"], "final"),
        (["--hindsight=none"], None),
    ],
)
def test_hindsight_is_a_flag_with_or_without_its_strategy(flags, strategy):
    command = "train ddpg canter/Arm-v0 --env-arg observation=goal --steps 20 --eval-every 0"
    assert main([*command.split(), *flags, "--hidden", "4", "--out", "run"]) == 0
    algorithm = canter.load("run").algorithm
    assert (algorithm.hindsight, algorithm.n_step) == (strategy, 1 if strategy else 3)


@pytest.mark.parametrize(
    ("flags", "norms"),
    [
        ("", (True, False)),
        ("--layer-norm", (False, True)),
        ("--no-layer-norm", (False, False)),
        ("--no-batch-norm", (False, True)),
        ("--paper --batch-norm", (True, False)),
    ],
)
def test_sacs_norms_are_plain_flags(flags, norms):
    command = f"train sac canter/Arm-v0 --steps 20 --eval-every 0 {flags} --hidden 4 --out run"
    assert main(command.split()) == 0
    algorithm = canter.load("run", warm=False).algorithm
    assert (algorithm.batch_norm, algorithm.layer_norm) == norms


def test_sacs_batch_normalisation_combines_with_every_feature():
    features = {key: x for name in FEATURES if name != "lstm" for key, x in FEATURES[name].items()}
    algorithm = tiny(canter.SAC, batch_norm=True, new_priority="error", **features)
    envs = [lambda: goal_env(canter.SAC), lambda: goal_env(canter.SAC, joints=3)]
    assert_trains_and_is_saved(algorithm, envs, 96)
