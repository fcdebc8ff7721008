"""`canter check` finds each fault once, with its repair, and leaves good envs alone."""

import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import canter
from canter.cli import flags
from canter.cli.main import main
from canter.envs.arm import Arm
from canter.spaces import Spaces
from canter.tools import check as checking
from canter.tools.checking import probe
from canter.tools.checking.suggestion import train_command
from toys import UNIT, Sampled


class Walk(gym.Env):
    """A good env, which each test spoils in one way."""

    observation_space = spaces.Box(-20, 20, (2,))
    action_space = UNIT
    length = 10

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.place = 0, self.start()
        return self.observe(), {}

    def step(self, action):
        self.time, self.place = self.time + 1, np.clip(self.place + action[0], -9, 9)
        return self.observe(), self.pay(), self.falls(), self.time == self.length, {}

    def start(self):
        return self.np_random.uniform(-1, 1)

    def observe(self):
        return np.array([0, self.place], np.float32)

    def pay(self):
        return -abs(float(self.place))

    def falls(self):
        return False


def walk(**changes):
    return type("Spoilt", (Walk,), changes)


def in_place(self):
    self.array = getattr(self, "array", np.zeros(2, np.float32))
    self.array[1] = self.place
    return self.array


def drifting(self):
    self.resets = getattr(self, "resets", 0) + 1
    return self.resets % 997 / 997


def with_goals(compute_reward, paid=None):
    class Spoilt(Arm):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, paid(self) if paid else reward, *rest

    Spoilt.compute_reward = compute_reward
    return lambda: gym.wrappers.TimeLimit(Spoilt(observation="goal"), 20)


def distance(first, second):
    return np.linalg.norm(first - second, axis=-1)


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(checking, "_RANDOM_STEPS", 300)
    monkeypatch.setattr(checking, "_ENDLESS", 1_000)
    monkeypatch.setattr("canter.envs.lanes.Lanes.longest_episode", 2_000)


@pytest.mark.parametrize(
    ("env", "kind", "is_problem", "words"),
    [
        (walk(observation_space=spaces.Box(-20, 1, (2,))), "bounds", True, "observation[1] was"),
        (walk(pay=lambda x: np.nan if x.time == 7 else 1), "invalid", True, "step 7: the reward"),
        (walk(observe=lambda x: np.array([0, np.nan], "f4")), "invalid", True, "holds NaN"),
        (walk(observe=lambda x: np.zeros(3, "f4")), "invalid", True, "has shape (3,)"),
        (walk(step=lambda x, a: (x.observe(), 0, False, {})), "invalid", True, "old Gym API"),
        (walk(action_space=spaces.Text(3)), "invalid", True, "Spoilt: The space of action"),
        (walk(start=lambda x: np.random.rand()), "seeding", True, "global np.random"),
        (walk(start=lambda x: np.random.default_rng().random()), "seeding", True, "unseeded"),
        (walk(start=drifting), "seeding", False, "keeps some state"),
        (walk(observe=in_place), "reuse", True, "observation changed after"),
        (walk(length=None), "endless", True, "No episode ended in 2,000 steps"),
        (walk(length=None, falls=lambda x: bool(x.place > 2)), "endless", False, "lowest action"),
        (walk(pay=lambda x: 0.0), "reward", False, "constant: 0 at each of 300 steps"),
        (walk(pay=lambda x: 1.0), "reward", False, "constant: 1"),
        (walk(pay=lambda x: 1 / (x.time - 4)), "crash", True, "ZeroDivisionError"),
        (walk(__init__=lambda x: [][0]), "crash", True, "IndexError"),
        (walk(close=lambda x: [][0]), "crash", True, "IndexError"),
        (walk(pay=lambda x: [x.place][int(x.place == 9)]), "crash", True, "IndexError"),
        (walk(observe=lambda x: np.array([0, x.place])), "gymnasium", False, "not within"),
        (
            with_goals(lambda x, a, d, i: -distance(a, d), lambda x: 1.0),
            *("compute_reward", True, "step() paid 1 where"),
        ),
        (
            with_goals(lambda x, a, d, i: -distance(a, x.target)),
            *("compute_reward", True, "they differ in"),
        ),
        (with_goals(lambda x, a, d, i: distance(a, d)), "compute_reward", True, "never pays more"),
        (
            with_goals(lambda x, a, d, i: -np.linalg.norm(a - d)),
            *("compute_reward", False, "for a batch"),
        ),
    ],
)
def test_a_fault_is_found_once_with_its_repair(env, kind, is_problem, words):
    report = canter.check(env)
    [finding] = report.findings
    assert (finding.kind, finding.is_problem, report.ok) == (kind, is_problem, not is_problem)
    assert words in finding.message
    assert len(finding.repair) > 20 and finding.repair not in finding.message


def test_faults_before_a_crash_are_reported_with_it():
    narrow = spaces.Box(1, 2, (2,))
    env = walk(observe=in_place, observation_space=narrow, pay=lambda x: 1 / (x.time - 4))
    *others, crash = canter.check(env).findings
    assert [finding.kind for finding in others] == ["bounds", "reuse"]
    assert "Raised by Spoilt, step 4." in crash.message and "test_check.py:" in crash.repair


class Strict(Walk):
    """Only one action is allowed at a time, and another is an error."""

    action_space = spaces.Discrete(5, start=3)

    def action_masks(self):
        return np.arange(5) == self.time % 5

    def step(self, action):
        assert action - 3 == self.time % 5
        return super().step([0.5])


@pytest.mark.parametrize(
    ("env", "arguments", "start"),
    [
        ("CartPole-v1", {}, "canter train ppo CartPole-v1 --steps 100000"),
        ("MountainCar-v0", {}, "canter train ppo"),
        ("Pendulum-v1", {"g": 5}, "canter train sac Pendulum-v1 --env-arg g=5 "),
        ("Taxi-v4", {}, "canter train ppo"),
        ("Blackjack-v1", {}, "canter train ppo"),
        ("ALE/Freeway-v5", {"frameskip": 1}, "canter train ppo ALE/Freeway-v5 --env-arg frameskip"),
        ("canter/Arm-v0", {"observation": "goal", "reward": "sparse"}, "canter train sac"),
        (Strict, {}, "canter.train(canter.PPO(), env, steps=100_000"),
        (walk(action_space=spaces.Box(-np.inf, np.inf, (1,))), {}, "canter.train(canter.PPO()"),
        (lambda: gym.make_vec("CartPole-v1", 3), {}, "canter.train(canter.PPO()"),
    ],
)
def test_a_good_env_has_no_findings(env, arguments, start):
    report = canter.check(env, env_args=arguments)
    assert report.findings == []
    assert report.command.startswith(start)
    assert ("--hindsight" in report.command) == ("reward" in arguments)


def test_the_random_return_is_that_of_whole_episodes():
    report = canter.check(lambda: Sampled(pay=lambda seen, action: 2.0, length=4))
    assert (report.returns, report.lengths) == ([8.0] * 75, [4] * 75)
    assert "mean return 8 (deviation 0) over 75 episodes of 4 steps" in str(report)


def test_one_copy_exists_at_a_time_and_an_instance_stays_open():
    living, most = set(), []

    class Alone(walk(start=lambda x: np.random.default_rng().random())):
        def __init__(self):
            living.add(self)
            most.append(len(living))

        def close(self):
            living.remove(self)

    assert not canter.check(Alone).ok
    assert most == [1, 1] and not living
    assert not canter.check(Alone()).ok
    assert len(living) == 1


def test_a_slow_env_gets_bounded_time_and_more_processes(monkeypatch):
    now = [0.0]  # a clock that only the env moves

    def pay(self):
        now[0] += 1
        return float(self.place)

    monkeypatch.setattr(probe, "time", type("Clock", (), {"perf_counter": lambda: now[0]}))
    report = canter.check(walk(pay=pay, length=50), max_episode_steps=40)
    assert 10 < now[0] <= 30
    assert report.findings == [] and report.step_seconds == 1
    assert "actors=4" in report.command
    assert "Gymnasium's checker, for lack of time" in str(report)
    command = train_command("X-v0", {}, Spaces(UNIT, spaces.Discrete(2)), None, False, True)
    assert command == "canter train ppo X-v0 --steps 100000 --envs 8 --workers 8"


def test_the_commands_arguments_survive_a_shell():
    arguments = {"a": "it's $HOME", "b": "12", "c": "true", "d": [1, (2.5, None)], "e": "word"}
    words = shlex.split(train_command("a b.py:E", arguments, Spaces(UNIT, UNIT), 7, False, False))
    assert words[:4] == ["canter", "train", "sac", "a b.py:E"]
    assert flags.env_arguments(words[5:14:2]) == arguments
    assert words[-2:] == ["--max-episode-steps", "7"]


def test_the_suggested_command_trains_an_endless_env(capsys):
    Path("my envs.py").write_text("from test_check import walk\nEndless = walk(length=None)\n")
    assert main(["check", "my envs.py:Endless"]) == 2
    output = capsys.readouterr()
    assert "Problem (endless)" in output.out and "Traceback" not in output.err
    words = shlex.split(output.out.splitlines()[-1])[1:]
    assert main([*words, "--steps", "8", "--hidden", "4", "--eval-episodes", "1"]) == 0
    assert main(["check", "my envs.py:Endless", "--max-episode-steps", "1000"]) == 0


@pytest.mark.parametrize(
    ("env", "keywords", "words"),
    [
        ("Nothing-v0", {}, "Cannot make Nothing-v0"),
        ("CartPole-v1", {"env_args": {"mass": 1}}, "Correct its env_args"),
        (["CartPole-v1"], {}, "one env"),
        ("CartPole-v1", {"seconds": 0}, "seconds must be"),
    ],
)
def test_a_mistake_in_the_call_is_an_error(env, keywords, words):
    with pytest.raises(canter.CanterError, match=words):
        canter.check(env, **keywords)


def test_checking_and_the_tools_help_import_nothing_heavy():
    program = """if True:
        import contextlib, sys
        from canter.cli.main import main
        for command in "check", "plot", "watch":
            with contextlib.suppress(SystemExit):
                main([command, "--help"])
        assert main(["check", "CartPole-v1"]) == 0
        assert not {"jax", "matplotlib", "pygame"} & set(sys.modules)
    """
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "canter train ppo CartPole-v1" in result.stdout
