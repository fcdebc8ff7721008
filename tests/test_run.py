"""Schedules, randomness, evaluation and stopping."""

import dataclasses
import itertools
import signal
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import canter
from canter import nn
from canter.envs.lanes import Lanes
from toys import (
    ALGORITHMS,
    UNIT,
    Counting,
    Sampled,
    env_for,
    quiet_run,
    table,
    tiny,
    trained,
    weights,
)


@pytest.mark.parametrize("cls", ALGORITHMS)
def test_the_seed_alone_decides_the_result(cls):
    """Not how the run is split, nor evaluation, logging or a look at the agent."""
    algorithm, common = tiny(cls), {"envs": 3, "max_episode_steps": 7}
    expected = weights(trained(algorithm, env_for(cls), 150, **common))
    busy = {"eval_every": 40, "eval_episodes": 1, "log_every": 11, "out": "run"}
    with quiet_run(algorithm, env_for(cls), 150, **common, **busy) as run:
        for steps in 1, 7, 30, 2:
            run.advance(steps)
            run.agent.act(run.agent.observation_space.sample(), explore=True)
        run.advance(episodes=2)
        list(run)
    assert (weights(run.agent) == expected).all()
    assert (weights(trained(algorithm, env_for(cls), 150, seed=1, **common)) != expected).any()


def test_two_seeds_with_four_envs_give_eight_streams():
    seeds = []
    for seed in 0, 1:
        with quiet_run(tiny(canter.DQN), Counting, seed=seed, envs=4) as run:
            seeds += [each[0] for each in run.call("seeds")]
    assert len(set(seeds)) == 8


def spied(cls, seen, report):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Spied(cls):
        def update(self, state, batch, key, clock):
            result = super().update(state, batch, key, clock)
            value = report(state, result.state, batch, key)
            jax.debug.callback(lambda x: seen.append(np.array(x)), value)
            return result

    return Spied


@pytest.mark.parametrize(("cls", "settings"), [(canter.DQN, {"updates": 3}), (canter.PPO, {})])
def test_each_update_has_fresh_noise_that_the_seed_repeats(cls, settings):
    first, second = [], []
    for seen in first, second:
        spy = spied(cls, seen, lambda _, __, ___, key: nn.normal(key, ()))
        trained(tiny(spy, **settings), Counting, envs=2)
    assert len(set(map(float, first))) == len(first) > 10
    assert sorted(first) == sorted(second)


@pytest.mark.parametrize("envs", [1, 4, 7, 10])
def test_the_target_is_copied_by_environment_steps(envs):
    seen = []

    def is_copied(before, after, batch, key):
        return (after.critic.target_weights[0] != before.critic.target_weights[0]).any()

    algorithm = tiny(spied(canter.DQN, seen, is_copied), warmup=0, target_every=7, lr_decay=0)
    with quiet_run(algorithm, "CartPole-v1", 280, envs=envs) as run:
        run.advance(280)
    assert (run.updates, len(seen), sum(seen)) == (70, 70, 40)


def test_an_on_policy_clock_passes_each_multiple_once():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Ticking(canter.PPO):
        def update(self, state, batch, key, clock):
            return nn.Update(state, batch.reward, {"ticks": clock.passed(20)})

    with quiet_run(tiny(Ticking), Counting(), 72, log_every=72) as run:
        [row] = run
    assert row["train/ticks"] * run.updates == pytest.approx(3)


def test_updates_follow_their_schedule_exactly():
    with quiet_run(tiny(canter.DQN, warmup=10, train_every=5, updates=70), Counting) as run:
        for steps, updates in (14, 0), (1, 70), (4, 70), (1, 140):
            run.advance(steps)
            assert run.updates == updates


def test_a_rollout_one_longer_than_a_minibatch_trains_on_each_step_once_an_epoch():
    seen = []
    spy = spied(canter.PPO, seen, lambda _, __, x, ___: jnp.where(x.weight, x.now.values[:, 2], -1))
    algorithm = tiny(spy, rollout=65, batch_size=64, epochs=1, normalize=False)
    with quiet_run(algorithm, Counting(length=99), 65, log_every=65) as run:
        [row] = run
    assert np.isfinite(list(row.values())).all()
    assert sorted(np.concatenate(seen)) == [-1, *range(65)]


def test_statistics_are_frozen_across_a_rollout_and_its_update():
    algorithm = canter.A2C(hidden=(8,), rollout=20, lr=0.05)
    with quiet_run(algorithm, Counting(length=10**6), 200, log_every=20) as run:
        divergences = [row["train/approx_kl"] for row in run]
    assert max(map(abs, divergences[1:])) < 1e-6


@pytest.mark.parametrize("cls", ALGORITHMS)
def test_nothing_compiles_after_the_first_update(cls, caplog):
    keywords = {"envs": 3, "max_episode_steps": 50, "eval_every": 500, "eval_episodes": 1}
    with jax.log_compiles(), quiet_run(tiny(cls), env_for(cls), 1500, out="run", **keywords) as run:
        while not run.updates:
            run.advance(1)
        assert "Compiling" in caplog.text
        caplog.clear()
        list(run)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("mode", AutoresetMode)
def test_evaluation_does_not_favour_short_episodes(mode):
    agent = trained(tiny(canter.DQN), Counting)
    env = SyncVectorEnv([lambda: Counting(1), lambda: Counting(100)], autoreset_mode=mode)
    result = canter.evaluate(agent, env, episodes=10)
    assert (result.mean, sorted(result.lengths)) == (50.5, [1] * 5 + [100] * 5)
    assert result.success_rate is None


def test_evaluation_is_greedy_and_repeats_with_its_seed():
    agent = trained(tiny(canter.SAC), "Pendulum-v1", max_episode_steps=9)
    first, again, other = (canter.evaluate(agent, "Pendulum-v1", seed=x) for x in (0, 0, 1))
    assert first == again != other
    assert len(set(first.returns)) == 10
    env = gym.make("Pendulum-v1")
    observation, total = env.reset(seed=0)[0], 0
    for _ in range(9):
        observation, reward, *_ = env.step(agent.act(observation))
        total += reward
    assert first.returns[0] == pytest.approx(total)


class Succeeding(Counting):
    def __init__(self, key="is_success"):
        super().__init__()
        self.key = key

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {self.key: self.time == 3 and self.episode % 4 == 0}


@pytest.mark.parametrize("key", ["is_success", "success"])
def test_success_comes_from_the_last_steps_info(key):
    with quiet_run(tiny(canter.DQN), Succeeding(key), 24) as run:
        assert list(run)[-1]["rollout/success_rate"] == 0.25
    assert canter.evaluate(run.agent, Succeeding(key), episodes=8).success_rate == 0.25


def test_an_endless_episode_is_an_error_and_a_time_limit_mends_it(monkeypatch):
    monkeypatch.setattr(Lanes, "longest_episode", 300)
    agent = trained(tiny(canter.DQN), Counting)
    with pytest.raises(canter.CanterError, match=r"not ended after 300 steps.*max_episode_steps"):
        canter.evaluate(agent, Counting(length=-1))
    assert canter.evaluate(agent, Counting(-1), episodes=2, max_episode_steps=400).mean == 400
    with pytest.raises(canter.CanterError, match=r"not ended.*PPO"):
        trained(tiny(canter.REINFORCE), Counting(length=-1), 2000)


def test_iterating_yields_rows_and_a_break_stops_early():
    keywords = {"log_every": 20, "eval_every": 30, "out": "run"}
    with quiet_run(tiny(canter.DQN), Counting, 1000, **keywords) as run:
        rows = list(itertools.islice(run, 4))
    assert [row["time/total_timesteps"] for row in rows] == [20, 30, 40, 60]
    assert ["eval/mean_reward" in row for row in rows] == [False, True, False, True]
    assert all(type(value) is float for row in rows for value in row.values())
    assert rows == [{k: float(x) for k, x in row.items() if x} for row in table("run/progress.csv")]
    assert canter.load("run").step == run.step == 60
    with pytest.raises(canter.CanterError, match="closed"):
        run.advance(1)


def test_without_evaluation_no_second_env_is_built_and_only_our_envs_are_closed():
    built, own = [], Counting()
    trained(tiny(canter.DQN), lambda: built.append(Counting()) or built[-1])
    with canter.Run(tiny(canter.DQN), own, steps=20, progress=False) as run:
        assert not any("eval/mean_reward" in row for row in run)
    assert ([env.is_closed for env in built], own.is_closed) == ([True], False)
    assert not list(Path().iterdir())  # without `out`, nothing is written


def test_an_instance_is_evaluated_on_eval_env():
    with quiet_run(tiny(canter.DQN), Counting(), eval_env=Counting(9), eval_every=32) as run:
        assert [row["eval/mean_reward"] for row in run if "eval/mean_reward" in row] == [9, 9]


def test_call_reaches_every_training_env_through_its_wrappers():
    class Curriculum(Counting):
        def harder(self, by):
            self.length += by
            return self.length

    keywords = {"envs": 2, "max_episode_steps": 50, "eval_every": 64}
    with quiet_run(tiny(canter.DQN), Curriculum, **keywords) as run:
        assert run.call("harder", 5) == [8, 8]
        row = list(run)[-1]
        with pytest.raises(canter.CanterError, match="no method 'easier'"):
            run.call("easier")
    assert (row["rollout/ep_len_mean"], row["eval/mean_ep_length"]) == (8, 3)


class Signalling(Counting):
    def __init__(self, numbers):
        super().__init__()
        self.numbers = numbers

    def step(self, action):
        for number in self.numbers if self.total == 29 else []:
            signal.raise_signal(number)
        return super().step(action)


@pytest.mark.parametrize(
    ("numbers", "raised", "step"),
    [
        ([signal.SIGINT], KeyboardInterrupt, 30),
        ([signal.SIGTERM], SystemExit, 30),
        ([signal.SIGINT] * 2, KeyboardInterrupt, 29),
    ],
)
def test_a_signal_saves_and_then_raises(numbers, raised, step):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(raised):
        canter.train(tiny(canter.DQN), Signalling(numbers), steps=1000, out="run", progress=False)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    assert canter.load("run").step == step
    assert table("run/progress.csv")[-1]["time/total_timesteps"] == str(step)


def test_an_envs_crash_keeps_the_agent_and_ends_the_run():
    env = Sampled(pay=lambda *_: 1 / (30 - len(env.actions)))
    with quiet_run(tiny(canter.SAC), env, out="run") as run:
        with pytest.raises(ZeroDivisionError):
            run.advance(64)
        with pytest.raises(canter.CanterError, match="has failed"):
            run.advance(1)
    assert canter.load("run").step == 29


def test_divergence_stops_the_run_and_keeps_the_last_good_agent():
    env = Counting(rewards=[0.0] * 40 + [1e30] * 99, actions=UNIT)
    keywords = {"eval_env": Counting(actions=UNIT), "eval_every": 20, "out": "run"}
    with pytest.raises(canter.DivergedError, match=r"step 4\d: .*loss.*Lower lr"):
        trained(tiny(canter.SAC, paper=True), env, 200, **keywords)
    assert canter.load("run").step == 40
    assert np.isfinite(weights(canter.load("run"))).all()


def test_a_run_without_updates_says_so():
    with pytest.warns(UserWarning, match="without one update"):
        trained(tiny(canter.DQN, warmup=100), Counting)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"steps": 0}, "steps must be"),
        ({"seed": -1}, "seed must be"),
        ({"eval_evry": 5}, "Did you mean 'eval_every'"),
        ({"info_keys": "cost"}, "info_keys must be a list"),
    ],
)
def test_a_wrong_keyword_is_refused(keywords, message):
    with pytest.raises(canter.CanterError, match=message):
        canter.Run(canter.DQN(), Counting, **{"steps": 9} | keywords)
