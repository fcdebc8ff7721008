"""Several seeds side by side."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from faulty import family

import canter
from canter.cli.main import main
from canter.training.options import RunOptions
from canter.training.seeds import benches
from canter.training.seeds.mirror import Mirror
from toys import Counting, quiet_run, table, tiny, trained, weights

FLAT = tiny(canter.DQN, hidden=())


def test_each_seed_equals_the_single_run_and_one_failure_loses_no_other():
    class Unlucky(Counting):
        def step(self, action):
            if self.seeds[0] == unlucky:
                raise ArithmeticError("the simulator broke")
            return super().step(action)

    with quiet_run(FLAT, Counting, seed=4) as run:
        [[unlucky]] = run.call("seeds")
    with pytest.warns(UserWarning, match=r"(?s)Seed 4 failed: ArithmeticError.*in step"):
        result = canter.train_seeds(FLAT, Unlucky, steps=64, seeds=[4, 7], progress=False)
    assert (list(result.failures), result.evaluations[7].mean) == ([4], 3)
    assert np.array_equal(weights(result.agents[7]), weights(trained(FLAT, Counting, seed=7)))
    assert not family() and not list(Path().iterdir())


def test_seeds_save_on_a_signal_and_resume(capsys):
    command = "train dqn CartPole-v1 --steps 1e7 --hidden 4 --seed 5 --seeds 2 --parallel 1 --out s"
    with subprocess.Popen([sys.executable, "-m", "canter", *command.split()]) as process:
        while process.poll() is None and not Path("s/seed-5/config.toml").exists():
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM
    step = canter.load("s/seed-5").step
    assert not list(Path("s/seed-6").iterdir())
    assert main(["resume", "s", "--steps", str(step + 300), "--no-progress"]) == 0
    assert "Over 2 seeds: mean" in capsys.readouterr().out
    rows = [(row["seed"], row["steps"]) for row in table("s/summary.csv")]
    assert rows == [("5", str(step + 300)), ("6", str(step + 300))]


def test_a_mistake_is_reported_once_and_leaves_nothing(capsys):
    assert main(["train", "sac", "CartPole-v1", "--seeds", "50"]) == 2
    assert capsys.readouterr().err.count("needs Box actions") == 1
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("env", "keywords", "words"),
    [
        (Counting(), {"seeds": 2}, "already built"),
        (Counting, {"seeds": 0}, "seeds must be"),
        (Counting, {"seeds": [1, 1]}, "none twice"),
        (Counting, {"seeds": [1], "seed": 2}, "seed has no effect"),
        (Counting, {"seeds": 2, "out": ".."}, "not by seeds"),
    ],
)
def test_bad_seeds_are_refused(env, keywords, words):
    with pytest.raises(canter.CanterError, match=words):
        canter.train_seeds(FLAT, env, steps=9, **keywords)


@pytest.mark.parametrize(
    ("options", "runs", "gpus", "cores"),
    [
        ({}, 9, [], [[2], [3], [5], [7], [8]]),
        ({}, 2, [], [[2, 3], [5, 7, 8]]),
        ({"actors": 1}, 9, [], [[2, 3], [5, 7, 8]]),
        ({"workers": 8}, 9, [], [[2, 3, 5, 7, 8]]),
        ({}, 9, ["1", "3"], [[2, 3], [5, 7, 8]]),
    ],
)
def test_runs_share_out_the_cores_and_gpus(options, runs, gpus, cores, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {2, 3, 5, 7, 8}, raising=False)
    monkeypatch.setattr(benches, "_gpus", lambda: gpus)
    for name in "NPROC", "PJRT_NPROC":
        monkeypatch.delenv(name, raising=False)
    found = benches.benches(RunOptions(**options), runs, None)
    assert [bench.place._cores for bench in found] == cores
    assert [x for bench in found if (x := bench.variables.get("CUDA_VISIBLE_DEVICES"))] == gpus
    assert {bench.variables["PJRT_NPROC"] for bench in found} == {"5"}


def test_a_mirrored_folder_resumes():
    mirror = Mirror(Path("far"))
    with quiet_run(FLAT, "CartPole-v1", 90, out="far") as far:
        for _ in range(3):
            far.advance(20)
            far.checkpoint()
            mirror.changes().apply(Path("near"))
        far.advance(30)
        assert mirror.changes() == ({}, [])
    shutil.rmtree("far")
    with quiet_run(FLAT, "CartPole-v1", 90, out="near") as near:
        assert near.step == 60
        near.advance(30)
    assert np.array_equal(weights(near.agent), weights(far.agent))
    assert len(list(Path("near/checkpoint").glob("rows-*"))) == 1
