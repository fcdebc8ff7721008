"""Tuning. Its runs are given threads here, since starting processes is tested with the seeds."""

import tomllib
from pathlib import Path

import gymnasium as gym
import optuna
import pytest

import canter
from canter.cli.main import main
from canter.remote.threads import Threads
from canter.tools.tuning import study
from canter.tools.tuning.search_space import SearchSpace
from canter.training.seeds import benches, pool
from toys import ALGORITHMS, Sampled, table, tiny


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setattr(pool, "benches", lambda *_: [benches.Bench(Threads(), {})])


@pytest.mark.parametrize("cls", ALGORITHMS)
def test_every_declared_space_gives_valid_algorithms(cls):
    space = SearchSpace(cls(), {})
    trials = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    drawn = [space.algorithm(space.suggest(trials.ask())) for _ in range(12)]
    assert {"lr", "gamma", "hidden"} < space.entries.keys()
    for name in space.entries:
        assert len({getattr(algorithm, name) for algorithm in drawn}) > 1


def test_given_settings_stay_and_the_search_can_be_overridden():
    overrides = {"gamma": None, "tau": [0.5], "updates": (1, 3), "temperature": (1, 2)}
    space = SearchSpace(canter.SAC(lr=0.02, hidden=(3,)), overrides)
    assert space.entries.keys() == {"batch_size", "n_step", "tau", "updates", "temperature"}
    algorithm = space.algorithm(space.suggest(optuna.create_study().ask()))
    assert (algorithm.lr, algorithm.gamma, algorithm.tau) == (0.02, 0.99, 0.5)
    assert algorithm.updates in (1, 2, 3) and 1 <= algorithm.temperature <= 2


def bandit():
    return Sampled(gym.spaces.Discrete(4), gym.spaces.Discrete(4), lambda x, y: float(x == y), 20)


def tuned(**keywords):
    algorithm = tiny(
        canter.DQN,
        hidden=(),
        gamma=0,
        layer_norm=False,
        epsilon_end=1,
        train_every=1,
        batch_size=16,
        n_step=1,
    )
    search = dict.fromkeys(["target_every", "epsilon_fraction", "train_every", "hidden", "n_step"])
    usual = {"steps": 600, "out": "tuning", "seeds": 1, "finalists": 1, "eval_episodes": 1}
    search |= {"lr": [1e-9, 0.1]}
    return canter.tune(algorithm, bandit, **usual | {"search": search} | keywords)


def test_it_finds_the_better_setting_prunes_the_worse_and_resumes(monkeypatch):
    monkeypatch.setattr(study, "_UNPRUNED_TRIALS", 1)
    score, calls = study.score, []

    def interrupted_once(*arguments):
        calls.append(arguments)
        if len(calls) == 1:
            raise KeyboardInterrupt
        return score(*arguments)

    monkeypatch.setattr(study, "score", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        tuned(trials=6)
    result = tuned(trials=6)
    assert calls[0] == calls[1]  # the stopped trial went on in its own folder
    assert (result.algorithm.lr, result.candidates[0].scores) == (0.1, [20])
    assert result.candidates[1].name == "untuned"
    lengths = {}
    for folder in Path("tuning/trials").iterdir():
        rate = tomllib.loads((folder / "config.toml").read_text())["lr"]
        lengths.setdefault(rate, []).append(
            int(table(folder / "progress.csv")[-1]["time/total_timesteps"])
        )
    assert sum(map(len, lengths.values())) == 6
    assert min(lengths[1e-9]) < max(lengths[0.1]) == 600
    assert not list(Path("tuning").rglob("checkpoint"))
    done = len(calls)
    assert (tuned(trials=6).candidates, len(calls)) == (result.candidates, done)
    with pytest.raises(canter.CanterError, match="steps is 600 there and 99 here"):
        tuned(trials=6, steps=99)


def test_the_command_writes_a_config_that_trains(capsys):
    flags = "--steps 40 --trials 1 --seeds 1 --hidden 4 --gamma 0.99 --search tau=0.1:0.2 --out t"
    assert main(f"tune dqn CartPole-v1 {flags} --eval-episodes 1".split()) == 0
    assert "untuned: " in capsys.readouterr().out
    trial = tomllib.loads(Path("t/trials/trial-0/config.toml").read_text())
    assert (trial["hidden"], trial["gamma"]) == ([4], 0.99) and 0.1 <= trial["tau"] <= 0.2
    assert main(["train", "--config", "t/best.toml", "--steps", "50", "--out", "best"]) == 0
    assert canter.load("best").algorithm.hidden == (4,)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("sac CartPole-v1", "needs Box actions"),
        ("dqn CartPole-v1 --search lr=0.1", "--search takes a range"),
        ("dqn CartPole-v1 --search lr=1:0.1", "Give a range (low, high)"),
        ("dqn CartPole-v1 --search gamma=0.5:2", "gamma must be"),
        ("dqn CartPole-v1 --search rl=[1]", "no setting of DQN named 'rl'"),
        ("dqn CartPole-v1 --eval-every 0", "needs a folder and evaluations"),
        ("dqn CartPole-v1 --out ..", "not by tuning"),
    ],
)
def test_a_mistake_is_refused_and_leaves_nothing(flags, words, capsys):
    assert main(["tune", *flags.split()]) == 2
    assert words in capsys.readouterr().err
    assert not list(Path().iterdir())
