import json
import struct
import tomllib
from pathlib import Path

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import canter
from toys import Counting, quiet_run, table, tiny, trained


def events(folder):
    [file] = Path(folder).glob("events.out.tfevents.*")
    data = file.read_bytes()
    while data:
        [size] = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        yield from ((x.tag, event.step, x.simple_value) for x in event.summary.value)


def test_the_folder_holds_the_whole_run():
    keywords = {"log_every": 30, "eval_every": 60, "max_episode_steps": 10, "env_args": {"g": 2.0}}
    trained(tiny(canter.SAC), "Pendulum-v1", 120, out="run", **keywords)
    config = tomllib.loads(Path("run/config.toml").read_text())
    assert set(canter.SAC().as_dict()) < set(config)
    assert (config["algorithm"], config["env"], config["envs"]) == ("sac", "Pendulum-v1", 1)
    assert (config["buffer_size"], config["target_entropy"]) == (240, -1)
    assert (config["env_args"], config["versions"]["canter"]) == ({"g": 2.0}, canter.__version__)

    header, columns, *_ = Path("run/monitor.csv").read_text().splitlines()
    assert (json.loads(header[1:])["env_id"], columns) == ("Pendulum-v1", "r,l,t")
    returns = [float(row["r"]) for row in table("run/monitor.csv")]
    rows = table("run/progress.csv")
    assert [row["time/total_timesteps"] for row in rows] == ["30", "60", "90", "120"]
    assert float(rows[-1]["rollout/ep_rew_mean"]) == pytest.approx(np.mean(returns))
    for name in "train/critic_loss", *(f"time/{x}_seconds" for x in ("collect", "learn", "eval")):
        assert float(rows[-1][name]) > 0
    logged = [(step, value) for tag, step, value in events("run") if tag == "eval/mean_reward"]
    assert logged == [(30 * i + 30, np.float32(rows[i]["eval/mean_reward"])) for i in (1, 3)]


def test_rows_are_on_disk_as_they_happen():
    with quiet_run(tiny(canter.DQN), Counting, out="run", log_every=5) as run:
        run.advance(7)
        assert (len(table("run/monitor.csv")), len(table("run/progress.csv"))) == (2, 1)


def test_the_best_agent_keeps_its_own_step_and_statistics():
    declining = Counting(length=1, rewards=[1, 5, 2, 3])
    keywords = {"eval_env": declining, "eval_every": 20, "eval_episodes": 1, "out": "run"}
    trained(tiny(canter.DQN), Counting(), 80, **keywords)
    best, latest = canter.load("run/best.safetensors"), canter.load("run")
    assert (best.step, latest.step) == (40, 80)
    assert best.snapshot.scales.mean[0][1] < latest.snapshot.scales.mean[0][1]


def test_logged_values_become_columns():
    with quiet_run(tiny(canter.DQN), Counting, 30, log_every=10, out="run") as run:
        for _ in run:
            run.log("level", np.float32(run.step))
        for name, value in ("time/fps", 1), ("level", "high"):
            with pytest.raises(canter.CanterError):
                run.log(name, value)
    assert [row["level"] for row in table("run/progress.csv")] == ["", "10.0", "30.0"]


def test_a_users_text_stays_text(capsys):
    class Talkative(Counting):
        def step(self, action):
            return *super().step(action)[:4], {"note": '=1+1,"x"\ny', "cost": np.array([-2.5])}

    Talkative.__name__ = "[red]\x1b[2J"
    keywords = {"info_keys": ["note", "cost", "absent"], "out": "run", "progress": True}
    with quiet_run(tiny(canter.DQN), Talkative, 12, **keywords) as run:
        run.log("@sum", 1)
        rows = list(run)
    episode = table("run/monitor.csv")[0]
    assert (episode["note"], episode["cost"], episode["absent"]) == ('\'=1+1,"x"\ny', "-2.5", "")
    assert rows[-1]["rollout/cost"] == -2.5
    assert "'@sum" in table("run/progress.csv")[0]
    assert r"[red]\x1b[2J" in capsys.readouterr().err


def test_a_used_folder_is_refused_and_left_alone():
    trained(tiny(canter.DQN), Counting, out="run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    for out in "run/checkpoint", "run/config.toml", ".":
        with pytest.raises(canter.CanterError, match="already in use"):
            quiet_run(tiny(canter.DQN), Counting, out=out)
    assert {path: path.read_bytes() for path in Path("run").rglob("*.*")} == before
