"""An env's own stacks of frames are stored a frame at a time, and read back as they were seen."""

import contextlib

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation, TimeLimit, TransformObservation
from hypothesis import given
from hypothesis import strategies as st

import canter
from canter.envs.collector import Collector
from canter.envs.making import EnvRecipe
from canter.training.acting.policy import Policy
from canter.training.learners.experience import Experience
from canter.training.options import RunOptions
from canter.training.plan import plan
from toys import Counting, image, tiny, trained, weights


def film(length):
    """Each frame shows (env, episode, step), all from 1."""
    env = Counting(length, name=length)
    return TransformObservation(env, lambda x: (x + 1).astype(np.uint8)[None], image(1, 3))


def audit(env, iterations, envs, **settings):
    """Every stack that the replay gives is one that the agent saw, followed by the right one."""
    options, rng = RunOptions(steps=10_000, envs=envs, eval_every=0), np.random.default_rng(0)
    with contextlib.ExitStack() as resources:
        algorithm = canter.DQN(encoder="flat", hidden=(), **settings)
        algorithm, _, _, lanes, *_ = plan(algorithm, env, options, resources)
        replay = Experience(Policy(algorithm, lanes.spaces, 0, 10_000), lanes, {}, rng)
        collector = Collector(lanes, 0, [].append, iterations)
        tape, steps = collector.tape, {}
        for time in range(iterations):
            collector.begin(lanes.spaces.random_actions(rng, lanes.observation))
            collector.step(lanes.count)
            fresh = tape.at(slice(time, time + 1))
            ids = replay.store.add(fresh)
            replay.add(ids, fresh)
            steps |= {int(row): (time, lane) for lane, row in enumerate(ids[0])}
    assert replay.store.observation[0].shape[1:] == tape.observation[0].shape[3:]
    drawn, weight = replay.draw(200)
    starts = [steps[row] for row in replay.store.id_at(replay._last_read).tolist()]
    if algorithm.memory:
        trained_on = drawn.now.columns[0][:, algorithm.burn_in :]
        for (time, lane), stacks, real in zip(
            starts, trained_on, weight.reshape(200, -1), strict=True
        ):
            seen = tape.observation[0][time : time + np.count_nonzero(real), lane]
            assert np.array_equal(stacks[real > 0], seen)
        return
    for (time, lane), now, later in zip(
        starts, *(x.columns[0] for x in (drawn.now, drawn.next)), strict=True
    ):
        last = time
        while last < min(time + algorithm.n_step, iterations) - 1 and not tape.ended[last, lane]:
            last += 1
        if algorithm.frames > 1:
            starts_life = time == 0 or tape.ended[time - 1, lane]
            assert np.array_equal(now[-2], tape.observation[0][time - (not starts_life), lane])
            now, later = now[-1], later[-1]
        assert np.array_equal(now, tape.observation[0][time, lane])
        assert np.array_equal(later, tape.next_observation[0][last, lane])


@given(
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=3),
    stack=st.integers(1, 4),
    padding=st.sampled_from(["reset", "zero"]),
    iterations=st.integers(1, 60),
    settings=st.fixed_dictionaries(
        {
            "buffer_size": st.integers(6, 40),
            "n_step": st.integers(1, 4),
            "prioritized": st.booleans(),
        }
    ),
    more=st.sampled_from(
        [{}, {"frames": 2}, {"memory": "gru", "sequence_length": 3, "burn_in": 1}]
    ),
)
def test_sampled_stacks_are_those_that_were_seen(
    lengths, stack, padding, iterations, settings, more
):
    remaining = list(lengths)

    def env():
        stacked = FrameStackObservation(film(remaining.pop()), stack, padding_type=padding)
        return TimeLimit(stacked, 7)

    audit(env, iterations, len(lengths), **settings, **more)


def test_sampled_stacks_of_a_real_game_are_those_that_were_seen():
    audit("BreakoutNoFrameskip-v4", 300, 2, buffer_size=400, n_step=3, prioritized=True)


def reversed_stack():
    env = FrameStackObservation(film(3), 2)
    return TransformObservation(env, lambda x: x[::-1], env.observation_space)


@pytest.mark.parametrize(
    "env",
    [
        reversed_stack,
        lambda: FrameStackObservation(film(3), 2, padding_type=np.full((1, 3), 9, np.uint8)),
    ],
)
def test_a_stack_that_may_be_anything_is_stored_whole(env):
    assert EnvRecipe(env).build(1).spaces.stack is None


@pytest.mark.parametrize("cls", [canter.PPO, canter.REINFORCE])
def test_on_policy_learning_is_the_same_from_single_frames(cls):
    def stacked():
        return FrameStackObservation(film(5), 3)

    found = [
        weights(trained(tiny(cls), env, 1200, envs=1))
        for env in (stacked, lambda: gym.Wrapper(stacked()))
    ]
    assert np.array_equal(*found)


def test_the_replay_by_itself_stacks_frames():
    replay = canter.Replay(image(1, 1), gym.spaces.Discrete(2), 4, frames=3)
    for time in range(8):
        start = 10 * (time > 5)
        replay.add([[start + time]], 0, 0.0, [[start + time + 1]], truncated=time == 5)
    batch = replay.sample(100)
    found = {tuple(stack) for stack in batch.observation[..., 0, 0].tolist()}
    assert found == {(3, 4, 5), (16, 16, 16), (16, 16, 17)}
    assert len(replay) == 3
    assert (batch.next_observation[:, :2] == batch.observation[:, 1:]).all()
