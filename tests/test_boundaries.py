"""Where episodes end: bootstrapping, final observations and exact counts."""

import dataclasses

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import canter
from canter import nn
from canter.replay.store import Store
from toys import UNIT, Counting, OneState, collect, quiet_run, reader, table, tiny, trained

RAW = {"gamma": 0.9, "reward_scale": 1.0, "lr": 0.02, "lr_decay": 1.0}


@pytest.mark.parametrize(
    "algorithm",
    [
        tiny(canter.DQN, **RAW, train_every=1, target_every=10),
        tiny(canter.DQN, paper=True, **RAW, train_every=1, target_every=10),
        tiny(canter.SAC, **RAW, tau=0.1, temperature=0, learn_temperature=False),
        tiny(canter.TD3, **RAW, tau=0.2),
        tiny(canter.DDPG, **RAW, tau=0.1),
        tiny(canter.SVG, **RAW, tau=0.1, samples=2),
        tiny(canter.QTOpt, **RAW, tau=0.1),
        tiny(
            canter.TQC,
            **RAW,
            tau=0.2,
            quantiles=3,
            dropped=0,
            temperature=0,
            learn_temperature=False,
        ),
        tiny(canter.CrossQ, **RAW, temperature=0, learn_temperature=False),
        tiny(canter.PPO, **RAW, rollout=4, epochs=10),
        tiny(canter.A2C, **RAW, rollout=3),
        tiny(canter.REINFORCE, **RAW, hidden=(8, 8), episodes=1, optimizer="sgd"),
    ],
    ids=lambda algorithm: type(algorithm).__name__,
)
def test_a_time_limit_bootstraps(algorithm):
    actions = UNIT if algorithm.actions == "bounded box" else None
    agent = trained(algorithm, OneState(length=5, actions=actions), 4000)
    ask = agent.q if isinstance(algorithm, canter.algorithms.OffPolicy) and actions else agent.value
    assert ask(np.zeros(3)) == pytest.approx(10, abs=0.3)


def test_values_are_in_the_envs_units_when_rewards_are_scaled():
    algorithm = tiny(canter.DQN, gamma=0.9, lr=0.02, train_every=1, target_every=10)
    agent = trained(algorithm, OneState(length=5, rewards=[1000.0]), 4000)
    assert agent.q(np.zeros(3)) == pytest.approx([10_000, 10_000], rel=0.03)


def test_a_rollout_bootstraps_from_the_final_observation_not_the_next_start():
    tape, _, lanes = collect(Counting(length=2), 3)
    store = Store(lanes.spaces, 10, 1, {})
    steps = reader(store, lanes.spaces, gamma=0.9).steps(store.add(tape))
    views = nn.View(steps.now.columns[0]), nn.View(steps.next.columns[0])
    rollout = nn.Batch(
        views[0],
        steps.action,
        steps.reward,
        steps.discount,
        views[1],
        jnp.ones((3, 1)),
        ~tape.ended,
    )

    def value(view):
        episode, step = view.values[..., 1], view.values[..., 2]
        return jnp.where(episode == 1, 100.0, jnp.where(step == 2, 20.0, 7.0))

    returns = nn.rollout_targets(rollout, value, 1.0)["return"]
    assert returns[:2, 0] == pytest.approx([18.1, 19])
    assert store.reward[store.is_step].tolist() == [1, 1, 1]


def test_the_last_steps_successor_is_its_own_episodes_final_observation():
    tape, _, lanes = collect(Counting(length=3), 6)
    store = Store(lanes.spaces, 10, 1, {})
    steps = reader(store, lanes.spaces).steps(store.add(tape)[:, 0])
    assert steps.next.columns[0][:, 1:].tolist() == [[e, t] for e in (0, 1) for t in (1, 2, 3)]
    assert steps.discount.tolist() == [1] * 6


def two_lengths(kind):
    makers = [lambda: Counting(2, name=0), lambda: Counting(3, name=1)]
    if kind == "copies":
        envs = iter(makers)
        return lambda: next(envs)()
    if kind == "async":
        return AsyncVectorEnv(makers, context="spawn", autoreset_mode=AutoresetMode.SAME_STEP)
    return SyncVectorEnv(makers, autoreset_mode=kind)


@pytest.mark.parametrize("kind", ["copies", "async", *AutoresetMode])
def test_every_autoreset_mode_gives_the_same_transitions(kind):
    env = two_lengths(kind)
    tape, episodes, lanes = collect(env, 12, count=2)
    store = Store(lanes.spaces, 100, 2, {})
    store.add(tape)
    steps = reader(store, lanes.spaces).steps(np.flatnonzero(store.is_step))
    [before, _], [after, _] = steps.now.columns, steps.next.columns
    assert (after - before == [0, 0, 1]).all()
    for name, length in (0, 2), (1, 3):
        expected = [[name, i // length, i % length] for i in range(8)]
        assert before[before[:, 0] == name][:8].tolist() == expected
    assert lanes.steps == len(store) == sum(lanes.call("total"))
    assert {(x.lane, x.reward, x.length) for x in episodes} == {(0, 2.0, 2), (1, 3.0, 3)}
    if kind == "async":
        env.close()


def test_the_mode_is_read_from_the_env_and_not_from_shared_metadata():
    first = two_lengths(AutoresetMode.NEXT_STEP)
    two_lengths(AutoresetMode.SAME_STEP)
    tape, _, _ = collect(first, 4)
    assert tape.live[:, 0].tolist() == [True, True, False, True]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AuditedA2C(canter.A2C):
    """Reports how many of its weighted steps are not consecutive."""

    def update(self, state, batch, key, clock):
        jumps = (batch.next.values - batch.now.values != jnp.array([0, 0, 1])).any(-1)
        metrics = {"jumps": batch.mean(jumps), "steps": batch.weight.sum()}
        return nn.Update(state, batch.reward, metrics)


def test_a_rollout_masks_the_steps_that_a_vector_env_wastes():
    algorithm = AuditedA2C(rollout=12, normalize=False)
    with quiet_run(algorithm, two_lengths(AutoresetMode.NEXT_STEP), 34, log_every=34) as run:
        [row] = run
    assert (row["train/jumps"], row["train/steps"]) == (0, 8 + 9)


def test_reinforce_gets_whole_returns_of_episodes_longer_than_any_buffer():
    seen = []

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Audited(canter.REINFORCE):
        def update(self, state, batch, key, clock):
            parts = batch.now.values, batch.reward, batch.next.values, batch.weight
            jax.debug.callback(lambda *arrays: seen.append(list(map(np.array, arrays))), *parts)
            return super().update(state, batch, key, clock)

    lengths = iter([1500, 7])
    algorithm = Audited.paper(gamma=1, hidden=(4,), batch_size=500)
    trained(algorithm, lambda: Counting(n := next(lengths), name=n), 6010, envs=2)
    now, returns, final, weight = map(np.concatenate, zip(*seen, strict=True))
    now, returns, final = now[weight > 0], returns[weight > 0], final[weight > 0]
    assert len(np.unique(now, axis=0)) == len(now) == 2 * 1500 + 429 * 7
    assert (returns == now[:, 0] - now[:, 2]).all()
    assert (final == now[:, [0, 1, 0]]).all()


def test_episodes_carry_on_across_requests():
    env = Counting(length=10)
    with quiet_run(tiny(canter.DQN), env, 80, out="run") as run:
        for expected in 5, 10:
            run.advance(5)
            assert run.step == env.total == expected
        for _ in range(10):
            run.advance(7)
    assert [(row["r"], row["l"]) for row in table("run/monitor.csv")] == [("10.0", "10")] * 8


@pytest.mark.parametrize("cls", [canter.DQN, canter.PPO, canter.REINFORCE])
def test_a_request_is_exact_whatever_the_number_of_copies(cls):
    with quiet_run(tiny(cls), Counting, 103, envs=4) as run:
        for request, total in (5, 5), (5, 10), (0, 10), (1, 11), (500, 103), (1, 103):
            run.advance(request)
            assert run.step == sum(run.call("total")) == total


def test_whole_episodes_can_be_requested():
    with quiet_run(tiny(canter.DQN), Counting, 100, envs=2) as run:
        run.advance(episodes=3)
        assert (run.episodes, run.step) == (3, 11)


def test_a_vector_env_overshoots_by_less_than_its_size():
    with quiet_run(tiny(canter.DQN), gym.make_vec("CartPole-v1", 4), 101) as run:
        for total in range(5, 100, 5):
            run.advance(5)
            assert total <= run.step < total + 4
        run.advance(50)
        assert 101 <= run.step < 105


@pytest.mark.parametrize(("ending", "discount"), [("both", 0), ("terminated", 0), ("truncated", 1)])
def test_termination_wins_over_truncation(ending, discount):
    tape, _, lanes = collect(Counting(length=2, ending=ending), 4)
    store = Store(lanes.spaces, 10, 1, {})
    steps = reader(store, lanes.spaces).steps(store.add(tape)[:, 0])
    assert steps.discount.tolist() == [1, discount] * 2
