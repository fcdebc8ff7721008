"""Workers, actors and seeds on a real Ray cluster. Run as a script, this file is that session."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from faulty import audit
from loopback import two_nodes

import canter
from toys import quiet_run, tiny, trained, weights

FLAT = tiny(canter.DQN, hidden=(), train_every=1)
SIMULATOR = """
def make(index):
    from neighbour import Numbered
    return Numbered(index)
"""


def test_a_cluster_of_two_nodes():
    subprocess.run([sys.executable, __file__], check=True, timeout=400)


def test_an_address_that_no_cluster_has_is_refused():
    with socket.socket() as unused, pytest.raises(canter.CanterError, match="Canter starts none"):
        unused.bind(("127.0.0.1", 0))
        quiet_run(FLAT, "CartPole-v1", workers=1, cluster=f"127.0.0.1:{unused.getsockname()[1]}")


def workers_equal_one_process(address):
    alone = trained(FLAT, "CartPole-v1", envs=3)
    spread = trained(FLAT, "CartPole-v1", envs=3, workers=2, cluster=address)
    assert np.array_equal(weights(alone), weights(spread))


def a_seeds_folder_comes_back(address):
    result = canter.train_seeds(
        FLAT, "CartPole-v1", steps=64, seeds=[3], out="seeds", cluster=address, progress=False
    )
    alone = trained(FLAT, "CartPole-v1", seed=3)
    assert np.array_equal(weights(result.agents[3]), weights(alone))
    with canter.Run(FLAT, "CartPole-v1", steps=99, seed=3, out="seeds/seed-3") as resumed:
        assert resumed.step == 64


def actors_outlive_a_node(address, cluster, second):
    Path("own").mkdir()
    Path("own/simulator.py").write_text(SIMULATOR)
    shutil.copy(Path(__file__).with_name("faulty.py"), "own/neighbour.py")
    with quiet_run(FLAT, "own/simulator.py:make", 400, actors=2, cluster=address) as run:
        shutil.rmtree("own")  # so that the nodes cannot be reading it
        run.advance(100)
        raylet = second.all_processes["raylet"][0].process.pid
        on_second = {x.pid for x in psutil.Process(raylet).children(recursive=True)}
        [on_head] = set(run.call("process")) - on_second
        os.kill(on_head, signal.SIGKILL)
        cluster.remove_node(second, allow_graceful=False)
        with pytest.warns(UserWarning, match="was lost by Ray"):
            run.advance(100)
            while len(set(run.call("process")) & on_second):
                run.advance(1)
            run.advance(400)
        assert len(set(audit(run)[0][:, 0])) == 4


if __name__ == "__main__":
    with two_nodes() as (cluster, second):
        workers_equal_one_process(cluster.address)
        a_seeds_folder_comes_back(cluster.address)
        actors_outlive_a_node(cluster.address, cluster, second)
