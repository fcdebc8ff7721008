"""Envs as people write them."""

import functools
import random
import sys
import types
from pathlib import Path

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import canter
from canter import user_code
from canter.leaf import Leaf
from canter.nn.adapters import ActionMap
from toys import UNIT, Counting, Sampled, collect, quiet_run, tiny, trained, weights


class InPlace(gym.Env):
    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def __init__(self):
        self.state, self.info = np.zeros(1, np.float32), {}

    def reset(self, *, seed=None, options=None):
        self.state[:] = 0
        self.info.clear()
        return self.state, self.info

    def step(self, action):
        self.state += 1
        self.info["is_success"] = True
        return self.state, 0, False, self.state[0] == 2, self.info


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_an_observation_changed_in_place_is_copied(mode):
    env = SyncVectorEnv([InPlace], copy=False, autoreset_mode=mode) if mode else InPlace
    tape, episodes, _ = collect(env, 5)
    pairs = np.stack([tape.observation[0], tape.next_observation[0]], -1)[tape.live]
    assert pairs[:4, 0].tolist() == [[0, 1], [1, 2], [0, 1], [1, 2]]
    assert [episode.success for episode in episodes] == [True, True]


def test_final_observations_overwritten_in_another_process_are_refused():
    env = AsyncVectorEnv([InPlace], context="spawn", autoreset_mode=AutoresetMode.SAME_STEP)
    with pytest.raises(canter.CanterError, match=r"overwrite.*Return a copy"):
        collect(env, 40)
    env.close()


def test_an_action_changed_in_place_is_stored_as_it_was_sent():
    class Scaling(Counting):
        def step(self, action):
            result = super().step(action.copy())
            action *= 100
            return result

    env = Scaling(actions=UNIT)
    assert (collect(env, 5)[0].action[:, 0] == env.actions).all()


@pytest.mark.parametrize("cls", [canter.DQN, canter.PPO, canter.A2C, canter.REINFORCE])
def test_discrete_actions_keep_their_start(cls):
    env = Sampled(actions=spaces.Discrete(3, start=5), pay=lambda _, action: int(action == 7))
    agent = trained(tiny(cls, lr=0.01, gamma=0.5), env, 1500)
    assert set(env.actions) == {5, 6, 7}
    assert agent.act([0.3]) == 7
    assert {agent.act([0.3], explore=True) for _ in range(50)} <= {5, 6, 7}


UNEVEN = spaces.Box(np.float32([2, -1]), np.float32([10, 0]))


def test_unit_actions_map_onto_the_bounds_and_back():
    actions = ActionMap(Leaf(UNEVEN, "action"))
    unit = jnp.array([[-1.0, -1], [0, 0], [1, 1]])
    assert actions.to_env(unit).tolist() == [[2, -1], [6, -0.5], [10, 0]]
    assert actions.from_env(actions.to_env(unit)).tolist() == unit.tolist()


def test_float64_bounds_hold_after_float32_arithmetic():
    space = spaces.Box(-0.1, 0.1, (2,), np.float64)
    action = ActionMap(Leaf(space, "action")).to_env(jnp.array([-1.0, 1.0]))
    assert space.contains(np.asarray(action, np.float64))


def frozen(cls, **settings):
    """Explores from the first step, and never updates."""
    return tiny(cls, warmup=0, train_every=10**6, noise_decay=0, normalize=False, **settings)


@pytest.mark.parametrize("cls", [canter.DDPG, canter.TD3])
def test_noise_is_centred_independent_and_scaled_to_each_range(cls):
    low, high = np.float32([2, -1, -100]), np.float32([10, 0, 100])
    nothing = spaces.Box(0, 0, (1,), np.int64)
    algorithm = frozen(cls, noise_std=0.1)
    with quiet_run(algorithm, lambda: Sampled(nothing, spaces.Box(low, high)), 9000, envs=4) as run:
        run.advance(8192)
        sent = np.array(run.call("actions"))  # [env, time, dimension]
        noise = (sent - run.agent.act([0])) / (high - low) * 2
        store = run._learner.store
    assert noise.mean(1) == pytest.approx(np.zeros((4, 3)), abs=0.01)
    assert noise.std(1) == pytest.approx(np.full((4, 3), 0.1), rel=0.06)
    correlations = np.corrcoef(noise.transpose(0, 2, 1).reshape(12, -1))
    assert abs(correlations - np.eye(12)).max() < 0.1
    assert (store.action[store.is_step] == sent.transpose(1, 0, 2).reshape(-1, 3)).all()


def test_replay_holds_the_clipped_action_that_was_executed():
    env = Sampled(actions=UNEVEN)
    with quiet_run(frozen(canter.DDPG, noise_std=5), env, 100) as run:
        run.advance(64)
        store = run._learner.store
    assert (store.action[store.is_step] == env.actions).all()
    assert (np.min(env.actions, 0) == UNEVEN.low).all()


def test_ou_noise_restarts_with_its_own_envs_episode():
    lengths, nothing = iter([4, 10**6]), spaces.Box(0, 0, (1,), np.int64)
    algorithm = frozen(canter.DDPG, noise="ou", noise_std=0.02, ou_theta=0.1)
    with quiet_run(algorithm, lambda: Sampled(nothing, length=next(lengths)), 9000, envs=2) as run:
        run.advance(8000)
        noise = (np.array(run.call("actions")) - run.agent.act([0])).reshape(2, -1, 4)
    growing = 0.02 * np.sqrt(np.cumsum(0.81 ** np.arange(4)))
    assert noise[0].std(0) == pytest.approx(growing, rel=0.08)
    assert noise[1].std(0) == pytest.approx([0.02 / np.sqrt(0.19)] * 4, rel=0.15)


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
@pytest.mark.parametrize("cls", [canter.SAC, canter.TD3, canter.DDPG])
def test_an_infinite_bound_is_refused_by_squashing_algorithms(cls, bound):
    env = Sampled(actions=spaces.Box(np.float32([-1, 0]), np.float32([1, bound])))
    with pytest.raises(canter.CanterError, match=r"dimension 1 .* infinite.*PPO"):
        quiet_run(cls(), env)
    assert not env.actions


NESTED = spaces.Dict(
    position=spaces.Box(-1, 1, (2, 3), np.float64),
    inner=spaces.Tuple(
        [
            spaces.Discrete(3, start=-1),
            spaces.Dict(flags=spaces.MultiBinary([2, 2]), count=spaces.Box(0, 999, (), np.int64)),
        ]
    ),
    choices=spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [5, -3]]),
    image=spaces.Box(0, 255, (3, 3), np.uint8),
)


@pytest.mark.parametrize(
    ("cls", "observations", "actions"),
    [
        (canter.SAC, NESTED, spaces.Box(-2, 3, (2, 2), np.float64)),
        (canter.TD3, spaces.Discrete(4, start=2), spaces.Box(0, 1, ())),
        (canter.DDPG, spaces.MultiBinary(3), spaces.Box(0, 5, (2,), np.int32)),
        (canter.DQN, NESTED, spaces.Discrete(3, start=-1, dtype=np.int32)),
        (canter.PPO, NESTED, spaces.MultiDiscrete([[2, 5], [3, 1]], start=[[1, 0], [-2, 4]])),
        (canter.PPO, spaces.Box(0, 1, (2,), bool), spaces.Box(-np.inf, np.inf, (2, 1))),
        (canter.A2C, spaces.MultiDiscrete([2, 3]), spaces.MultiBinary([2, 3])),
        (canter.REINFORCE, NESTED, spaces.Box(0, np.inf, (2,))),
    ],
)
def test_every_kind_of_space_trains_and_reloads(cls, observations, actions):
    agent = trained(tiny(cls), lambda: Sampled(observations, actions), 200, envs=2)
    agent.save("agent.safetensors")
    loaded = canter.load("agent.safetensors")
    assert (loaded.observation_space, loaded.action_space) == (observations, actions)
    batch = gym.vector.utils.batch_space(observations, 3)
    batch.seed(0)
    batched = batch.sample()
    for index, one in enumerate(gym.vector.utils.iterate(batch, batched)):
        assert actions.contains(loaded.act(one))
        assert np.allclose(loaded.act(one), agent.act(batched)[index], atol=1e-5)
    vector = SyncVectorEnv([lambda: Sampled(observations, actions)] * 2)
    assert canter.evaluate(loaded, vector, episodes=3).lengths == [5, 5, 5]


@pytest.mark.parametrize(
    "actions", [spaces.MultiDiscrete([3, 2], start=[4, 0]), spaces.MultiBinary(2)]
)
def test_each_entry_of_a_compound_action_is_learned(actions):
    best = np.array([6, 0] if isinstance(actions, spaces.MultiDiscrete) else [1, 0])
    env = Sampled(actions=actions, pay=lambda _, action: (action == best).sum(), length=1)
    assert (trained(tiny(canter.PPO, lr=0.01), env, 600).act([0.0]) == best).all()


@pytest.mark.parametrize(
    "form", [int, bool, np.float32, np.int64, np.array, lambda x: np.array([x])]
)
def test_rewards_in_any_form_and_observations_as_lists(form):
    class Loose(Counting):
        def observe(self):
            return super().observe().tolist()

    tape, episodes, _ = collect(Loose(rewards=[form(1)]), 3)
    assert episodes[0].reward == 3
    assert tape.next_observation[0][:, 0, 2].tolist() == [1, 2, 3]


class Matching(gym.Env):
    """Pays for an action near the sum of two measurements, which come in any units."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (2,), np.float64), UNIT

    def __init__(self, offset=0, units=1, prize=1):
        self.offset, self.units, self.prize = np.array(offset), np.array(units), prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hidden = self.np_random.uniform(-0.4, 0.4, 2)
        return self.offset + self.units * self.hidden, {}

    def step(self, action):
        reward = -self.prize * abs(action[0] - self.hidden.sum())
        return self.reset()[0], reward, True, False, {}


@pytest.mark.parametrize("cls", [canter.SAC, canter.PPO])
@pytest.mark.parametrize(
    "units", [{}, {"offset": 1000, "prize": 1e4}, {"units": [1e-6, 1e5], "prize": 1e-5}]
)
def test_raw_units_learn_like_scaled_ones(cls, units):
    agent = trained(cls(hidden=(32, 32), batch_size=32), Matching, 5000, env_args=units)
    mean = agent.snapshot.scales.mean[0].copy()
    error = -canter.evaluate(agent, Matching, episodes=100).mean / units.get("prize", 1)
    assert error < 0.06  # ignoring the observation gives 0.27
    assert (agent.snapshot.scales.mean[0] == mean).all()


class BareReset(Counting):
    def reset(self, *, seed=None, options=None):
        return super().reset()[0]


class SeedlessReset(Counting):
    def reset(self):
        return super().reset()[0]


class FourValues(Counting):
    def step(self, action):
        return self.observe(), 0.0, False, {}


@pytest.mark.parametrize("limit", [None, 9])
@pytest.mark.parametrize("registered", [False, True])
@pytest.mark.parametrize(
    ("env", "message"),
    [
        (BareReset, r"reset\(\) must return.*return observation, \{\}"),
        (SeedlessReset, r"reset\(self, \*, seed=None, options=None\)"),
        (FourValues, r"step\(\) must return five values.*Split `done`"),
    ],
)
def test_the_old_gym_api_is_explained(env, message, registered, limit, monkeypatch):
    if registered:
        monkeypatch.setitem(gym.registry, "Old-v0", gym.envs.registration.EnvSpec("Old-v0", env))
    with pytest.raises(canter.CanterError, match=message):
        trained(
            tiny(canter.DQN), "Old-v0" if registered else env, max_episode_steps=limit, out="run"
        )
    assert not list(Path().glob("run/*"))  # so the mended env can use the same folder


def test_a_gym_space_is_explained():
    old_box = type("Box", (), {"__module__": "gym.spaces.box"})
    env = types.SimpleNamespace(observation_space=old_box(), action_space=UNIT, step=0, reset=0)
    with pytest.raises(canter.CanterError, match=r"observation_space.*old `gym`.*gymnasium.spaces"):
        quiet_run(canter.PPO(), env)


class Faulty(Sampled):
    def __init__(self, key, value):
        super().__init__(spaces.Dict(speed=spaces.Box(-1, 1, (2,)), gear=spaces.Discrete(3)))
        self.key, self.value = key, value

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if len(self.actions) == 50 and self.key == "reward":
            reward = self.value
        elif len(self.actions) == 50:
            observation = {k: x for k, x in observation.items() if k != self.key}
            observation |= {} if self.value is None else {self.key: self.value}
        return observation, reward, *rest


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("speed", np.zeros(3), r"\['speed'\] has shape \(3,\)"),
        ("speed", np.zeros(1), r"\['speed'\] has shape \(1,\)"),
        ("speed", [0, np.nan], r"\['speed'\] holds NaN"),
        ("speed", [0, 1e300], r"\['speed'\] holds NaN or an infinite"),
        ("speed", "fast", r"\['speed'\] is 'fast'"),
        ("speed", None, r"\['speed'\] is missing"),
        ("gear", 3, r"\['gear'\] is 3, outside Discrete\(3\)"),
        ("gear", 0.5, r"\['gear'\] is 0.5, which .* cannot hold"),
        ("reward", np.nan, "reward is nan"),
        ("reward", None, "reward is None"),
        ("reward", [1, 2], r"reward is \[1, 2\]"),
    ],
)
def test_a_bad_value_names_the_env_the_key_and_the_step(key, value, cause):
    with pytest.raises(canter.CanterError, match=f"Faulty, step 50: .*{cause}"):
        collect(Faulty(key, value), 60)


def test_a_bad_value_from_a_vector_env_is_located():
    with pytest.raises(canter.CanterError, match=r"step 50: .*\['speed'\] holds NaN"):
        collect(
            SyncVectorEnv(
                [lambda: Faulty("speed", np.float32([0, np.nan]))], autoreset_mode="SameStep"
            ),
            60,
        )


def test_an_envs_own_error_keeps_its_type_and_gains_the_step():
    with pytest.raises(ZeroDivisionError, match="Raised by Sampled, step 1"):
        collect(Sampled(pay=lambda *_: 1 / 0), 1)


@pytest.mark.parametrize("member", [spaces.Sequence(UNIT), spaces.Text(5)])
def test_a_member_of_variable_length_is_refused_by_key(member):
    with pytest.raises(canter.CanterError, match=r"\['people'\].*Pad"):
        quiet_run(canter.PPO(), Sampled(spaces.Dict(speed=UNIT, people=member)))


def test_a_box_and_a_one_key_dict_give_the_learner_the_same_input():
    def as_dict():
        env = gym.make("Pendulum-v1")
        space = spaces.Dict(only=env.observation_space)
        return gym.wrappers.TransformObservation(env, lambda x: {"only": x}, space)

    first, second = (trained(tiny(canter.SAC), env) for env in ("Pendulum-v1", as_dict))
    assert (weights(first) == weights(second)).all()


def test_the_order_of_a_dicts_keys_is_kept_and_does_not_bind_the_env():
    class Ordered(Sampled):
        def __init__(self, keys):
            super().__init__(spaces.Dict([(key, UNIT) for key in keys]), pay=lambda _, a: a[0])

        def reset(self, **arguments):
            super().reset(**arguments)
            self.length = 1
            return {"z": [0.9], "a": [-0.2]}, {}

    agent = trained(tiny(canter.SAC, normalize=False), Ordered("za"))
    agent.save("agent.safetensors")
    loaded = canter.load("agent.safetensors")
    assert list(loaded.observation_space) == ["z", "a"]
    expected = agent.act({"a": [-0.2], "z": [0.9]})[0]
    assert canter.evaluate(loaded, Ordered("az")).mean == pytest.approx(expected)


@pytest.mark.parametrize("keywords", [{"envs": 2}, {"envs": 1, "eval_every": 10}])
def test_a_factory_that_returns_one_object_twice_is_refused(keywords):
    env = Counting()
    with pytest.raises(canter.CanterError, match="same env object twice"):
        quiet_run(tiny(canter.DQN), lambda: gym.Wrapper(env), **keywords)


def test_an_env_can_be_a_file_or_a_module_with_arguments(monkeypatch):
    Path("helper.py").write_text("LENGTH = 4")
    Path("my_envs.py").write_text(
        "import gymnasium, helper, toys\n"
        "def make(more=0): return toys.Counting(helper.LENGTH + more)\n"
        "gymnasium.register('Mine-v0', make)\n"
    )
    monkeypatch.setattr(sys, "path", sys.path.copy())
    agent = trained(tiny(canter.DQN), "my_envs.py:make", env_args={"more": 2})
    assert canter.evaluate(agent, "my_envs.py:make", episodes=1).lengths == [6]
    assert canter.evaluate(agent, "my_envs.py:make", episodes=1, env_args={"more": 1}).lengths == [
        5
    ]
    shorter = functools.partial(user_code.find("my_envs.py:make"), more=-1)
    assert canter.evaluate(agent, shorter, episodes=1).lengths == [3]
    del gym.registry["Mine-v0"]
    assert canter.evaluate(agent, "my_envs:Mine-v0", episodes=1).lengths == [4]


def test_envs_that_use_global_generators_are_seeded_without_touching_the_callers():
    def make():
        bonus = random.random()
        own = spaces.Box(-1, 1, (1,))
        return Sampled(own, pay=lambda *_: np.random.normal() + bonus * random.random())

    results = []
    for outside, eval_every in (1, 0), (2, 16):
        np.random.seed(outside)
        results.append(weights(trained(tiny(canter.SAC), make, eval_every=eval_every)))
        assert np.random.random() == np.random.RandomState(outside).random()
    assert (results[0] == results[1]).all()


@pytest.mark.parametrize(
    ("env", "keywords", "message"),
    [
        ("Pendlum-v1", {}, "Did you mean.*Pendulum"),
        ("missing.py:Env", {}, "no file"),
        ("no_such_module:Env-v0", {}, "no_such_module"),
        ("Pendulum-v1", {"env_args": {"gravity": 1}}, "gravity.*env_args"),
        (42, {}, "registered id"),
        (dict, {}, "Make it return an env"),
        (Counting(), {"envs": 2}, "cannot be copied"),
        (Counting(), {"env_args": {"length": 2}}, "already built"),
        (Counting(), {"eval_every": 5}, "Give eval_env"),
        (Counting, {"eval_env": Counting}, "no effect"),
        (Counting, {"eval_every": 5, "eval_env": "CartPole-v1"}, r"shape \(4,\), not .* \(3,\)"),
        (SyncVectorEnv([Counting] * 2), {"envs": 3}, "has 2"),
        (SyncVectorEnv([Counting] * 2), {"max_episode_steps": 3}, "TimeLimit"),
        (SyncVectorEnv([lambda one=Counting(): one] * 2), {}, "same env object twice"),  # noqa: B008
        (Sampled(actions=spaces.Dict(a=UNIT)), {}, "action is a Dict.*Flatten"),
        (Sampled(spaces.Discrete(10**9)), {}, "1,000,000,000 inputs"),
    ],
)
def test_a_wrong_env_is_refused_with_the_repair(env, keywords, message):
    with pytest.raises(canter.CanterError, match=message):
        quiet_run(canter.PPO(), env, out="run", **keywords)
    assert not Path("run").exists()
