"""A replay that starts with logged episodes."""

import json
import warnings
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from faulty import whole_store
from minari.data_collector import EpisodeBuffer

import canter
from canter.cli.main import main
from toys import Counting, CountingGoals, quiet_run, tiny

FLAT = tiny(canter.DQN, hidden=(), warmup="auto", train_every=1)


@pytest.fixture(autouse=True)
def own_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))


def log(env, lengths, edit=lambda episode: None):
    """Episodes of those lengths, whether or not the env ends them."""
    episodes = []
    for length in lengths:
        steps = [(env.reset()[0], 0, False, False, {"time": 0})]
        steps += [env.step(1) for _ in range(length)]
        seen, rewards, terminations, truncations, _ = map(list, zip(*steps, strict=True))
        if isinstance(seen[0], dict):
            seen = {key: [each[key] for each in seen] for key in seen[0]}
        episode = {
            "observations": seen,
            "actions": [1] * length,
            "rewards": rewards[1:],
            "terminations": terminations[1:],
            "truncations": truncations[1:],
            "infos": {"time": list(range(length + 1))},
        }
        edit(episode)
        episodes.append(EpisodeBuffer(**episode))
    with warnings.catch_warnings(action="ignore"):  # about a missing author
        spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
        return minari.create_dataset_from_buffers("own/logged-v0", episodes, **spaces)


def test_logged_steps_are_stored_as_they_were_taken_and_count_as_no_steps():
    log(Counting(length=4, name=9, rewards=[1, 2, 3], ending="terminated"), [4, 2, 4])
    with quiet_run(FLAT, Counting, 6, envs=2, dataset="own/logged-v0") as run:
        store = run._learner.store
        rows = np.flatnonzero(store.is_step)
        now, following = store.observation[0][rows], store.observation[0][rows + 2]
        order = np.lexsort(now.T[::-1])
        assert now[order, 2].tolist() == [0, 1, 2, 3, 0, 1, 0, 1, 2, 3]
        assert np.array_equal(following, now + np.array([0, 0, 1]))
        assert store.reward[rows][order].tolist() == [1, 2, 3, 1, 2, 3, 1, 2, 3, 1]
        assert np.array_equal(store.is_terminal[rows + 2], now[:, 2] == 3)
        assert (run.step, run.algorithm.warmup, run.algorithm.buffer_size) == (0, 0, 12 + 13)
        assert run.agent.snapshot.scales.mean[0][0] == 9
        run.advance(6)
        assert run.updates == 6


def test_hindsight_memory_and_actors_take_logged_steps():
    data = log(CountingGoals((5,), name=9), [5, 5])
    algorithm = tiny(canter.DQN, hindsight=True, prioritized=True, memory="gru", memory_size=4)
    with quiet_run(algorithm, CountingGoals, 20, dataset=data, actors=1, threads=True) as run:
        infos = run._learner.experience._hindsight.info
        assert [info["time"] for info in infos[:5]] == [1, 2, 3, 4, 5]
        run.advance(20)
        assert len(run._learner.store) == 30


def test_a_resumed_run_needs_the_data_no_more():
    log(gym.make("CartPole-v1"), [5, 6])
    flags = "--hidden 4 --dataset sets/own/logged-v0 --steps 30 --out run --eval-every 0"
    assert main(f"train dqn CartPole-v1 {flags}".split()) == 0
    minari.delete_dataset("own/logged-v0")
    assert main(["resume", "run", "--steps", "36"]) == 0
    assert "sets/own/logged-v0" in Path("run/config.toml").read_text()
    with quiet_run(
        canter.DQN(hidden=(4,)), "CartPole-v1", 36, out="run", edited=True, dataset="gone"
    ) as run:
        assert len(whole_store(run)) == 11 + 36


@pytest.mark.parametrize(
    ("algorithm", "env", "keywords", "words"),
    [
        (FLAT, "CartPole-v1", {}, r"observation is Box of shape \(3,\), not Box of shape \(4,\)"),
        (
            FLAT,
            lambda: Counting(actions=gym.spaces.Discrete(3)),
            {},
            r"action space is Discrete\(2",
        ),
        (FLAT, [Counting], {}, "which task"),
        (canter.PPO(), Counting, {}, "on-policy"),
        (canter.DQN(buffer_size=3), Counting, {}, "takes 4 rows, but buffer_size is 3"),
        (canter.DQN(buffer_size=4), Counting, {"envs": 4}, "too long for each env's part"),
        (FLAT, Counting, {"dataset": "absent-v0"}, "no Minari data set at absent-v0"),
        (FLAT, Counting, {"checkpoint_replay": False}, "would lack its dataset"),
    ],
)
def test_what_does_not_fit_is_refused(algorithm, env, keywords, words):
    log(Counting(), [3])
    with pytest.raises(canter.CanterError, match=words):
        quiet_run(algorithm, env, **{"dataset": "own/logged-v0"} | keywords)


def test_bad_values_and_files_are_refused():
    log(Counting(), [3], lambda episode: episode.update(rewards=[1, np.nan, 1]))
    with pytest.raises(canter.CanterError, match="episode 0: the reward is"):
        quiet_run(FLAT, Counting, dataset="own/logged-v0")
    folder = Path("sets/own/logged-v0/data")
    (folder / "main_data.hdf5").write_bytes(b"cut short")
    with pytest.raises(canter.CanterError, match="Cannot read the data set"):
        quiet_run(FLAT, Counting, dataset=folder)
    (folder / "metadata.json").write_text(json.dumps({"env_spec": "os:abort"}))
    with pytest.raises(canter.CanterError, match="would run the code that it names"):
        quiet_run(FLAT, Counting, dataset=folder)
