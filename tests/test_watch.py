"""`canter watch`, and the videos of a run's evaluations."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium import spaces

import canter
from canter.cli.main import main
from canter.envs.making import EnvRecipe
from canter.envs.task import as_tasks
from canter.tools import watch as watching
from canter.training.evaluation import inherited_envs
from canter.training.filming import video, video_file
from toys import ROOT, Counting, tiny, trained

pytestmark = [
    pytest.mark.filterwarnings("ignore:The run ended after"),
]


class Fading(Counting):
    """Its picture's brightness is 40 for each step taken. Only one action is ever allowed."""

    def __init__(self, length=3, size=(5, 7), fps=10, render_mode=None):
        super().__init__(length)
        self.size, self.render_mode, self.metadata = size, render_mode, {"render_fps": fps}

    def action_masks(self):
        return [self.time % 2 == 0, self.time % 2 == 1]

    def step(self, action):
        assert action == self.time % 2
        return super().step(action)

    def render(self):
        return np.full((*self.size, 3), 40 * self.time, np.uint8) if self.render_mode else None


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    for module in "canter.cli.watch", "canter.tools.watch", "canter.training.filming.camera":
        monkeypatch.setattr(f"{module}.has_display", lambda: False)


@pytest.fixture
def agent():
    return remembering_agent()


@functools.cache
def remembering_agent():
    return trained(tiny(canter.DQN, memory="gru"), Fading, 4, env_args={"length": 4})


def frames_of(path):
    words = "-i", path, "-fps_mode", "passthrough", "-vcodec", "ppm", "-f", "image2pipe", "-"
    data = subprocess.check_output([imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *words])
    header = data[: data.index(b"\n255\n") + 5]
    width, height = map(int, header.split()[1:3])
    rows = np.frombuffer(data, np.uint8).reshape(-1, len(header) + height * width * 3)
    return rows[:, len(header) :].reshape(-1, height, width, 3)


def steps_shown(frames):
    return [round(frame[len(frame) // 2, frame.shape[1] // 2, 0] / 40) for frame in frames]


def filmed(agent, env, episodes=1, **arguments):
    """The frames, the rate and the scores, without a file."""
    shown = []
    listed, recipes = inherited_envs(agent, env, arguments, None)
    result = video.film(agent, listed, recipes, lambda *x: shown.append(x), 0, episodes)
    return [frame for frame, _ in shown], shown[0][1], result


@pytest.mark.parametrize("name", ["agent.mp4", "-new folder/a:b 100%d.GIF"])
def test_a_file_holds_every_state_of_each_episode_and_no_other(agent, name):
    result = canter.watch(agent, Fading, out=name, episodes=2)
    frames = frames_of(result.path.rename(Path("plain").with_suffix(result.path.suffix)))
    assert steps_shown(frames) == [0, 1, 2, 3, 4] * 2  # the length is the one it was trained with
    assert frames.shape[1:] == (186, 260, 3)  # 37 times as large, and even
    assert result.evaluation == canter.evaluate(agent, Fading, episodes=2)
    assert not list(Path().rglob(".*"))


def test_a_fast_env_keeps_its_pace_and_its_last_frame(agent):
    frames, rate, _ = filmed(agent, Fading, length=5, fps=90)
    assert (steps_shown(frames), rate) == ([0, 2, 4, 5], 45)


def test_envs_that_take_no_render_mode_are_filmed_and_only_ours_are_closed(agent):
    built, own = Fading(), Fading(render_mode="rgb_array")
    for env in lambda: gym.Wrapper(built), own:
        assert steps_shown(filmed(agent, env)[0]) == [0, 1, 2, 3]
    assert built.is_closed and not own.is_closed


def test_a_record_shows_each_task_in_turn_at_one_size():
    sizes = {"wide": (100, 300), "tall": (30, 10)}
    tasks = [canter.Task(Fading, env_args={"size": x}, name=name) for name, x in sizes.items()]
    agent, recipes = trained(tiny(canter.DQN), tasks, 4), [x.recipe({}, 2) for x in tasks]
    video.refuse_unless_recordable(recipes)
    result = video.record(agent, as_tasks(tasks), recipes, Path("videos/4.mp4"), 0)
    frames = frames_of("videos/4.mp4")
    assert steps_shown(frames) == [0, 1, 2] * 2 and list(result.tasks) == list(sizes)
    assert frames[2, 50, 0, 0] > 70 and frames[5, 50, 0, 0] < 10  # the second has margins


def test_an_atari_game_is_shown_in_colour_as_it_is_played():
    small = {"img_height": 8, "img_width": 8}
    game = {"env_args": small, "max_episode_steps": 60, "envs": 1}
    agent = trained(tiny(canter.DQN), "ALE/Breakout-v5", 2, **game)
    frames, rate, result = filmed(agent, "ALE/Breakout-v5")
    assert (len(frames), rate, frames[0].shape) == (60, 15, (420, 320, 3))
    assert (frames[0][..., 0] != frames[0][..., 2]).any() and (frames[0] != frames[9]).any()
    assert result == canter.evaluate(agent, "ALE/Breakout-v5", episodes=1)


def test_without_a_display_the_command_writes_beside_the_agent(capsys):
    Path("arms").mkdir()
    stored = ROOT / "tests/stored/checkpoint-1-sac/agent.safetensors"
    Path("arms/agent.safetensors").write_bytes(stored.read_bytes())
    before = dict(os.environ)
    assert main(["watch", "arms", "--max-episode-steps", "3"]) == 0
    assert frames_of("arms/agent.mp4").shape == (8, 256, 256, 3)
    assert "agent.mp4" in capsys.readouterr().err and dict(os.environ) == before


def test_a_notebook_gets_the_video_inline_and_no_file(agent, monkeypatch):
    with pytest.raises(canter.CanterError, match="no display"):
        canter.watch(agent, Fading)
    monkeypatch.setattr("canter.training.reporting.notebook.is_open", lambda: True)
    html = canter.watch(agent, Fading)._repr_html_()
    assert html.startswith('<video src="data:video/mp4;base64,AAAA') and not list(Path().iterdir())


def test_a_window_shows_frames_until_it_is_closed(agent, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(watching, "has_display", lambda: True)
    import pygame

    seen = []

    def flip():
        seen.append(pygame.display.get_surface().get_at((99, 99)).r)
        if len(seen) == 7:
            pygame.event.post(pygame.event.Event(pygame.QUIT))

    monkeypatch.setattr(pygame.display, "flip", flip)
    assert canter.watch(agent, Fading, fps=50).evaluation.lengths == [4]
    assert canter.watch(agent, Fading, fps=50).evaluation is None
    assert seen == [0, 40, 80, 120, 160, 0, 40]


def rendering(render):
    return type("Odd", (Fading,), {"render": render})


@pytest.mark.parametrize(
    "picture", [np.full((4, 4), 0.8), np.full((4, 4, 4), 204.0), np.full((4, 4, 1), 204)]
)
def test_grey_transparent_and_float_pictures_are_converted(agent, picture):
    frame = filmed(agent, rendering(lambda self: picture))[0][0]
    assert frame.dtype == np.uint8 and frame.shape == (256, 256, 3) and (frame == 204).all()


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (Counting, r"Counting cannot be filmed: its render\(\) gave None"),
        (Fading(), "already built needs that mode"),
        (rendering(lambda self: "text"), "gave 'text', not a picture"),
        (rendering(lambda self: np.zeros((3, 9, 9))), r"shape \(3, 9, 9\)"),
        (lambda: gym.vector.SyncVectorEnv([Fading]), "vector env"),
    ],
)
def test_an_env_that_cannot_render_gets_the_repair(agent, env, words):
    with pytest.raises(canter.CanterError, match=words):
        canter.watch(agent, env, out="agent.mp4")
    with pytest.raises(canter.CanterError, match=words):
        video.refuse_unless_recordable([EnvRecipe(env)])
    assert not list(Path().iterdir())


def test_a_failure_leaves_the_old_file_and_nothing_else(agent, monkeypatch):
    Path("agent.mp4").write_text("old")
    breaking = rendering(lambda self: [Fading.render(self)][self.time // 2])
    with pytest.raises(IndexError):
        canter.watch(agent, breaking, out="agent.mp4")
    monkeypatch.setattr(video_file, "_MP4", ("-vcodec", "absent", "-f", "mp4"))
    with pytest.raises(canter.StorageError, match="absent"):
        canter.watch(agent, Fading, out="agent.mp4")
    assert [file.read_text() for file in Path().iterdir()] == ["old"]


def test_mistakes_are_explained(agent, monkeypatch, capsys):
    agent.save("own.safetensors")
    assert main(["watch", "own.safetensors"]) == 2
    assert "--env file.py:Fading" in capsys.readouterr().err
    assert main(["watch", "own.safetensors", "--out", "own.safetensors"]) == 2
    assert "ends in .mp4 or .gif" in capsys.readouterr().err
    other = type("Other", (Counting,), {})(actions=spaces.Discrete(3))
    with pytest.raises(canter.CanterError, match="cannot act in"):
        canter.watch(agent, other, out="agent.mp4")
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(canter.CanterError, match="video extra"):
        video.refuse_unless_recordable([EnvRecipe(Fading)])
