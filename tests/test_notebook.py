"""Training in a notebook, and a video of each evaluation."""

import sys
import types
from pathlib import Path

import pytest
from faulty import family

import canter
from toys import Counting, quiet_run, tiny

FLAT = tiny(canter.DQN, hidden=())


def test_progress_is_one_output_that_is_updated(monkeypatch, capsys):
    shown, updates = [], []

    def display(bundle, **_):
        shown.append(bundle)
        return types.SimpleNamespace(update=lambda bundle, **_: updates.append(bundle))

    shell = types.SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    canter.train(FLAT, [canter.Task(Counting, name="<b>")], steps=40)
    assert len(shown) == 1 and "40 of 40 steps" in updates[-1]["text/plain"]
    assert "&lt;b&gt;" in updates[-1]["text/html"] and not capsys.readouterr().err


def test_an_interrupted_train_keeps_its_agent():
    class Stopped(Counting):
        def step(self, action):
            if self.total == 30:
                raise KeyboardInterrupt
            return super().step(action)

    with pytest.raises(KeyboardInterrupt, match="interrupted_agent"):
        canter.train(FLAT, Stopped, steps=99, progress=False)
    assert canter.interrupted_agent().step == 30


def test_each_evaluation_is_filmed():
    keywords = {"out": "run", "eval_every": 20, "eval_episodes": 1, "max_episode_steps": 3}
    with quiet_run(tiny(canter.PPO, rollout=2), "canter/Arm-v0", 40, video=True, **keywords) as run:
        run.advance(40)
    files = sorted(Path("run/videos").iterdir())
    assert [file.name for file in files] == ["0000000020.mp4", "0000000040.mp4"]
    assert all(file.read_bytes()[4:8] == b"ftyp" for file in files) and not family()
    with pytest.raises(canter.CanterError, match="so it needs both"):
        quiet_run(FLAT, Counting, video=True)
