"""One agent for several tasks and bodies."""

import json
import pickle
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import canter
from canter import Task, nn
from canter.cli.main import main
from toys import (
    UNIT,
    Counting,
    CountingGoals,
    Sampled,
    experience,
    image,
    quiet_run,
    table,
    tiny,
    trained,
    weights,
)

ARM = "canter/Arm-v0"


class Guess(gym.Env):
    """One step, which pays for an action near `best`. It checks each action that it gets."""

    def __init__(self, best, low=-1.0, high=1.0, seen=1, offset=0.0, pay=1.0):
        self.best, self.offset, self.pay = np.array(best, float), offset, pay
        self.observation_space = spaces.Box(-np.inf, np.inf, np.atleast_1d(seen), np.float64)
        self.action_space = spaces.Box(low, high, self.best.shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.offset + self.np_random.normal(size=self.observation_space.shape), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        error = abs(action - self.best).mean() / np.ptp(
            [self.action_space.low, self.action_space.high]
        )
        return self.reset()[0], -self.pay * error, True, False, {"is_success": error < 0.1}


BODIES = [
    Task(Guess, env_args={"best": [0.5]}, name="small"),
    Task(
        Guess,
        env_args={
            "best": [[12, 18, 13]],
            "low": 10,
            "high": 20,
            "seen": (2, 2),
            "offset": 500,
            "pay": 1000,
        },
        name="=large",
    ),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("tasks") / "run"
    algorithm = canter.SAC(hidden=(32, 32), batch_size=32, lr=3e-3)
    trained(algorithm, BODIES, 2000, out=path, eval_every=1000, info_keys=["is_success"])
    return path


def test_each_task_is_learned_in_its_own_shapes_and_units(folder):
    agent = canter.load(folder)
    assert agent.tasks == ["small", "=large"]
    seen = np.full((2, 2), 500)
    for each in agent, pickle.loads(pickle.dumps(agent)):
        assert each.act([0], task=0) == pytest.approx([0.5], abs=0.15)
        assert each.act(seen, task="=large") == pytest.approx(np.array([[12, 18, 13]]), abs=0.8)
    assert agent.act([seen] * 5, explore=True, task=1).shape == (5, 1, 3)
    assert agent.q([0], [-0.5], task=0) == pytest.approx(-0.5, abs=0.1)
    assert agent.q(seen, [[15, 15, 15]], task=1) == pytest.approx(-267, abs=60)
    grid = np.linspace(-1, 1, 2001)[:, None]
    density = np.exp(agent.log_prob(0 * grid, grid, task=0))
    assert density.sum() / 1000 == pytest.approx(1, abs=0.01)


def test_statistics_and_temperatures_are_each_tasks_own(folder):
    snapshot = canter.load(folder).snapshot
    [mean], _, reward, _ = snapshot.scales
    assert mean == pytest.approx(np.array([[0, 0, 0, 0], [500] * 4]), abs=0.2)
    assert reward[0] / reward[1] == pytest.approx(1000, rel=0.5)
    state = jax.tree.unflatten(jax.tree.structure(snapshot.policy.agent_state), snapshot.weights)
    assert len(set(state.log_temperature.net.tolist())) == 2


def test_logs_and_evaluations_give_each_tasks_score_and_their_mean(folder):
    row = table(folder / "progress.csv")[-1]
    for column in "rollout/ep_rew_mean", "rollout/success_rate", "eval/mean_reward":
        own = [float(row[f"{column}/{name}"]) for name in ("small", "=large")]
        assert float(row[column]) == pytest.approx(np.mean(own))
    episodes = table(folder / "monitor.csv")
    assert [x["task"] for x in episodes] == ["small", "'=large"] * 1000
    assert list(episodes[0]) == ["r", "l", "t", "task", "is_success"]

    agent = canter.load(folder)
    result = canter.evaluate(
        agent, [Guess, Guess], episodes=3
    )  # with their arguments from training
    small, large = result.tasks.values()
    assert (result.returns, result.success_rate) == (small.returns + large.returns, 1)
    assert result.mean == pytest.approx((small.mean + large.mean) / 2)
    assert canter.evaluate(agent, BODIES[1], episodes=3).returns == large.returns


def test_a_task_must_be_named_and_must_fit(folder):
    agent = canter.load(folder)
    for act, message in [
        (lambda: agent.act([0]), "knows 2 tasks: small, =large"),
        (lambda: agent.act([0], task=2), "task is 2"),
        (lambda: agent.act([0], task="smal"), "Did you mean 'small'"),
        (lambda: agent.act([0], task=1), r"has shape \(1,\), but the space declares \(2, 2\)"),
        (lambda: canter.evaluate(agent, BODIES[::-1]), "matched by position"),
        (lambda: canter.evaluate(agent, "Pendulum-v1"), "none of the agent's 2 tasks"),
        (lambda: canter.evaluate(agent, Task(Guess, [1], env_args={"best": [0]})), "without them"),
    ]:
        with pytest.raises(canter.CanterError, match=message):
            act()


def described(best, **arguments):
    return Task(Guess, [100 * best], env_args={"best": [best], **arguments})


def test_descriptors_carry_an_agent_to_tasks_that_it_never_saw():
    tasks = [described(best, offset=best) for best in (-0.6, -0.2, 0.2, 0.6)]
    algorithm = canter.DDPG(hidden=(32, 32), batch_size=32, lr=3e-3)
    with quiet_run(
        algorithm, tasks, 2000, eval_env=[described(-0.4), described(0.4)], eval_every=2000
    ) as run:
        run.advance(2000)
    assert [task.success_rate for task in run.evaluation.tasks.values()] == [1, 1]
    run.agent.save("agent")
    agent = canter.load("agent")
    assert [mean.shape for mean in agent.snapshot.scales.mean] == [(1,), (1,)]
    assert agent.act([0], task=[40]) == pytest.approx([0.4], abs=0.15)
    assert agent.act([0], task=[60]) == agent.act([0], task=3)
    wider = described(0.4, low=-10, high=10)
    assert agent.act([0], task=wider) == pytest.approx(10 * agent.act([0], task=[40]))
    for task, message in (
        (described(0, seen=2), "larger than that of any task"),
        ([1, 2], "1 and 2"),
    ):
        with pytest.raises(canter.CanterError, match=message):
            agent.act([0], task=task)


def test_padded_dimensions_add_nothing():
    mean, log_std = jnp.array([[0.3, 9]]), jnp.array([[-0.5, 2]])
    padded, own = (
        nn.Gaussian(mean, log_std, jnp.array([[True, False]])),
        nn.Gaussian(mean[:, :1], log_std[:, :1]),
    )
    assert padded.entropy() == own.entropy()
    for wide, narrow in (padded, own), (nn.SquashedGaussian(padded), nn.SquashedGaussian(own)):
        action, log_prob = wide.sample(jax.random.key(0))
        assert action[0, 1] == wide.mode()[0, 1] == 0
        assert log_prob == pytest.approx(narrow.log_prob(action[:, :1]).tolist(), rel=1e-4)
        assert wide.log_prob(action.at[0, 1].set(0.7)) == narrow.log_prob(action[:, :1])

    with quiet_run(tiny(canter.TD3, noise="ou"), BODIES, 40) as run:
        run.advance(40)
    store, policy = run._learner.store, run._learner.policy
    assert not store.action[::2, 1:].any() and store.action[1::2][store.is_step[1::2]].all()
    seen = nn.View(
        jnp.ones((2, 4)), action_mask=jnp.array([[True, False, False]] * 2), late=jnp.ones((2, 2))
    )
    q = policy.first_state.critic.net(seen, jnp.array([[0.5, 0, 0], [0.5, 1, -1]]))
    assert (q[:, 0] == q[:, 1]).all()
    assert seen.used_share() == pytest.approx([1 / 3] * 2)


@pytest.mark.parametrize("prioritized", [False, True])
def test_batches_are_balanced_however_long_the_episodes(prioritized):
    tasks = [lambda x=x: Counting(1000 if x == 1 else 1, name=x) for x in range(3)]
    replay = experience(tasks, 600, envs=2, prioritized=prioritized, buffer_size=300)
    if prioritized:
        rows = np.flatnonzero(replay.store.is_step)
        replay.priorities.update(rows, np.where(rows % 3 == 2, 1e6, 1))
    counts = []
    for _ in range(300):
        read, weight = replay.draw(31)
        state, task, _ = read.now.columns
        assert (state[:, 0] == task).all() and (weight is None or weight.min() > 0.5)
        counts.append(np.bincount(task))
    assert np.unique(counts).tolist() == [10, 11]
    assert np.mean(counts, 0) == pytest.approx([31 / 3] * 3, abs=0.1)


def test_hindsight_asks_each_task_for_its_own_rewards():
    class Doubled(CountingGoals):
        def paid(self, achieved, desired, info):
            return 2 * super().paid(achieved, desired, info) + 7

    read, _ = experience([CountingGoals, Doubled], 60, hindsight=True).draw(200)
    task = read.now.columns[3]
    assert (set(read.reward[task == 0]), set(read.reward[task == 1])) == ({-1, 0}, {5, 7})


@pytest.mark.parametrize("cls", [canter.DQN, canter.PPO])
def test_discrete_spaces_of_different_sizes_share_an_agent(cls):
    small = Sampled(spaces.Discrete(2, start=-1), spaces.Discrete(2, start=7))
    large = Sampled(spaces.Discrete(4), spaces.Discrete(5))
    agent = trained(tiny(cls, **{"warmup": 100} if cls is canter.DQN else {}), [small, large], 200)
    assert (set(small.actions), set(large.actions)) == ({7, 8}, set(range(5)))
    assert agent.act(-1, task=0, action_mask=[0, 1]) == 8
    if cls is canter.DQN:
        assert agent.q(-1, task=0).tolist() == pytest.approx(
            [agent.q(-1, x, task=0) for x in (7, 8)]
        )


def test_a_memory_is_not_carried_from_one_task_into_another():
    agent = trained(tiny(canter.DQN, frames=2), [Counting, Counting])
    agent.act(np.zeros(3), task=0)
    with pytest.raises(canter.CanterError, match="open episode of Counting#0, not of Counting#1"):
        agent.act(np.zeros(3), task=1)
    agent.reset()
    assert agent.act(np.zeros(3), task=1) in (0, 1)


def test_splitting_a_run_changes_nothing_and_each_copy_has_its_own_seed():
    tasks = [lambda: Counting(2), lambda: Counting(3), lambda: Counting(5)]
    whole = trained(tiny(canter.DQN), tasks, 60, envs=2)
    with quiet_run(tiny(canter.DQN), tasks, 60, envs=2) as run:
        for steps in 1, 4, 7, 48:
            run.advance(steps)
        assert (run.call("length"), run.call("total")) == ([2, 3, 5] * 2, [10] * 6)
        assert len({seeds[0] for seeds in run.call("seeds")}) == 6
    assert (weights(run.agent) == weights(whole)).all()


def named(name, *spaces_, descriptor=None):
    return Task(lambda: Sampled(*spaces_), descriptor, name=name)


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        (["Pendulum-v1", "CartPole-v1"], "Pendulum-v1 and CartPole-v1 cannot share.*action is Box"),
        ([named("a"), named("b", spaces.Dict(x=UNIT))], "a and b cannot share.*only one has"),
        (
            [named("a", image(4, 4)), named("b", image(5, 5))],
            "a and b cannot share.*observation is",
        ),
        ([named("a"), named("b", descriptor=[1])], "descriptors have 0 and 1 numbers"),
        ([named("a"), named("b", UNIT, spaces.Box(-np.inf, 0, (1,)))], "b: SAC squashes"),
        ([lambda: gym.make_vec("Pendulum-v1", 2)], "vector env"),
        ([], "empty"),
    ],
)
def test_tasks_that_cannot_share_an_agent_are_refused_by_name(tasks, message):
    with pytest.raises(canter.CanterError, match=message):
        quiet_run(canter.SAC(), tasks)


def test_the_command_line_takes_several_envs_and_its_config_repeats_them(capsys):
    flags = ["--steps", "256", "--hidden", "4", "--eval-episodes", "1", "--max-episode-steps", "9"]
    assert main(["train", "a2c", "Pendulum-v1", ARM, *flags]) == 0
    first = Path("runs/Pendulum-v1+canter_Arm-v0-a2c-1")
    assert main(["train", "--config", str(first / "config.toml"), "--out", "again"]) == 0
    assert (weights(canter.load(first)) == weights(canter.load("again"))).all()
    capsys.readouterr()
    assert main(["eval", "again", "--episodes", "2", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["lengths"], list(scores["tasks"])) == ([9] * 4, ["Pendulum-v1", ARM])
