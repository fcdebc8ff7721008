"""Envs in workers give the same results, and their faults are met."""

import os
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from faulty import Global, Lonely, Numbered, audit, family

import canter
from canter.cli.main import main
from canter.envs.seeding import Streams
from toys import ROOT, Counting, quiet_run, table, tiny, weights

FLAT = tiny(canter.DQN, hidden=())
ARMS = [
    canter.Task("canter/Arm-v0", env_args={"observation": "goal", "reward": "sparse", "joints": x})
    for x in (2, 3)
]


@pytest.fixture(autouse=True)
def no_process_remains():
    yield
    assert not family()


def outcome(algorithm, env, out, **keywords):
    keywords = {"envs": 3, "max_episode_steps": 7, "eval_every": 200, "eval_episodes": 2} | keywords
    with quiet_run(algorithm, env, 200, out=out, **keywords) as run:
        run.advance(41)
        assert run.step == 41
        run.advance(200)
    episodes = [(row["r"], row["l"]) for row in table(f"{out}/monitor.csv")]
    return weights(run.agent).tolist(), episodes, run.evaluation


@pytest.mark.parametrize(
    ("algorithm", "env", "keywords"),
    [
        (tiny(canter.PPO), Global, {}),
        (FLAT, "Taxi-v4", {"threads": True}),
        (tiny(canter.DDPG, hindsight=True), ARMS, {"workers": 3, "envs": 2}),
    ],
    ids=["global generators", "threads and masks", "tasks and hindsight"],
)
def test_workers_change_no_result(algorithm, env, keywords):
    alone = outcome(algorithm, env, "alone", envs=keywords.get("envs", 3))
    assert outcome(algorithm, env, "workers", **{"workers": 2} | keywords) == alone


def test_a_run_resumes_exactly_with_other_workers():
    keywords = {"envs": 3, "max_episode_steps": 7}
    with quiet_run(FLAT, Global, 90, **keywords) as whole:
        whole.advance(90)
    for workers, steps in (2, 31), (0, 30), (1, 29):
        with quiet_run(FLAT, Global, 90, out="run", workers=workers, **keywords) as run:
            run.advance(steps)
    assert np.array_equal(weights(run.agent), weights(whole.agent))


def test_an_env_that_draws_in_some_steps_gets_fresh_numbers_and_the_same_ones_anywhere():
    def drawn(restores):
        streams, draws = Streams(0), [random.random, random.gauss, float, random.gauss, float] * 30
        streams.call(random.random)
        return [streams.step(lambda draw: draw(), each, restores) for each in draws]

    before = random.getstate()
    numbers = drawn(restores=True)
    assert random.getstate() == before
    assert len(set(numbers) - {0}) == 90 and drawn(restores=False) == numbers


def test_each_process_builds_one_numbered_env_and_imports_no_jax():
    with quiet_run(FLAT, Lonely, 20, workers=2, eval_every=20, info_keys=("index",)) as run:
        assert run.call("index") == [0, 1]
        assert len({os.getpid(), *run.call("process")}) == 3
        assert run.call("has_jax") == [False, False]
        with pytest.raises(canter.CanterError, match="no method 'absent'"):
            run.call("absent")
        [*_, row] = run
    assert (row["eval/mean_reward"], row["rollout/index"], Lonely.built) == (5, 0.5, False)
    assert sorted(path.name for path in Path().glob("closed-*")) == [f"closed-{x}" for x in "012"]


def test_an_index_that_the_user_gives_stays():
    with quiet_run(FLAT, Numbered, envs=2, env_args={"index": 9}) as run:
        assert run.call("index") == [9, 9]


def test_an_env_may_be_annotated_with_names_that_only_type_checkers_import():
    def make(index: Absent = 0) -> Absent:  # noqa: F821
        return Numbered(index=index)

    with quiet_run(FLAT, make, envs=2) as run:
        assert run.call("index") == [0, 1]


def faulty_run(fault, where, always=False, **keywords):
    arguments = {"fault": fault, "where": where, "always": always}
    keywords = {
        "workers": 1,
        "envs": 2,
        "worker_timeout": 1.5 if fault == "hang" else 99,
    } | keywords
    return quiet_run(FLAT, Numbered, 60, env_args=arguments, **keywords)


@pytest.mark.parametrize("where", ["build", "reset", 3])
@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("raise", ArithmeticError, r"(?s)broke.*Worker 0 raised it.*in reach"),
        ("exit", canter.WorkerError, r"(?s)Worker 0 exited.*in reach"),
        ("hang", canter.WorkerError, r"(?s)Worker 0 gave no answer for 1.5 s.*in reach"),
    ],
)
def test_a_fault_is_an_error_that_names_the_worker_with_its_traceback(fault, kind, words, where):
    limit = 3 if fault == "raise" else 0  # an exception is never retried
    with pytest.raises(kind, match=words), faulty_run(fault, where, max_restarts=limit) as run:
        run.advance(60)


@pytest.mark.parametrize(("fault", "threads"), [("die", False), ("hang", True)])
def test_a_lost_worker_is_replaced_and_its_episodes_are_truncated(fault, threads):
    with faulty_run(fault, 8, workers=2, envs=4, threads=threads, out="run") as run:
        run.call("set_level", 4)
        seeds = run.call("seed")
        with pytest.warns(UserWarning, match=r"Worker 0 .* restarted \(1 of 3\)"):
            run.advance(60)
        assert run.call("level") == [4] * 4
        assert [x == y for x, y in zip(run.call("seed"), seeds, strict=True)] == [0, 0, 1, 1]
        now, is_terminal = audit(run)
    assert len(set(now[:, 0])) == 6
    assert np.array_equal(is_terminal, now[:, 2] == 4)
    assert {row["l"] for row in table("run/monitor.csv")} == {"5"}
    assert table("run/progress.csv")[-1]["time/restarts"] == "1"


def test_a_worker_that_has_several_tasks_is_replaced_for_them_all():
    with quiet_run(FLAT, [Numbered, Numbered], 60, workers=1, envs=2) as run:
        run.advance(9)
        assert run.call("index") == [0, 1, 2, 3]
        os.kill(run.call("process")[0], signal.SIGKILL)
        with pytest.warns(UserWarning, match="died of signal 9"):
            run.advance(60)
        assert len(set(audit(run)[0][:, 0])) == 8


def test_past_its_restarts_the_run_saves_and_fails(capsys):
    command = f"train dqn {ROOT}/tests/faulty.py:Numbered --steps 99 --workers 2 --eval-every 0"
    flags = "--max-restarts 1 --out run --env-arg fault=die --env-arg where=8 --env-arg always=true"
    with pytest.warns(UserWarning, match="status 77"):
        assert main(f"{command} {flags} --hidden 4".split()) == 1
    assert (
        "Worker 0 exited with status 77, in step(), and max_restarts=1" in capsys.readouterr().err
    )
    assert canter.load("run").step == 30
    with pytest.warns(UserWarning, match="was cut"):
        resumed = main(["resume", "run", "--env", command.split()[2], "--steps", "36"])
    assert (resumed, canter.load("run").step) == (0, 36)


def script(body):
    header = """
        import gymnasium as gym, canter
        class Own(gym.Wrapper):
            def __init__(self):
                super().__init__(gym.make("CartPole-v1"))
        def run(env, **more):
            return canter.Run(canter.DQN(hidden=()), env, steps=9, workers=1, eval_every=0, **more)
    """
    Path("script.py").write_text(textwrap.dedent(header) + textwrap.dedent(body))
    return [sys.executable, "script.py"]


def test_a_scripts_own_envs_reach_workers_and_only_its_import_needs_a_guard():
    command = script("""
        gym.register("Own-v0", "__main__:Own")
        gym.register("Imported-v0", "script:Own")
        with run([Own, "Own-v0", lambda: gym.make("Own-v0")]) as working:
            print(working.call("gravity"))
        run("Imported-v0")
    """)
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == "[9.8, 9.8, 9.8]\n"
    assert 'under `if __name__ == "__main__":`' in result.stderr


def test_nothing_outlives_a_parent_that_is_killed():
    """The worker is stuck where no Python thread can run, and has started a simulator."""
    command = script("""
        def stuck():
            import ctypes, subprocess
            print(subprocess.Popen(["sleep", "99"]).pid, flush=True)
            ctypes.PyDLL(None).sleep(99)
        run(stuck)
    """)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        simulator = int(parent.stdout.readline())
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
        assert parent.stdout.read() == b""  # it ends when the last that holds the pipe does
    assert len(children) == 2 and simulator in [child.pid for child in children]
    time.sleep(0.2)
    assert all(not child.is_running() or child.status() == "zombie" for child in children)


def with_a_lock(lock=threading.Lock()):  # noqa: B008
    return lambda: lock and Counting()


@pytest.mark.parametrize(
    ("env", "keywords", "words"),
    [
        (Counting(), {"workers": 1}, "already built"),
        (Counting, {"workers": 3, "envs": 2, "threads": True}, "more than the 2 envs"),
        (Counting, {"actors": 2, "envs": 3, "threads": True}, "multiple of 2"),
        (Counting, {"workers": 1, "actors": 1}, "either workers or actors"),
        (Counting, {"threads": True}, "threads has no effect"),
        (Counting, {"worker_timeout": 5}, "worker_timeout has no effect"),
        (Counting, {"cluster": "auto"}, "cluster has no effect"),
        (Counting, {"workers": 1, "cluster": "local"}, "address of a running Ray cluster"),
        (Counting, {"actors": 10_000}, "GB of memory"),
        (Counting, {"seeds": 2}, "train_seeds"),
        ("Absent-v0", {"workers": 1}, "Cannot make Absent-v0"),
        ("ALE/Pong-v5", {"workers": 1, "threads": True}, "already steps on threads"),
        (lambda: gym.make_vec("CartPole-v1"), {"workers": 1, "threads": True}, "is a vector env"),
        (lambda env=Counting(): env, {"workers": 2, "threads": True}, "same env"),  # noqa: B008
        (with_a_lock(), {"workers": 1}, "cannot be sent to another process"),
    ],
)
def test_what_cannot_work_is_refused(env, keywords, words):
    with pytest.raises(canter.CanterError, match=words):
        quiet_run(FLAT, env, **keywords)
