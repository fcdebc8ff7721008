"""Small envs and quick runs that the tests share."""

import contextlib
import csv
import dataclasses
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import canter
from canter.algorithms.registry import BUILT_IN
from canter.envs.collector import Collector
from canter.envs.making import EnvRecipe
from canter.perception import Perception
from canter.replay.reader import Reader
from canter.training.acting.policy import Policy
from canter.training.learners.experience import Experience
from canter.training.options import RunOptions
from canter.training.plan import plan

ROOT = Path(__file__).resolve().parent.parent
ALGORITHMS = list(BUILT_IN.values())
UNIT = spaces.Box(-1, 1, (1,))


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


class Counting(gym.Env):
    """Its observation is (env, episode, step), so any stored row can be audited."""

    def __init__(self, length=3, name=0, rewards=None, ending="truncated", actions=None):
        self.observation_space = spaces.Box(0, np.inf, (3,))
        self.action_space = spaces.Discrete(2) if actions is None else actions
        self.length, self.name, self.rewards, self.ending = length, name, rewards, ending
        self.episode, self.time, self.total = -1, 0, 0
        self.seeds, self.actions, self.is_closed = [], [], False

    def observe(self):
        return np.array([self.name, self.episode, self.time], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.episode, self.time = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        reward = 1.0 if self.rewards is None else self.rewards[self.total % len(self.rewards)]
        self.time, self.total = self.time + 1, self.total + 1
        over = self.time == self.length
        flags = over and self.ending != "truncated", over and self.ending != "terminated"
        return self.observe(), reward, *flags, {}

    def close(self):
        self.is_closed = True


class OneState(Counting):
    def observe(self):
        return np.zeros(3, np.float32)


class CountingGoals(Counting):
    """Each state is a goal that only it achieves. Episodes take their lengths in turn."""

    def __init__(self, lengths=(3,), **keywords):
        super().__init__(**keywords)
        self.lengths = lengths
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({key: spaces.Box(-1, np.inf, (3,)) for key in keys})

    def observe(self):
        self.length = self.lengths[self.episode % len(self.lengths)]
        state = super().observe()
        return {"observation": state, "achieved_goal": state, "desired_goal": -np.ones(3, "f4")}

    def step(self, action):
        observation, _, *flags, _ = super().step(action)
        info = {"time": self.time}
        goals = observation["achieved_goal"], observation["desired_goal"]
        return observation, self.paid(*goals, info), *flags, info

    def paid(self, achieved, desired, info):
        return (achieved == desired).all(-1) - 1.0

    def compute_reward(self, achieved, desired, info):
        return self.paid(achieved, desired, info)


class Sampled(gym.Env):
    """Random observations from any space. It checks each action that it gets."""

    def __init__(self, observations=UNIT, actions=UNIT, pay=None, length=5):
        self.observation_space, self.action_space = observations, actions
        self.pay, self.length, self.actions = pay, length, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.seen = 0, self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        assert action.dtype == self.action_space.dtype
        self.actions.append(action)
        reward = self.pay(self.seen, action) if self.pay else self.np_random.normal()
        self.time, self.seen = self.time + 1, self.observation_space.sample()
        return self.seen, reward, self.time == self.length, False, {}


def tiny(cls, paper=False, **settings):
    """An algorithm that updates early and compiles quickly."""
    small = {"hidden": (8,), "batch_size": 8, "warmup": 8, "rollout": 8, "epochs": 2}
    names = {field.name for field in dataclasses.fields(cls)}
    settings = {name: x for name, x in small.items() if name in names} | settings
    return cls.paper(**settings) if paper else cls(**settings)


def env_for(cls):
    return "CartPole-v1" if cls.actions == "discrete" else "Pendulum-v1"


def quiet_run(algorithm, env, steps=64, **keywords):
    keywords = {"progress": False, "eval_every": 0} | keywords
    return canter.Run(algorithm, env, steps=steps, **keywords)


def trained(algorithm, env, steps=64, **keywords):
    with quiet_run(algorithm, env, steps, **keywords) as run:
        run.advance(steps)
        return run.agent


def weights(agent):
    return np.concatenate([np.ravel(block) for block in agent.snapshot.weights])


def assert_trains_and_is_saved(algorithm, env, steps):
    """Every block of weights moves, and the file gives them all back. Returns the loaded agent."""
    with quiet_run(algorithm, env, steps, envs=2) as run:
        first = run.agent
        run.advance(steps)
    for old, new in zip(first.snapshot.weights, run.agent.snapshot.weights, strict=True):
        is_search_noise = type(algorithm) is canter.QTOpt and old.ndim == 3
        assert not np.array_equal(old, new) or is_search_noise
    run.agent.save("agent.safetensors")
    loaded = canter.load("agent.safetensors", warm=False)
    assert loaded.algorithm == run.algorithm
    assert np.array_equal(weights(loaded), weights(run.agent))
    return loaded


def collect(env, iterations, count=None, **arguments):
    """The tape of that many iterations under random actions, the episodes, and the lanes."""
    lanes, episodes, rng = EnvRecipe(env, arguments).build(count), [], np.random.default_rng(0)
    collector = Collector(lanes, 0, episodes.append, iterations)
    for _ in range(iterations):
        collector.begin(lanes.spaces.random_actions(rng, lanes.observation))
        collector.step(lanes.count)
    return collector.tape, episodes, lanes


def reader(store, layout, frames=1, remembers=False, **keywords):
    return Reader(store, Perception(layout, frames, remembers), **keywords)


def experience(env, steps, envs=1, **settings):
    """The replay of a run after that many random steps. Nothing is learned."""
    algorithm = canter.DQN(hidden=(), **settings)
    options, rng = RunOptions(steps=10_000, envs=envs, eval_every=0), np.random.default_rng(0)
    algorithm, _, _, lanes, *_ = plan(algorithm, env, options, contextlib.ExitStack())
    policy = Policy(algorithm, lanes.spaces, 0, 10_000)
    replay = Experience(policy, lanes, {}, rng)
    collector = Collector(lanes, 0, [].append, keeps_info=policy.perception.hindsight)
    while lanes.steps < steps:
        collector.begin(lanes.spaces.random_actions(rng, lanes.observation))
        collector.step(lanes.count)
        replay.add(replay.store.add(collector.tape), collector.tape)
        collector.clear()
    return replay


def table(path):
    lines = Path(path).read_text(encoding="utf-8").splitlines(keepends=True)
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))
