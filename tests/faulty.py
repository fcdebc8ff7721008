"""Envs for runs in other processes. A file stands for whatever must outlive one of them."""

import os
import random
import sys
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil


class Numbered(gym.Env):
    """Its observation is (this env's own mark, episode, step). It can fail in one place, once."""

    observation_space = gym.spaces.Box(0, np.inf, (3,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, index, fault=None, where=None, always=False, length=5, delay=0):
        self.index, self.fault, self.where, self.always = index, fault, where, always
        self.mark = float(int.from_bytes(os.urandom(3)))
        self.length, self.delay, self.episode, self.total, self.level = length, delay, -1, 0, 0
        self.seed = None
        self.reach("build")

    def reach(self, where):
        if where != self.where or self.index != 0 or (Path("failed").exists() and not self.always):
            return
        Path("failed").touch()
        if self.fault == "raise":
            raise ArithmeticError("the simulator broke")
        {"exit": sys.exit, "die": os._exit, "hang": time.sleep}[self.fault](77)

    def reset(self, *, seed=None, options=None):
        self.reach("reset")
        self.seed = self.seed if seed is None else seed
        self.episode, self.time = self.episode + 1, 0
        return [self.mark, self.episode, 0], {}

    def step(self, action):
        self.total, self.time = self.total + 1, self.time + 1
        self.reach(self.total)
        time.sleep(self.delay)
        info = {"handle": threading.Lock(), "index": self.index}
        return [self.mark, self.episode, self.time], 1.0, self.time == self.length, False, info

    def set_level(self, level):
        self.level = level

    def process(self):
        return os.getpid()

    def has_jax(self):
        return "jax" in sys.modules

    def close(self):
        Path(f"closed-{self.index}").touch()


class Lonely(Numbered):
    """A simulator that allows one instance to a process."""

    built = False

    def __init__(self, index):
        assert not Lonely.built
        Lonely.built = True
        super().__init__(index)


class Global(gym.Env):
    """All its noise comes from the global generators."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Discrete(2)

    def __init__(self):
        self.bias = np.random.normal() + random.random()

    def reset(self, *, seed=None, options=None):
        return [self.bias, random.random()], {}

    def step(self, action):
        return [np.random.normal(), random.gauss()], self.bias, np.random.random() < 0.2, False, {}


def whole_store(run):
    """A replay gets its steps in blocks, so first give it those that are still on the tape."""
    learner = run._learner
    collector = getattr(learner, "collector", None)
    if learner.has_replay and collector and collector.recorded > learner._stored:
        learner.experience.add(*learner._store_tape())
    return learner.store


def audit(run):
    """The stored steps, once each is known to be there once and to follow from the one before."""
    store = whole_store(run)
    rows = np.flatnonzero(store.is_step)
    now, following = (store.observation[0][x % store.size] for x in (rows, rows + store.lanes))
    waiting = 0
    if collector := getattr(run._learner, "collector", None):  # its tape is stored in blocks
        live, time = collector.tape.live, collector.recorded
        waiting = live[run._learner._stored : time].sum() + live[time, : collector._next_lane].sum()
    assert len(np.unique(now, axis=0)) == len(now) == run.step - waiting
    assert np.array_equal(following, now + np.array([0, 0, 1]))
    seen = set(map(tuple, now))
    assert all(time == 0 or (mark, episode, time - 1) in seen for mark, episode, time in seen)
    return now, store.is_terminal[(rows + store.lanes) % store.size]


def family():
    """This process's living descendants that Canter started."""
    living = [x for x in psutil.Process().children(recursive=True) if x.status() != "zombie"]
    return [x for x in living if "canter.remote" in " ".join(x.cmdline())]
