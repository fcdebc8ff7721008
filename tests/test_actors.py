"""Actors feed one replay: every step once, at the configured ratio, through faults and resumes."""

import os
import signal

import numpy as np
import pytest
from faulty import Numbered, audit, family

import canter
from canter.algorithms import OffPolicy
from canter.training.learners import actor, shared_replay
from canter.training.statistics import Moments
from toys import ALGORITHMS, Sampled, env_for, quiet_run, table, tiny, weights

FLAT = tiny(canter.DQN, hidden=(), train_every=1)
THREADS = {"actors": 2, "threads": True}


@pytest.mark.parametrize("cls", [cls for cls in ALGORITHMS if issubclass(cls, OffPolicy)])
def test_every_off_policy_algorithm_learns_from_actors(cls):
    with quiet_run(tiny(cls, train_every=2), env_for(cls), 60, actors=1, threads=True) as run:
        first = weights(run.agent)
        run.advance(60)
    assert (run.step, run.updates) == (60, 26)
    assert not np.array_equal(weights(run.agent), first)


def test_an_on_policy_algorithm_is_refused():
    with pytest.raises(canter.CanterError, match=r"PPO cannot have actors.*Use workers"):
        quiet_run(canter.PPO(), "CartPole-v1", actors=2)


def test_features_combine_with_actors_and_resume():
    algorithm = tiny(
        canter.DDPG, prioritized=True, new_priority="error", hindsight=True, memory="gru",
        memory_size=4, sequence_length=3, n_step=2,
    )  # fmt: skip
    arguments = {"observation": "goal", "reward": "sparse"}
    arms = [canter.Task("canter/Arm-v0", env_args=arguments | {"joints": x}) for x in (2, 3)]
    for stop in 70, 140:
        with quiet_run(algorithm, arms, 140, out="run", max_episode_steps=6, **THREADS) as run:
            run.advance(stop - run.step)
            store = run._learner.store
            rows = np.flatnonzero(store.is_step)
    assert (len(rows), run.updates) == (140, 132)
    assert np.array_equal(store.observation[run._lanes.spaces.task][rows], rows % 2)
    assert store.carry.any() and len(set(run._learner.experience.priorities.of(rows))) > 10
    assert {row["l"] for row in table("run/monitor.csv")} == {"6"}


def test_actors_act_with_what_has_been_learned():
    def env():
        return Sampled(actions=Numbered.action_space, pay=lambda _, action: float(action))

    algorithm = tiny(canter.DQN, lr=0.03, train_every=1, epsilon_end=0, gamma=0)
    with quiet_run(algorithm, env, 1000, log_every=1000, **THREADS) as run:
        [row] = run
        assert [set(map(int, x[-20:])) for x in run.call("actions")] == [{1}, {1}]
    assert 0 < row["actors/policy_lag"] <= 64
    assert min(row["actors/wait_seconds"], row["time/learner_wait_seconds"]) >= 0


@pytest.mark.parametrize(("delay", "train_every", "updates"), [(0, 1, 2), (0.001, 4, 1)])
def test_the_limiter_holds_the_ratio_from_both_sides(delay, train_every, updates, monkeypatch):
    algorithm, leads = tiny(canter.DQN, hidden=(), train_every=train_every, updates=updates), []
    with quiet_run(algorithm, Numbered, 608, env_args={"delay": delay}, **THREADS) as run:
        learn = run._learner._learn

        def watched(due):
            made = learn(due)
            leads.append(
                (sum(each.total for each in run._lanes.objects) - 8) * updates / train_every
            )
            leads[-1] -= run.updates
            return made

        monkeypatch.setattr(run._learner, "_learn", watched)
        run.advance(608)
        audit(run)
    assert run.updates == 600 * updates // train_every
    assert 0 <= min(leads) <= max(leads) <= 2 * 2 * 16


def test_tasks_that_step_unequally_keep_their_own_statistics():
    moments = Moments(2)
    values = np.array([[1.0, 10], [3, 99], [5, 30]])
    moments.add_live(values, np.array([[1, 1], [1, 0], [1, 1]], bool), tasks=2)
    moments.add_live(np.array([[7.0, 50]]), np.ones((1, 2), bool), tasks=2)
    assert moments.mean == pytest.approx([4, 30]) and moments.variance == pytest.approx(
        [5, 800 / 3]
    )


def test_a_block_that_is_delivered_twice_is_stored_once(monkeypatch):
    accept = shared_replay.SharedReplayLearner.accept
    seen = []

    def twice(self, blocks):
        accept(self, seen[-2:] + blocks + blocks)
        seen.extend(blocks)

    monkeypatch.setattr(shared_replay.SharedReplayLearner, "accept", twice)
    with quiet_run(FLAT, Numbered, 200, envs=4, **THREADS) as run:
        run.advance(200)
        assert len(audit(run)[0]) == 200


def test_a_restarted_actor_has_a_new_seed_fresh_weights_and_the_latest_calls(monkeypatch):
    step, first_orders = actor.Actor.step, {}

    def watched(self, order):
        first_orders.setdefault(self, order)
        return step(self, order)

    monkeypatch.setattr(actor.Actor, "step", watched)
    arguments = {"fault": "exit", "where": 40, "length": 7}
    with quiet_run(FLAT, Numbered, 100, env_args=arguments, actors=1, threads=True) as run:
        run.call("set_level", 2)
        seeds = run.call("seed")
        with pytest.warns(UserWarning, match="Actor 0 exited"):
            run.advance(100)
        assert run.call("level") == [2] and run.call("seed") != seeds
        now, is_terminal = audit(run)
    assert np.array_equal(is_terminal, now[:, 2] == 6)
    old, new = (order.weights[0] for order in first_orders.values())
    assert not np.array_equal(old, new)


def test_a_killed_process_is_replaced_and_then_the_run_saves_and_resumes():
    keywords = {"actors": 1, "max_restarts": 1, "out": "run"}
    with pytest.raises(canter.WorkerError, match="Actor 0 died of signal 9"):  # noqa: SIM117
        with quiet_run(FLAT, Numbered, 99, **keywords) as run, pytest.warns(match="restarted"):
            run.call("set_level", 3)
            for _ in range(2):
                run.advance(23)
                os.kill(run.call("process")[0], signal.SIGKILL)
            run.advance(23)
    assert not family()
    with quiet_run(FLAT, Numbered, 99, threads=True, **keywords) as run:
        assert (run.step, run.updates, run.call("level")) == (46, 38, [3])
        run.advance(99)
        assert len(set(audit(run)[0][:, 0])) == 3
    with pytest.raises(canter.CanterError, match="actors is 1 there and 0 here"):
        quiet_run(FLAT, Numbered, 99, out="run")


def test_a_run_whose_checkpoint_is_always_due_goes_on_and_makes_every_update():
    with quiet_run(FLAT, Numbered, 20, out="run", checkpoint_every=1e-9, **THREADS) as run:
        run.advance(20)
    assert (run.step, run.updates) == (20, 12)


def test_an_exception_in_an_actors_env_is_raised_at_once():
    arguments = {"fault": "raise", "where": 3}
    with (
        pytest.raises(ArithmeticError, match=r"(?s)Actor 0 raised it.*in reach"),
        quiet_run(FLAT, Numbered, 10**6, env_args=arguments, **THREADS) as run,
    ):
        run.advance(10**6)
