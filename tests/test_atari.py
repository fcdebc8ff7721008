"""Atari: lives, scores and stacks on a scripted emulator, and then the real games."""

import importlib.util
import json
import tomllib
from pathlib import Path
from types import SimpleNamespace

import ale_py
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import canter
from canter.algorithms import Job
from canter.cli.main import main
from canter.envs import making
from canter.envs.collector import Collector
from canter.envs.making import EnvRecipe
from canter.replay.store import Store
from toys import collect, image, quiet_run, table, tiny, trained

PONG, BREAKOUT = "PongNoFrameskip-v4", "BreakoutNoFrameskip-v4"
SMALL = {"img_height": 16, "img_width": 16}


class Scripted:
    """Each of three lives lasts three steps and ends with 10 points. A frame shows the step."""

    single_observation_space, single_action_space = image(1, 2, 2), spaces.Discrete(3)
    ale = SimpleNamespace(get_action_set=lambda: list(ale_py.Action)[:3])

    def __init__(self, game, count, settings):
        self.num_envs, self.time = count, np.zeros(count, np.int32)
        self.cap = settings.max_num_frames_per_episode // settings.frameskip

    def seen(self):
        frames = np.broadcast_to(self.time[:, None, None, None], (self.num_envs, 1, 2, 2))
        return frames.astype(np.uint8), {"lives": 3 - self.time // 3}

    def reset(self, seed=None, options=None):
        self.time[options["reset_mask"] if options else ...] = 0
        return self.seen()

    def step(self, actions):
        self.time += 1
        frames, info = self.seen()
        return frames, 10 * (self.time % 3 == 0), self.time == 9, self.time == self.cap, info

    def close(self):
        pass


@pytest.fixture
def scripted(monkeypatch):
    monkeypatch.setattr(making, "emulators", Scripted)


def played(steps, **arguments):
    tape, episodes, _ = collect(PONG, steps, 1, **arguments)
    return tape, [(episode.reward, episode.length) for episode in episodes]


def test_three_lives_are_one_score_and_three_clipped_endings(scripted):
    tape, games = played(10)
    assert games == [(30, 9)]
    assert tape.reward[:, 0].tolist() == [0, 0, 1] * 3 + [0]
    assert tape.terminated[:, 0].tolist() == tape.ended[:, 0].tolist() == [0, 0, 1] * 3 + [0]
    assert tape.observation[0][:, 0, -1, 0, 0].tolist() == [*range(9), 0]  # the game goes on


def test_a_stack_starts_afresh_with_each_life(scripted):
    tape, _ = played(6)
    assert tape.next_observation[0][2, 0, :, 0, 0].tolist() == [0, 1, 2, 3]
    assert tape.observation[0][2:, 0, :, 0, 0].tolist() == [
        [0, 0, 1, 2],
        [3, 3, 3, 3],
        [3, 3, 3, 4],
        [3, 3, 4, 5],
    ]


def test_lives_and_clipping_can_be_switched_off(scripted):
    tape, games = played(9, episodic_life=False, reward_clipping=False)
    assert games == [(30, 9)]
    assert tape.reward[:, 0].tolist() == [0, 0, 10] * 3
    assert tape.ended[:, 0].tolist() == [0] * 8 + [1]


@pytest.mark.parametrize("fires", [True, False])
def test_only_fire_is_allowed_after_a_lost_life(scripted, fires):
    tape, _ = played(10, use_fire_reset=fires)
    expected = [[fires, 0, fires] if step in (3, 6) else [0, 0, 0] for step in range(10)]
    assert tape.observation[1][:, 0].tolist() == expected


def test_a_game_at_the_frame_cap_is_truncated_and_its_score_closed(scripted):
    tape, games = played(10, max_num_frames_per_episode=20)
    assert games == [(10, 5), (10, 5)]
    assert (tape.ended[4, 0], tape.terminated[4, 0]) == (True, False)
    assert tape.next_observation[0][4, 0, -1, 0, 0] == 5


def test_logs_and_evaluation_hold_whole_games_and_raw_scores(scripted):
    with quiet_run(tiny(canter.DQN), PONG, 40, envs=2, out="run", eval_every=40) as run:
        run.advance(3)
        assert run.step == 3
        run.advance(37)
    assert [(row["r"], row["l"]) for row in table("run/monitor.csv")] == [("30.0", "9")] * 4
    assert (run.episodes, run.evaluation.returns) == (4, [30] * 10)
    assert canter.evaluate(run.agent, PONG, episodes=3).lengths == [9] * 3


def test_breakout_goes_on_after_a_life_and_its_score_is_the_emulators():
    tape, [game, *_], _ = collect(BREAKOUT, 600, 1, **SMALL)
    assert tape.terminated[: game.length].sum() == 5
    assert game.info["lives"] == 0
    assert game.info["episode_frame_number"] >= 4 * (game.length - 1)
    assert game.reward == tape.reward[: game.length].sum()  # its lowest bricks are worth 1


def test_space_invaders_logs_points_and_learns_from_signs():
    tape, [game, *_], _ = collect("ALE/SpaceInvaders-v5", 200, 1, max_num_frames_per_episode=700)
    assert set(tape.reward.ravel()) == {0, 1}
    assert game.reward >= 5 * tape.reward[: game.length].sum() > 0
    assert (tape.ended[game.length - 1, 0], tape.terminated[game.length - 1, 0]) == (True, False)


def test_max_episode_steps_counts_the_agents_steps():
    lanes, games = EnvRecipe(PONG, SMALL, 5).build(2), []
    collector = Collector(lanes, 0, games.append, 10)
    for _ in range(10):
        collector.begin(np.zeros(2))
        collector.step(2)
    assert [game.length for game in games] == [5] * 4
    assert not collector.tape.terminated.any()


def frames_of(env=BREAKOUT, **arguments):
    return collect(env, 30, 2, **arguments)[0].observation[0]


@pytest.mark.parametrize(
    "change",
    [
        {"noop_max": 0},
        {"frameskip": 2},
        {"maxpool": False},
        {"use_fire_reset": False},
        {"grayscale": False},
        {"img_height": 40},
        {"img_width": 40},
        {"stack_num": 1},
        {"repeat_action_probability": 0.9},
        {"full_action_space": True},
    ],
    ids=str,
)
def test_each_setting_changes_what_is_seen(change):
    env = BREAKOUT if "use_fire_reset" in change else PONG
    assert not np.array_equal(frames_of(env), frames_of(env, **change))


def test_a_seed_repeats_the_games_and_the_lanes_differ():
    first = frames_of("ALE/Pong-v5")
    assert first.shape == (30, 2, 4, 84, 84)
    assert np.array_equal(first, frames_of("ALE/Pong-v5"))
    assert not np.array_equal(first[:, 0], first[:, 1])


@pytest.mark.parametrize(
    ("name", "sticky"),
    [
        (PONG, 0),
        ("PongDeterministic-v4", 0),
        ("PongNoFrameskip-v0", 0.25),
        ("ALE/Pong-v5", 0.25),
        ("ale_py:ALE/Pong-v5", 0.25),
        ("ALE/Pong", 0.25),
    ],
)
def test_each_id_has_its_own_sticky_actions_and_skips_four_frames(name, sticky):
    arguments = EnvRecipe(name).arguments
    assert (arguments["repeat_action_probability"], arguments["frameskip"]) == (sticky, 4)


@pytest.mark.parametrize(
    ("arguments", "shape"), [({"preprocess": False}, (210, 160, 3)), ({"obs_type": "ram"}, (128,))]
)
def test_raw_frames_and_ram_are_ordinary_envs(arguments, shape):
    assert EnvRecipe("ALE/Pong-v5", arguments).build(1).spaces.observation_space.shape == shape


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("Pong-v4", {}, "random number of frames.*PongNoFrameskip-v4, or ALE/Pong-v5"),
        ("ALE/Pnog-v5", {}, "Cannot make ALE/Pnog-v5"),
        (PONG, {"frame_skip": 2}, "Did you mean 'frameskip'"),
        (PONG, {"difficulty": 1}, "add preprocess=False"),
        (PONG, {"stack_num": 0}, "stack_num must be a whole number from 1"),
    ],
)
def test_a_wrong_id_or_argument_is_refused_with_the_repair(name, arguments, message):
    with pytest.raises(canter.CanterError, match=message):
        EnvRecipe(name, arguments).build(1)


def test_without_the_extra_the_error_gives_the_install_line(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.delitem(gym.registry, PONG)
    with pytest.raises(canter.CanterError, match=r'pip install "\.\[atari\]"'):
        EnvRecipe(PONG)


def test_the_preprocessing_is_saved_and_evaluation_repeats_it(capsys):
    arguments = SMALL | {"stack_num": 2, "frameskip": 5, "max_num_frames_per_episode": 100}
    flags = [f"--env-arg={name}={value}" for name, value in arguments.items()]
    command = f"train a2c {PONG} --steps 32 --rollout 2 --eval-env ALE/Pong-v5 --out run"
    assert main([*command.split(), *flags, "--env-arg=noop_max=0"]) == 0
    config = tomllib.loads(Path("run/config.toml").read_text())
    assert (config["envs"], config["env_args"]["episodic_life"]) == (8, True)
    agent = canter.load("run")
    assert agent.snapshot.origins[0].arguments == config["env_args"]
    assert agent.act(np.zeros((2, 16, 16), np.uint8)) in range(6)
    capsys.readouterr()
    assert main(["eval", "run", "--episodes", "2", "--json"]) == 0
    lengths = json.loads(capsys.readouterr().out)["lengths"]
    assert lengths == canter.evaluate(agent, "ALE/Pong-v5", episodes=2).lengths == [20, 20]


def test_several_games_are_tasks_of_one_agent():
    with quiet_run(tiny(canter.DQN), [PONG, BREAKOUT], 40, env_args=SMALL) as run:
        run.advance(40)
        assert run._learner.store.observation[0].shape[1:] == (16, 16)
    assert run.agent.q(np.zeros((4, 16, 16), np.uint8), task=1).shape == (4,)


def test_a_users_own_native_vector_env_trains():
    env = ale_py.AtariVectorEnv("pong", 2, max_num_frames_per_episode=60, **SMALL)
    assert trained(tiny(canter.PQN), env, 48).step >= 48


def test_a_million_steps_take_seven_gigabytes_and_the_default_replay_two():
    layout = EnvRecipe(PONG).build(1).spaces
    assert 7.0e9 < 1000 * Store(layout, 1000, 1, {}).nbytes < 7.1e9
    held = canter.DQN().resolve(Job(layout, 10**7, 8)).buffer_size
    assert 1.9e9 < held * (layout.step_bytes + 20) < 2e9
