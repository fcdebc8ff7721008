"""Every setting has an effect, or is refused."""

import contextlib
import dataclasses
import functools

import equinox as eqx
import gymnasium as gym
import numpy as np
import optax
import pytest

import canter
from canter.training.options import RunOptions
from canter.training.plan import plan
from toys import ALGORITHMS, Sampled, env_for, image, quiet_run, tiny, trained, weights

ARM = "canter/Arm-v0"


def small_encoder(inputs, key):
    return eqx.nn.MLP(inputs, 5, 4, 1, key=key)


CHANGES = {
    "gamma": 0.5,
    "lr": 0.01,
    "lr_decay": 0.5,
    "optimizer": "adagrad",
    "weight_decay": 0.1,
    "max_grad_norm": 1e-6,
    "hidden": (8, 4),
    "activation": "elu",
    "encoder": small_encoder,
    "reward_scale": 3.0,
    "actor_lr": 0.01,
    "critic_lr": 0.01,
    "actor_optimizer": "sgd",
    "critic_optimizer": optax.lion(1e-3),
    "batch_size": 5,
    "buffer_size": 9,
    "warmup": 20,
    "train_every": 3,
    "updates": 2,
    "n_step": 2,
    "precision": "bfloat16",
    "tau": 0.5,
    "temperature": 0.5,
    "target_entropy": 3.0,
    "log_std_bounds": (-3.0, -2.0),
    "actor_every": 4,
    "noise": "ou",
    "noise_std": 0.5,
    "noise_decay": 0.9,
    "ou_theta": 0.9,
    "smoothing_std": 0.5,
    "smoothing_clip": 0.01,
    "epsilon_start": 0.1,
    "epsilon_end": 0.9,
    "epsilon_fraction": 1.0,
    "target_every": 5,
    "huber_delta": 0.01,
    "entropy_bonus": 0.5,
    "initial_std": 0.1,
    "rollout": 5,
    "epochs": 3,
    "gae_lambda": 0.5,
    "clip": 1e-4,
    "episodes": 2,
    "actor_hidden": (4,),
    "samples": 9,
    "critics": 3,
    "elites": 30,
    "rounds": 1,
    "target_samples": 5,
    "epsilon": 0.9,
    "quantiles": 5,
    "dropped": 9,
    "momentum": 0.5,
    "batch_norm": True,
    "layer_norm": False,  # from auto
    "renorm_after": 3,
    "adam_beta1": 0.9,
    "q_lambda": 0.1,
}
# Only the core reads these, and test_features.py runs each feature with every algorithm. So each is
# tried once for each kind of learner: its new value, and the feature that it belongs to.
MEMORY, PRIORITIES, HINDSIGHT = {"memory": "gru"}, {"prioritized": True}, {"hindsight": "future"}
OF_FEATURES = {
    "memory": ("lstm", MEMORY),
    "memory_size": (3, MEMORY),
    "sequence_length": (3, MEMORY),
    "burn_in": (0, MEMORY | {"sequence_length": 2}),
    "frames": (2, {}),
    "prioritized": (True, {}),
    "priority_alpha": (1.0, PRIORITIES),
    "priority_beta": (1.0, PRIORITIES),
    "new_priority": ("error", PRIORITIES),
    "hindsight": ("final", HINDSIGHT),
    "hindsight_fraction": (0.3, HINDSIGHT),
}
OF_PICTURES = {"value_weight": None}  # see test_vision.py
# What some settings need before they can matter.
CONTEXT = {
    **{(cls, "precision"): {"hidden": (8, 8)} for cls in ALGORITHMS},  # the first never rounds
    # So early, every error is beyond the default delta, where only its sign counts.
    **{
        (canter.DQN, name): {"huber_delta": 100}
        for name in ("gamma", "reward_scale", "n_step", "double", "target_every")
    },
    (canter.DQN, "tau"): {"huber_delta": 100, "target_every": 10},
    (canter.SAC, "renorm_after"): {"batch_norm": True},
    (canter.TD3, "ou_theta"): {"noise": "ou"},
    (canter.DDPG, "ou_theta"): {"noise": "ou"},
}


def goal_arm():
    return gym.make("canter/Arm-v0", observation="goal")


def cells(classes, wanted):
    return [(cls, x.name) for cls in classes for x in dataclasses.fields(cls) if wanted(x.name)]


def resolved(algorithm, env, **keywords):
    with contextlib.ExitStack() as resources:
        return plan(algorithm, env, RunOptions(**keywords), resources).algorithm


@functools.cache
def outcome(cls, **settings):
    env = goal_arm if "hindsight" in settings else env_for(cls)
    return weights(trained(tiny(cls, **settings), env, 96, envs=1, max_episode_steps=6))


@pytest.mark.parametrize(
    ("cls", "name"), cells([canter.DDPG, canter.PPO, canter.REINFORCE], lambda x: x in OF_FEATURES)
)
def test_a_features_setting_changes_the_trained_weights(cls, name):
    value, context = OF_FEATURES[name]
    assert not np.array_equal(outcome(cls, **context), outcome(cls, **context | {name: value}))


@pytest.mark.parametrize(
    ("cls", "name"), cells(ALGORITHMS, lambda x: x not in OF_FEATURES | OF_PICTURES)
)
def test_a_setting_changes_the_trained_weights(cls, name):
    default, context = getattr(cls(), name), CONTEXT.get((cls, name), {})
    value = not default if isinstance(default, bool) else CHANGES[name]
    assert not np.array_equal(outcome(cls, **context), outcome(cls, **context, **{name: value}))


@pytest.mark.parametrize("cls", ALGORITHMS)
def test_paper_settings_train_without_our_additions(cls):
    with quiet_run(tiny(cls, paper=True), env_for(cls), 128, max_episode_steps=6) as run:
        run.advance(128)
    algorithm, scales = run.algorithm, run.agent.snapshot.scales
    assert run.updates > 0
    assert run.options.envs == (16 if cls is canter.PQN else 8 if hasattr(cls, "rollout") else 1)
    assert (scales.mean, scales.reward) == ([], 1)
    assert (algorithm.lr_decay, getattr(algorithm, "n_step", 1)) == (0, 1)
    assert algorithm.layer_norm == (cls is canter.PQN)  # there it is the paper's own


@pytest.mark.parametrize("cls", ALGORITHMS)
def test_an_algorithm_keeps_the_defaults_of_its_bases(cls):
    declared = {name: getattr(cls, name) for name in cls().as_dict()}
    assert cls() == cls(**declared)


def test_hindsight_changes_only_the_defaults_that_were_left_out():
    found = (
        canter.DQN(),
        canter.DQN(hindsight=True),
        canter.DQN(hindsight=True, gamma=0.99, n_step=3),
    )
    assert [(each.gamma, each.n_step) for each in found] == [(0.99, 3), (0.97, 1), (0.99, 3)]


@pytest.mark.parametrize(
    ("settings", "env", "norms"),
    [
        ({}, ARM, (True, False)),
        ({"frames": 2, "prioritized": True}, ARM, (True, False)),
        ({"layer_norm": True}, ARM, (False, True)),
        ({"layer_norm": False}, ARM, (False, False)),
        ({"batch_norm": False}, ARM, (False, True)),
        ({"batch_size": 8}, ARM, (False, True)),
        ({"memory": "gru"}, ARM, (False, True)),
        ({"memory": "gru", "batch_norm": True}, ARM, (True, False)),
        ({}, "Pendulum-v1", (False, True)),
        ({}, goal_arm, (False, True)),
        ({}, [ARM] * 2, (False, True)),
        ({}, lambda: Sampled(image(16, 16), gym.spaces.Box(-1, 1, (2,))), (False, True)),
    ],
)
def test_sacs_critics_get_one_norm_unless_the_user_chooses(settings, env, norms):
    algorithm = resolved(canter.SAC(**settings), env)
    assert (algorithm.batch_norm, algorithm.layer_norm) == norms


@pytest.mark.parametrize(
    ("settings", "env", "steps", "n_step"),
    [
        ({}, ARM, 500_000, 1),
        ({}, ARM, 499_999, 3),
        ({"n_step": 3}, ARM, 500_000, 3),
        ({"memory": "gru"}, ARM, 500_000, 3),
        ({"hindsight": True}, goal_arm, 100, 1),
        ({}, [ARM] * 2, 500_000, 3),
    ],
)
def test_td3_sums_no_rewards_in_a_long_plain_run(settings, env, steps, n_step):
    assert resolved(canter.TD3(**settings), env, steps=steps).n_step == n_step


def test_a_short_run_gets_a_short_warm_up_and_a_small_replay():
    with quiet_run(canter.DQN(hidden=(4,)), "CartPole-v1", 60) as run:
        assert (run.algorithm.warmup, run.algorithm.buffer_size) == (30, 120)


def test_values_take_the_settings_own_types():
    algorithm = canter.SAC(hidden=[np.int64(8), 8.0], buffer_size=1e5, gamma=1, lr=np.float32(0.5))
    assert repr((algorithm.hidden, algorithm.buffer_size, algorithm.gamma, algorithm.lr)) == (
        "((8, 8), 100000, 1.0, 0.5)"
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        algorithm.lr = 1


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (canter.SAC, {"gama": 0.9}, "Did you mean 'gamma'"),
        (canter.PPO, {"tau": 0.1}, "no setting of PPO named 'tau'"),
        (canter.PPO, {"gamma": 1.1}, "gamma must be a number from 0 up to 1, not 1.1"),
        (canter.SAC, {"lr": float("nan")}, "lr must be a number above 0"),
        (canter.SAC, {"lr": "0.1"}, "lr must be a number"),
        (canter.SAC, {"batch_size": 0}, "batch_size must be a whole number"),
        (canter.SAC, {"batch_size": 2.5}, "batch_size must be a whole number"),
        (canter.SAC, {"batch_size": True}, "batch_size must be a whole number"),
        (canter.SAC, {"hidden": 64}, "hidden must be a list"),
        (canter.SAC, {"normalize": "no"}, "True or False"),
        (canter.SAC, {"activation": "rellu"}, "'relu' or 'tanh'"),
        (canter.SAC, {"optimizer": "adom"}, "Did you mean 'adam'"),
        (canter.SAC, {"optimizer": 3}, "Optax"),
        (canter.SAC, {"encoder": "cnn"}, r"\(inputs, key\)"),
        (canter.SAC, {"log_std_bounds": (2, -2)}, "low bound"),
        (canter.SAC, {"temperature": 0}, "learn_temperature=False"),
        (canter.SAC, {"learn_temperature": False, "target_entropy": -2}, "no effect"),
        (canter.DQN, {"optimizer": optax.adam(1e-3), "lr": 0.5}, "lr has no effect"),
        (canter.TD3, {"actor_optimizer": optax.adam(1e-3), "actor_lr": 0.5}, "actor_lr has no"),
        (canter.SAC, {"memory": "rnn"}, "'lstm' or 'gru'"),
        (canter.PPO, {"sequence_length": 8}, "no effect without memory"),
        (canter.SAC, {"frames": 10**8}, "from 1 up to 10000"),
        (canter.SAC, {"burn_in": 9}, "no effect without memory"),
        (canter.SAC, {"priority_alpha": 1}, "no effect without prioritized"),
        (canter.SAC, {"hindsight_fraction": 1}, "no effect without hindsight"),
        (canter.TQC, {"dropped": 25}, "leaves no quantile"),
        (canter.QTOpt, {"elites": 65}, "elites up to samples"),
        (canter.SAC, {"batch_size": 1, "batch_norm": True}, "batch_size above 1"),
        (canter.SAC, {"renorm_after": 5, "layer_norm": True}, "no effect without batch_norm"),
        (canter.CrossQ, {"batch_size": 1}, "batch_size above 1"),
        (canter.CrossQ, {"optimizer": "sgd", "adam_beta1": 0.9}, "no effect"),
        (canter.TD3, {"ou_theta": 0.5}, "no effect"),
        (canter.REINFORCE, {"baseline": False, "critic_lr": 0.1}, "no effect"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_repair(cls, settings, message):
    with pytest.raises(canter.CanterError, match=message):
        cls(**settings)


@pytest.mark.parametrize(
    ("algorithm", "env", "message"),
    [
        (canter.SAC(), "CartPole-v1", "SAC needs Box actions.*Use DQN or PPO"),
        (canter.DQN(), "Pendulum-v1", "DQN needs Discrete actions.*Use SAC, TD3 or PPO"),
        (canter.PPO(initial_std=0.1), "CartPole-v1", "initial_std has no effect"),
        (canter.SAC, "Pendulum-v1", r"such as SAC\(\)"),
        (canter.SAC(encoder=lambda inputs, key: np.tanh), "Pendulum-v1", "encoder"),
        (canter.SAC(encoder=lambda x: x), "Pendulum-v1", r"\(inputs, key\) -> network"),
    ],
)
def test_an_algorithm_that_cannot_do_the_job_is_refused(algorithm, env, message):
    with pytest.raises(canter.CanterError, match=message):
        quiet_run(algorithm, env)
