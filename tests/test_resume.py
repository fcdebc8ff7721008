"""A run that is stopped and resumed equals one that was not."""

import random
import shutil
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import FrameStackObservation

import canter
from canter.envs import journal, revival
from canter.files import trees
from canter.training.keeping import checkpoint
from toys import (
    ALGORITHMS,
    Counting,
    CountingGoals,
    Sampled,
    env_for,
    quiet_run,
    table,
    tiny,
    weights,
)

ARM = "canter/Arm-v0"
GOALS = {"observation": "goal", "reward": "sparse"}
PIXELS = {"observation": "pixels", "image_size": 16}
MEMORY = {"memory_size": 4, "sequence_length": 3}


def logs(folder):
    """Episodes and rows, less the seconds."""
    return [
        [{k: x for k, x in row.items() if k != "t" and not is_timed(k)} for row in table(file)]
        for file in (Path(folder, "monitor.csv"), Path(folder, "progress.csv"))
    ]


def is_timed(column):
    return column.endswith(("seconds", "fps", "elapsed"))


def learner_state(folder):
    """Weights, targets, optimisers, keys, statistics and priorities, as bytes."""
    state = checkpoint.Checkpoint(Path(folder, "checkpoint")).read()["learner"]
    del state["learning_seconds"]
    return {name: array.tobytes() for name, array in trees.to_arrays(state).items()}


def assert_resumes_exactly(algorithm, env, steps=150, stop=71, drive=None, **keywords):
    """The folder is copied as a kill would leave it: with logs beyond its checkpoint."""
    keywords = {"log_every": 20, "max_episode_steps": 9} | keywords
    drive = drive or (lambda run, until: run.advance(until - run.step))
    with quiet_run(algorithm, env, steps, out="whole", **keywords) as whole:
        drive(whole, stop)
        whole._checkpoint()
        drive(whole, stop + 25)
        shutil.copytree("whole", "killed")
        drive(whole, steps)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with quiet_run(algorithm, env, steps, out="killed", **keywords) as resumed:
            assert resumed.step == stop
            drive(resumed, steps)
    assert resumed.updates == whole.updates > 0
    assert np.array_equal(weights(resumed.agent), weights(whole.agent))
    assert learner_state("killed") == learner_state("whole")
    assert logs("killed") == logs("whole")
    ours, theirs = (run._learner.store for run in (resumed, whole))
    for name, column in ours.columns().items():
        assert np.array_equal(column[ours.is_step], theirs.columns()[name][theirs.is_step])
    return resumed


@pytest.mark.parametrize("cls", ALGORITHMS)
def test_every_algorithm_resumes_exactly_from_within_an_iteration(cls):
    assert_resumes_exactly(tiny(cls), env_for(cls), envs=3)


def arms(**arguments):
    return [canter.Task(ARM, env_args=arguments | {"joints": joints}) for joints in (2, 3)]


def stacked_pixels():
    return FrameStackObservation(gym.make(ARM, **PIXELS), 2)


@pytest.mark.parametrize(
    ("algorithm", "env", "keywords"),
    [
        (
            tiny(canter.DDPG, noise="ou", prioritized=True, hindsight="episode", n_step=2,
                 memory="lstm", frames=2, buffer_size=40, **MEMORY),
            arms(**GOALS),
            {"envs": 2},
        ),
        (tiny(canter.DQN, prioritized=True, new_priority="error"), "Taxi-v4", {"eval_every": 40}),
        (tiny(canter.PPO, memory="gru", rollout=40, **MEMORY), arms(), {"steps": 400, "stop": 279}),
        (tiny(canter.REINFORCE, frames=2, episodes=1), "Pendulum-v1", {"steps": 2500, "stop": 1100,
          "max_episode_steps": 1200, "log_every": 500}),
        (tiny(canter.SAC, buffer_size=30), stacked_pixels, {}),
    ],
    ids=["replay's features", "masks", "recurrent rollouts", "long episodes", "pixels"],
)  # fmt: skip
def test_features_resume_exactly(algorithm, env, keywords):
    assert_resumes_exactly(algorithm, env, **keywords)


class Drifting(gym.Env):
    """Its noise comes from wherever its author chose, and a curriculum sets its level."""

    observation_space, action_space = gym.spaces.Box(-99, 99, (2,)), gym.spaces.Discrete(2)

    def __init__(self, source="own", steps_are_noisy=True):
        self.source, self.steps_are_noisy, self.level = source, steps_are_noisy, 0.0
        self.parts = {"sensor": [random.Random(1)], "legacy": np.random.RandomState(2)}

    def noise(self):
        return {
            "own": lambda: self.np_random.random(),
            "nested": lambda: self.parts["sensor"][0].random() + self.parts["legacy"].normal(),
            "global": lambda: np.random.normal() + random.random(),
        }[self.source]()

    def set_level(self, level):
        self.level = level

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start = self.noise() + self.level
        return [self.start, 0], {}

    def step(self, action):
        noise = self.noise() if self.steps_are_noisy else 0
        return [self.start, noise + self.level], float(action), False, False, {}


FLAT = tiny(canter.DQN, hidden=())


@pytest.mark.parametrize(
    ("env", "envs"),
    [
        (lambda: Drifting("nested"), 2),
        (lambda: Drifting("global"), 1),
        (lambda: Drifting("global", steps_are_noisy=False), 3),
        (lambda: Sampled(gym.spaces.Box(0, 1), gym.spaces.Discrete(2)), 2),
    ],
    ids=["nested", "global", "global at resets", "spaces"],
)
def test_an_envs_random_state_is_found_wherever_it_is(env, envs):
    assert_resumes_exactly(FLAT, env, envs=envs)


def test_a_first_episode_that_never_ends_resumes():
    assert_resumes_exactly(FLAT, Drifting, 700, 600, max_episode_steps=None)


def test_a_curriculums_calls_are_repeated_at_their_steps():
    def drive(run, until):
        while run.step < until:
            run.advance(1)
            if run.step % 7 == 0:
                run.call("set_level", np.float32(run.step / 100))

    resumed = assert_resumes_exactly(FLAT, Drifting, drive=drive, envs=2)
    assert len(resumed._learner.collector.journal.calls) <= 10  # of 21


def stop_and_resume(algorithm, env, stop, steps, match="was cut, as truncated", **keywords):
    with quiet_run(algorithm, env, steps, out="run", **keywords) as run:
        run.advance(stop)
    with pytest.warns(UserWarning, match=match) as said:
        run = quiet_run(algorithm, env, steps, out="run", **keywords)
    assert len(said) == 1
    return run


@pytest.mark.parametrize("envs", [1, 2])
def test_an_episode_that_cannot_be_repeated_bootstraps_and_is_not_joined(envs):
    """The rebuilt env counts its episodes from 0 again, so its observations differ."""
    made = []

    def env():
        made.append(Counting(length=5, name=len(made), ending="terminated"))
        return made[-1]

    stop = 8 * envs + envs // 2  # with two, only the first has taken its fourth step
    with stop_and_resume(tiny(canter.DQN, hidden=(), n_step=3), env, stop, 40, envs=envs) as run:
        assert [each.actions for each in made[envs:]] == [[]] * envs  # as real hardware would
        run.advance(40)
        assert run.step == 40
        store, reader = run._learner.store, run._learner.experience._reader
    read = reader.steps(np.flatnonzero(store.is_step))
    now, following = read.now.columns[0], read.next.columns[0]
    assert np.array_equal(now[:, :2], following[:, :2])
    is_cut = (now[:, 0] < envs) & (now[:, 1] == 1)
    assert is_cut.sum() == stop - 5 * envs
    assert (read.discount[is_cut] > 0).all()
    assert {row["l"] for row in table("run/monitor.csv")} == {"5"}


@pytest.mark.parametrize("cls", [canter.PPO, canter.REINFORCE])
def test_an_on_policy_return_stops_at_the_cut(cls):
    names = iter(range(9))

    def env():
        name = next(names)
        return Counting(length=5, name=name, rewards=[100**name])

    algorithm = tiny(cls, gamma=1, **({"episodes": 2} if cls is canter.REINFORCE else {}))
    with stop_and_resume(algorithm, env, 3, 8, envs=1) as run:
        run.advance(5)
        inputs = run._learner._learning.inputs
        assert run.updates
    real = inputs.weight > 0
    if cls is canter.PPO:
        assert real.ravel().tolist() == [1, 1, 1, 0, 1, 1, 1, 1]
        assert inputs.continues.ravel().tolist() == [1, 1, 0, 0, 1, 1, 1, 1]
    else:
        assert sorted(inputs.transitions.reward[real]) == [1, 2, 3, 100, 200, 300, 400, 500]
    assert (inputs.transitions.discount[real] == 1).all()


def test_hindsight_takes_no_goal_from_beyond_a_cut():

    names = iter(range(9))
    algorithm = tiny(canter.DQN, hidden=(), hindsight="final", hindsight_fraction=1)
    with stop_and_resume(algorithm, lambda: CountingGoals((5,), name=next(names)), 8, 20) as run:
        run.advance(20)
        achieved, desired, _ = run._learner.experience.draw(300)[0].now.columns[:3]
    assert np.array_equal(achieved[:, :2], desired[:, :2])
    assert set(desired[(achieved[:, 0] == 0) & (achieved[:, 1] == 1), 2]) == {3}


def test_an_env_that_diverges_midway_gets_no_further_action():
    made = []

    class Sensor(Counting):
        def observe(self):
            return np.array([len(made) * (self.time >= 2), 0, self.time], np.float32)

    def env():
        made.append(Sensor(length=50))
        return made[-1]

    with stop_and_resume(FLAT, env, 20, 40):
        assert made[1].actions == made[0].actions[:2]


@pytest.mark.parametrize(
    ("module", "limit"), [(journal, "_MOST_ITERATIONS"), (revival, "_LONGEST_REPEAT")]
)
def test_an_episode_that_would_take_long_is_cut(module, limit, monkeypatch):
    monkeypatch.setattr(module, limit, 3)
    monkeypatch.setattr(revival.time, "perf_counter", iter(range(10**6)).__next__)
    stop_and_resume(FLAT, Drifting, 300, 400, match="would take too long").close()


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vector_env_is_cut_and_gets_the_latest_calls(mode):
    def env():
        return SyncVectorEnv(
            [lambda: gym.wrappers.TimeLimit(Drifting(), 4)] * 2, autoreset_mode=mode
        )

    with quiet_run(FLAT, env, 40, out="run") as run:
        run.call("set_level", 1)
        run.advance(12)
        run.call("set_level", 2)
    with pytest.warns(UserWarning, match="2 of 2 envs"):
        run = quiet_run(FLAT, env, 40, out="run")
    with run:
        assert run.call("level") == [2, 2]
        run.advance(40)
    assert (run.step, {row["l"] for row in table("run/monitor.csv")}) == (40, {"4"})


def test_atari_is_cut_and_goes_on_with_new_games():
    arguments = {"img_height": 8, "img_width": 8, "max_num_frames_per_episode": 100, "noop_max": 0}
    with stop_and_resume(FLAT, "ALE/Pong-v5", 21, 140, envs=2, env_args=arguments) as run:
        run.advance(140)
    assert (run.step, [row["l"] for row in table("run/monitor.csv")]) == (140, ["25"] * 4)


def test_a_call_that_cannot_be_stored_is_reported():
    with quiet_run(FLAT, Drifting, 40, out="run") as run:
        run.advance(10)
        run.call("set_level", object())
    with pytest.warns(UserWarning, match="set_level cannot be stored"):
        quiet_run(FLAT, Drifting, 40, out="run").close()


def test_epsilon_goes_on_from_where_it_was():
    algorithm = tiny(canter.DQN, epsilon_end=0, epsilon_fraction=1, train_every=1)
    with quiet_run(algorithm, "CartPole-v1", 1000, out="run", log_every=1) as run:
        run.advance(400)
    with quiet_run(algorithm, "CartPole-v1", 1000, out="run", log_every=1) as run:
        assert next(iter(run))["rollout/exploration_rate"] == pytest.approx(0.599)


def test_more_steps_extend_a_finished_run_as_if_it_had_been_that_long():
    """Nothing here follows a schedule. The automatic replay grows with the steps."""
    algorithm = tiny(canter.SAC, memory="gru", **MEMORY)
    for out, budgets in ("once", [208]), ("twice", [108, 208]):
        for steps in budgets:
            with quiet_run(algorithm, "Pendulum-v1", steps, out=out, max_episode_steps=9) as run:
                run.advance(steps)
    assert (run.updates, run.algorithm.buffer_size) == (200, 416)
    assert np.array_equal(*(weights(canter.load(out)) for out in ("once", "twice")))
    assert logs("once")[0] == logs("twice")[0]


def test_without_the_replay_a_run_refills_it_before_it_learns_again():
    algorithm = tiny(canter.DQN, train_every=1, warmup=20, prioritized=True)
    with quiet_run(algorithm, "CartPole-v1", 100, out="run", checkpoint_replay=False) as run:
        run.advance(50)
    assert not list(Path("run/checkpoint").glob("rows*"))
    with quiet_run(algorithm, "CartPole-v1", 100, out="run") as resumed:
        resumed.advance(20)
        assert resumed.updates == run.updates == 30
        assert np.array_equal(weights(resumed.agent), weights(run.agent))
        resumed.advance(30)
        assert resumed.updates == 60


def test_a_run_stopped_in_its_last_evaluation_still_gets_that_row():
    class Stops(Drifting):
        stops = True

        def step(self, action):
            if Stops.stops:
                raise KeyboardInterrupt
            return super().step(action)

    keywords = {"out": "run", "eval_env": Stops, "max_episode_steps": 5, "progress": False}
    with pytest.raises(KeyboardInterrupt):
        canter.train(FLAT, Drifting, steps=20, **keywords)
    Stops.stops = False
    for _ in range(2):  # the second time there is nothing left to do
        with canter.Run(FLAT, Drifting, steps=20, **keywords) as run:
            run.advance(20)
        rows = table("run/progress.csv")
        assert [row["time/total_timesteps"] for row in rows] == list(map(str, range(2, 21, 2)))
        assert float(rows[-1]["eval/mean_reward"]) == run.evaluation.mean
