"""The checkpoint's files: incremental, whole after any failure, and one run's alone."""

import contextlib
import errno
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboardX.proto.event_pb2 import Event

import canter
from canter.files import trees
from canter.replay import pieces
from canter.replay.pieces import Pieces, held, spans
from canter.replay.store import Store
from canter.replay.sum_tree import SumTree
from canter.spaces import Spaces
from canter.steps import Steps
from canter.training.keeping import keeper
from canter.training.keeping.checkpoint import Checkpoint
from toys import UNIT, Counting, Sampled, image, quiet_run, table, tiny, trained, weights

FLAT = tiny(canter.DQN, hidden=())
CART = "CartPole-v1"


def plain(value):
    return repr(trees.from_arrays(trees.to_arrays(value)))


@pytest.mark.parametrize(
    "value",
    [
        {"a": (1, [2.5, None, True]), 3: "x", "$": {"$": 2**100}},
        [np.float32(0.1), np.bool_(True), float("inf"), Path("a/b"), np.zeros((0, 2), np.int8)],
        {"a.b": np.arange(99.0), "a": {"b": np.arange(70, dtype=np.uint64)}},
        np.array([{"near": np.ones(80, np.float32)}, None]),
    ],
)
def test_data_comes_back_with_its_own_types(value):
    assert plain(value) == repr(value)


@given(
    lanes=st.integers(1, 3),
    capacity=st.integers(1, 40),
    growth=st.integers(0, 30),
    bursts=st.lists(st.integers(0, 30), min_size=1, max_size=8),
    smallest=st.sampled_from([1, 60, 10**6]),
    seed=st.integers(0, 99),
)
def test_listed_pieces_hold_exactly_the_stores_rows(
    lanes, capacity, growth, bursts, smallest, seed
):
    layout, rng, files = Spaces(UNIT, UNIT), np.random.default_rng(seed), {}
    store = Store(layout, capacity, lanes, {}, carries=2, carry_every=2)
    written = Pieces(store, {})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pieces, "_SMALLEST", smallest)
        for burst in bursts:
            for _ in range(burst):
                step = Steps.zeros(layout, 1, lanes, {})._replace(carry=rng.random((1, lanes, 2)))
                for column in step.reward, *step.observation, *step.next_observation:
                    column[...] = rng.random(column.shape)
                step.ended[...] = rng.random(lanes) < 0.3
                store.add(step)
            files |= dict(written.new())
            files = {piece.number: files[piece.number] for piece in written.listed}
    twin = Store(layout, capacity + growth, lanes, {}, carries=2, carry_every=2)
    read = Pieces(twin, {})
    read.restore(trees.from_arrays(trees.to_arrays(written.state())))
    for piece in read.listed:
        read.fill(piece, files[piece.number])
    ids = spans(*held(store))
    for name, column in store.columns().items():
        assert np.array_equal(column[ids % store.size], twin.columns()[name][ids % twin.size])
    ids = ids[store.keeps_carry(ids)]
    assert np.array_equal(store.carry_after(ids % store.size), twin.carry_after(ids % twin.size))
    assert len(twin) == len(store)


def test_a_rebuilt_tree_has_the_very_same_sums():
    rng, tree, twin = np.random.default_rng(0), SumTree(200_000), SumTree(200_000)
    for count in rng.integers(1, 300, 500):
        tree.set(rng.integers(0, 20_000, count), rng.random(count) ** 8)
    twin.leaves[:] = tree.leaves
    twin.rebuild()
    assert tree.totals == twin.totals
    assert all(map(np.array_equal, tree._levels, twin._levels, strict=True))


def row_files():
    return {file.name: file.stat() for file in Path("run/checkpoint").glob("rows-*")}


def test_only_new_rows_are_written_and_evicted_ones_are_dropped():
    algorithm = tiny(canter.DDPG, encoder="flat", buffer_size=1000, warmup=5000)
    with quiet_run(algorithm, lambda: Sampled(image(32, 32), length=99), 9000, out="run") as run:
        for _ in range(12):
            before = row_files()
            run.advance(256)
            run._checkpoint()
            after, replay = row_files(), run._learner.store.nbytes
            assert all(
                after[name].st_mtime_ns == before[name].st_mtime_ns
                for name in after.keys() & before
            )
            assert sum(after[name].st_size for name in after.keys() - before) < 0.6 * replay
            assert sum(each.st_size for each in after.values()) < 1.2 * replay


def test_checkpoints_come_by_the_clock_or_by_the_rows_and_change_nothing(monkeypatch):
    steps = []
    save = keeper.Keeper.save
    monkeypatch.setattr(
        keeper.Keeper, "save", lambda x: steps.append(x._learner.lanes.steps) or save(x)
    )
    never = trained(FLAT, CART, 30, out="never", checkpoint_every=0)
    assert steps == [0, 30]
    always = trained(FLAT, CART, 30, out="always", checkpoint_every=1e-9)
    assert set(steps) == set(range(31))
    steps.clear()
    monkeypatch.setattr(keeper, "_LEAST_NEW_BYTES", 0)
    by_rows = trained(FLAT, CART, 30, out="rows")
    assert steps[:3] == [0, 10, 20]  # 15% of 61 rows
    assert np.array_equal(weights(never), weights(always))
    assert np.array_equal(weights(never), weights(by_rows))


def test_a_kill_at_any_operation_on_a_file_leaves_a_whole_checkpoint(monkeypatch):
    """The folder is copied before each rename and removal, and halfway through each write."""
    copies = []

    def copying(function, halfway=False):
        def copy_and_call(path, *args, **kwargs):
            if halfway:
                function(path, args[0][: len(args[0]) // 2])
            copies.append(shutil.copytree("run", f"copy{len(copies)}"))
            return function(path, *args, **kwargs)

        return copy_and_call

    monkeypatch.setattr(pieces, "_SMALLEST", 100)
    algorithm = tiny(canter.DQN, hidden=(), buffer_size=12)
    with quiet_run(algorithm, CART, 60, out="run") as run:
        run.advance(20)
        run._checkpoint()
        run.advance(9)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", copying(Path.write_bytes, halfway=True))
            for name in "replace", "unlink":
                patch.setattr(Path, name, copying(getattr(Path, name)))
            run._checkpoint()
        run.advance(60)
    found = set()
    for copy in copies:
        with quiet_run(algorithm, CART, 60, out=copy) as resumed:
            found.add(resumed.step)
            resumed.advance(60)
        assert np.array_equal(weights(resumed.agent), weights(run.agent))
        assert not list(Path(copy).rglob(".*"))
    assert found == {20, 29}


@pytest.mark.parametrize("failing", ["rows-", ".state", ".agent"])
def test_a_full_disk_stops_the_run_and_keeps_the_last_checkpoint(failing, monkeypatch):
    write = Path.write_bytes

    def fill_up(path, data):
        if path.name.startswith(failing):
            write(path, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    with quiet_run(FLAT, CART, 60, out="run", checkpoint_every=1e-9) as run:
        run.advance(20)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", fill_up)
            with pytest.raises(canter.StorageError, match=r"disk is full.*checkpoint_replay=False"):
                run.advance(20)
        with pytest.raises(canter.CanterError, match="has failed"):
            run.advance(1)
    with quiet_run(FLAT, CART, 60, out="run") as run:
        assert run.step == 20 + (failing == ".agent")
    assert canter.load("run").step == run.step


def test_a_loss_that_is_not_finite_never_reaches_the_checkpoint():
    algorithm = tiny(canter.DDPG, optimizer="sgd", lr=1e30)
    with pytest.raises(canter.DivergedError, match=r"step 9: \w+_loss is NaN"):
        trained(algorithm, "Pendulum-v1", out="run", checkpoint_every=1e-9)
    state = Checkpoint(Path("run/checkpoint")).read()
    assert state["env"]["steps"] >= 8
    assert not any(np.isnan(array).any() for array in state["learner"]["arrays"].values())
    assert np.isfinite(weights(canter.load("run"))).all()


def scalars(folder):
    [file] = Path(folder).glob("events.*")
    data, found = file.read_bytes(), []
    while data:
        [size] = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        found += [event.step for value in event.summary.value if value.tag == "time/episodes"]
    return found


def test_logs_have_no_gap_and_no_repeated_row():
    for stop in 13, 27, 50:
        with quiet_run(FLAT, CART, 50, out="run", log_every=10, max_episode_steps=4) as run:
            run.advance(stop - run.step)
            run.log("stop", stop)
        for name in ("progress.csv", "monitor.csv") * (stop < 50):
            with Path("run", name).open("a") as file:
                file.write("1,2")  # as a kill in mid-line leaves it
    rows, episodes = table("run/progress.csv"), table("run/monitor.csv")
    assert (
        [int(row["time/total_timesteps"]) for row in rows] == scalars("run") == [10, 20, 30, 40, 50]
    )
    assert [row["stop"] for row in rows] == ["", "13.0", "27.0", "27.0", "50.0"]
    assert [row["l"] for row in episodes] == ["4"] * 12
    for series in [row["t"] for row in episodes], [row["time/time_elapsed"] for row in rows]:
        assert sorted(series, key=float) == series


def test_two_runs_cannot_share_a_folder():
    with quiet_run(FLAT, CART, out="run") as run:
        with pytest.raises(canter.CanterError, match="still training"):
            quiet_run(FLAT, CART, out="run")
        run.advance(10)
    Path("run").rename("moved")
    with quiet_run(FLAT, CART, out="moved") as run:
        assert run.step == 10


def test_sigusr1_writes_a_checkpoint_and_training_goes_on():
    class Signals(Counting):
        def step(self, action):
            if self.total == 11:
                os.kill(os.getpid(), signal.SIGUSR1)
            return super().step(action)

    before = signal.getsignal(signal.SIGUSR1)
    with quiet_run(FLAT, Signals, out="run") as run:
        run.advance(30)
        assert (run.step, Checkpoint(Path("run/checkpoint")).read()["env"]["steps"]) == (30, 12)
    assert signal.getsignal(signal.SIGUSR1) is before


def test_the_same_command_finishes_a_run_after_sigkill_and_sigterm():
    command = f"train dqn {CART} --steps 6000 --hidden 8 --checkpoint-every 0.02 --eval-every 0"

    def start(out):
        words = [sys.executable, "-m", "canter", *command.split(), "--out", out]
        return subprocess.Popen(words, stderr=subprocess.PIPE, text=True)

    def rows():
        with contextlib.suppress(OSError):
            return len(table("run/progress.csv"))
        return 0

    with start("whole") as whole:
        for number, least in (signal.SIGKILL, 2), (signal.SIGTERM, 4):
            with start("run") as process:
                while rows() < least and process.poll() is None:
                    time.sleep(0.002)
                process.send_signal(number)
                process.communicate()
            assert process.returncode == (-9 if number == signal.SIGKILL else 143)
        with start("run") as process:
            assert "Resuming" in process.communicate()[1]
        whole.communicate()
    assert (process.returncode, whole.returncode) == (0, 0)
    assert np.array_equal(weights(canter.load("run")), weights(canter.load("whole")))
    episodes = [[(x["r"], x["l"]) for x in table(f"{out}/monitor.csv")] for out in ("run", "whole")]
    assert episodes[0] == episodes[1]
