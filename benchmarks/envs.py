"""Envs of the benchmarks that Gymnasium does not have. The peers use them too."""

import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


def keeping(env_id: str, kept: list[int]) -> gymnasium.Env:
    env = gymnasium.make(env_id)
    space = spaces.Box(env.observation_space.low[kept], env.observation_space.high[kept])
    return gymnasium.wrappers.TransformObservation(env, lambda x: x[kept], space)


def point_maze() -> gymnasium.Env:
    import gymnasium_robotics

    gymnasium.register_envs(gymnasium_robotics)
    return gymnasium.make("PointMaze_UMaze-v3")


class Noise(gymnasium.vector.VectorEnv):
    """HalfCheetah's spaces and episodes at almost no cost, to fill a large replay."""

    def __init__(self) -> None:
        self.num_envs, self.time = 100, 0
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (17,), np.float64)
        self.single_action_space = spaces.Box(-1, 1, (6,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.random((self.num_envs, 17)), {}

    def step(self, actions: Any) -> Any:
        self.time += 1
        seen, never = self.np_random.random((self.num_envs, 17)), np.zeros(self.num_envs, bool)
        return seen, actions[:, 0], never, never | (self.time % 1001 == 1000), {}


class BitFlip(gymnasium.Env):
    """Flip one bit a step until all equal the goal's (Andrychowicz et al., 2017)."""

    def __init__(self, bits: int = 15) -> None:
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space = spaces.Discrete(bits)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(0, 2, (2, self.action_space.n), np.int8)
        return self.observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        self.bits[action] ^= 1
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        return self.observe(), reward, reward == 0, False, {"is_success": reward == 0}

    def observe(self) -> dict[str, Any]:
        bits = self.bits.copy()
        return {"observation": bits, "achieved_goal": bits, "desired_goal": self.goal.copy()}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return (achieved_goal == desired_goal).all(-1) - 1.0


class Delivery(gymnasium.Wrapper):
    """Taxi, reporting whether the passenger was delivered. A masked action is an error."""

    def reset(self, **arguments: Any) -> tuple[Any, dict]:
        observation, self.info = self.env.reset(**arguments)
        return observation, self.info

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        if not self.info["action_mask"][action]:
            raise RuntimeError("A masked action was taken.")
        observation, reward, terminated, truncated, self.info = self.env.step(action)
        return observation, reward, terminated, truncated, self.info | {"is_success": terminated}


class Waiting(gymnasium.Wrapper):
    """Pendulum, or an env that computes nothing, as a simulator that waits 5 ms for each step."""

    def __init__(self, computes: bool = True) -> None:
        super().__init__(gymnasium.make("Pendulum-v1") if computes else Cheap())

    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return self.env.step(action)


class Camera(gymnasium.Env):
    """84x84 colour pictures at almost no cost, so that only their transport is timed."""

    observation_space = spaces.Box(0, 255, (84, 84, 3), np.uint8)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        self.time = 0
        return np.zeros((84, 84, 3), np.uint8), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict]:
        self.time += 1
        return np.full((84, 84, 3), self.time, np.uint8), 0.0, False, self.time == 250, {}


class Cheap(gymnasium.Env):
    """A goal env of any size that costs almost nothing, so that only Canter is timed."""

    def __init__(self, size: int = 4, discrete: bool = False, goals: bool = False) -> None:
        box = spaces.Box(-9, 9, (size,))
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict(dict.fromkeys(keys, box)) if goals else box
        self.action_space = spaces.Discrete(4) if discrete else spaces.Box(-1, 1, (2,))
        values = np.random.default_rng(0).random((101, size), np.float32)
        self.seen = [dict.fromkeys(keys, row) for row in values] if goals else list(values)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        self.time = 0
        return self.seen[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.time += 1
        return self.seen[self.time], 1.0, False, self.time == 100, {}

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        return 1.0 + 0 * achieved_goal[..., 0]


gymnasium.register("Camera", Camera)
gymnasium.register("TaxiDelivery", lambda: Delivery(gymnasium.make("Taxi-v4")))
gymnasium.register("PendulumNoVelocity", lambda: keeping("Pendulum-v1", [0, 1]))
gymnasium.register("CartPoleNoVelocity", lambda: keeping("CartPole-v1", [0, 2]))
gymnasium.register("PointMazeU", point_maze)
gymnasium.register("BitFlip15", BitFlip, max_episode_steps=15)
