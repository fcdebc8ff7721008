import dataclasses
import json
import os
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import canter
from canter.cli.main import main
from canter.training.options import RunOptions
from toys import ALGORITHMS, ROOT, Counting, table, tiny, trained, weights

SMALL = "--steps 60 --hidden 8 8 --batch-size 8 --eval-episodes 2 --max-episode-steps 10"
OWN_CODE = """
import equinox, optax, toys

def make(length=3, label=None):
    print("building", label)
    return toys.Counting(length)

def network(inputs, key):
    return equinox.nn.Linear(inputs, 4, key=key)

lion = optax.lion(1e-3)
"""


def cli(line):
    try:
        return main(line.split())
    except SystemExit as stop:
        return stop.code


def config(folder):
    """Less the record of which settings were automatic."""
    return tomllib.loads(Path(folder, "config.toml").read_text()) | {"origin": None}


def test_train_then_eval(capfd):
    assert cli(f"train sac Pendulum-v1 {SMALL} --env-arg g=2") == 0
    out, err = capfd.readouterr()
    assert out.startswith("Mean return -")
    assert "60 of 60 steps" in err
    assert "\x1b" not in err
    assert cli("eval runs/Pendulum-v1-sac-1 --episodes 3 --json") == 0
    agent = canter.load("runs/Pendulum-v1-sac-1")
    built = gym.make("Pendulum-v1", max_episode_steps=10, g=2)
    expected = canter.evaluate(agent, built, episodes=3)
    keys = "mean", "returns", "lengths", "success_rate"
    assert json.loads(capfd.readouterr().out) == {key: getattr(expected, key) for key in keys}


def test_a_runs_config_repeats_it_and_flags_override_it():
    flags = "--paper --warmup 9 --max-grad-norm none --dueling --seed 3 --info-keys a b"
    assert cli(f"train dqn CartPole-v1 {SMALL} {flags} --env-arg sutton_barto_reward=true") == 0
    first, second, third = (f"runs/CartPole-v1-dqn-{n}" for n in (1, 2, 3))
    assert cli(f"train --config {first}/config.toml") == 0
    assert config(first) == config(second)
    assert (weights(canter.load(first)) == weights(canter.load(second))).all()
    assert canter.load(first).algorithm == canter.DQN.paper(
        hidden=(8, 8), batch_size=8, warmup=9, max_grad_norm=None, dueling=True, precision="float32"
    )
    assert cli(f"train dqn --config {first}/config.toml --steps 1e2 --no-dueling --seed=0") == 0
    assert config(third) == config(first) | {"steps": 100, "dueling": False, "seed": 0}


def test_a_new_process_repeats_a_run_whose_env_uses_the_global_generator():
    Path("noisy.py").write_text(
        f"import sys, numpy; sys.path.append({str(ROOT / 'tests')!r}); import toys\n"
        "def make(): return toys.Sampled(pay=lambda *_: numpy.random.normal())"
    )
    line = f"train sac noisy.py:make {SMALL} --out"
    subprocess.run([sys.executable, "-m", "canter", *line.split(), "there"], check=True)
    assert cli(f"{line} here") == 0
    assert (weights(canter.load("here")) == weights(canter.load("there"))).all()


def test_a_config_as_people_save_it():
    lines = ["\ufeffsteps = 6e1", "batch-size = 8", "hidden = [8]", "paper = true", "warmup = 1_0"]
    Path("mine.toml").write_bytes("\r\n".join(lines).encode())
    assert cli("train dqn CartPole-v1 --config mine.toml --out run") == 0
    found = config("run")
    assert [found[key] for key in ("steps", "batch_size", "warmup", "double")] == [60, 8, 10, False]


def test_env_arguments_keep_their_types_through_a_config_and_an_agent():
    Path("typed.py").write_text(
        "import toys\nseen = []\ndef make(**given):\n seen.append(given)\n return toys.Counting()"
    )
    given = {"a": (1, 2), "b": None, "c": "none", "d": {1: [2.5]}, "e": np.ones(2), "f": Path("x")}
    trained(tiny(canter.DQN), "typed.py:make", env_args=given, out="run")
    assert cli("train --config run/config.toml") == cli("eval run --env typed.py:make") == 0
    seen = [repr(sorted(each.items())) for each in canter.user_code.find("typed.py:seen")]
    assert seen == [repr(sorted(given.items()))] * 3


def test_a_users_own_code_is_named_again_and_never_run_unasked(capfd):
    Path("own.py").write_text(OWN_CODE)
    Path("copy.py").write_text((ROOT / "src/canter/algorithms/dqn.py").read_text())
    code = "--encoder own.py:network --optimizer own.py:lion --env-arg length=4 --env-arg label=x"
    assert cli(f"train copy.py:DQN own.py:make {SMALL} {code} --out run") == 0
    assert cli("train --config run/config.toml --out again") == 0
    capfd.readouterr()
    flags = "--json"
    for missing in "--algorithm copy.py:DQN", "--encoder own.py:network", "--env own.py:make":
        assert cli(f"eval run {flags}") == 2
        out, err = capfd.readouterr()
        assert missing.split()[0] in err
        assert "building" not in out + err
        flags += f" {missing}"
    assert cli(f"eval run {flags}") == 0
    out, err = capfd.readouterr()
    assert (json.loads(out)["mean"], "building x" in err) == (4, True)


def test_a_config_from_python_asks_for_what_a_file_cannot_hold(capsys):
    trained(tiny(canter.DQN), Counting, env_args={"rewards": range(3)}, out="run")
    assert cli("train --config run/config.toml") == 2
    assert "env" in capsys.readouterr().err
    toys = f"{ROOT}/tests/toys.py:Counting"
    assert main(["train", "dqn", toys, "--config", "run/config.toml"]) == 2
    assert "rewards was an object" in capsys.readouterr().err
    assert main(["train", "dqn", toys, "--config", "run/config.toml", "--env-arg=rewards=[1]"]) == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "usage"),
        ("trian", "Did you mean 'train'"),
        ("train", "Name the algorithm"),
        ("train sac", "Name the env"),
        ("train sca Pendulum-v1", "Did you mean 'sac'"),
        ("train sac Pendlum-v1", "Did you mean: `Pendulum`"),
        ("train sac Pendulum-v9", "v1"),
        ("train sac CartPole-v1", "Use DQN or PPO"),
        ("train sac Pendulum-v1 --gama 0.9", "--gamma"),
        ("train sac Pendulum-v1 --gamma 2", "gamma must be a number from 0 up to 1"),
        ("train sac Pendulum-v1 --steps many", "--steps"),
        ("train sac Pendulum-v1 --steps 0", "steps must be"),
        ("train ppo Pendulum-v1 --tau 0.1", "--tau"),
        ("train sac Pendulum-v1 --env-arg g", "KEY=VALUE"),
        ("train sac Pendulum-v1 --env-arg gravity=1", "gravity"),
        ("train sac Pendulum-v1 --config absent.toml", "absent.toml"),
        ("train sac Pendulum-v1 --config broken.toml", "line 1"),
        ("train sac Pendulum-v1 --config misspelt.toml", "Did you mean 'gamma'"),
        ("train sac Pendulum-v1 --out .", "already in use"),
        ("train sac broken.py", "broken.py:Name"),
        ("train sac broken.py:Env", "line 2"),
        ("eval nowhere", "no agent at nowhere"),
    ],
)
def test_a_mistake_exits_2_with_its_repair_and_leaves_nothing(line, message, capsys):
    Path("broken.toml").write_text("gamma 0.9")
    Path("broken.py").write_text("import os\nclass Env(")
    Path("misspelt.toml").write_text("gama = 0.9")
    assert cli(line) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert not out
    assert not Path("runs").exists()


def test_divergence_exits_1(capsys):
    assert cli(f"train sac Pendulum-v1 {SMALL} --optimizer sgd --lr 1e30") == 1
    assert "diverged" in capsys.readouterr().err


@pytest.mark.parametrize("cls", ALGORITHMS)
def test_help_lists_every_setting_and_keyword(cls, capsys):
    assert cli(f"train {cls.__name__.lower()} --help") == 0
    text = capsys.readouterr().out
    for field in dataclasses.fields(cls) + dataclasses.fields(RunOptions):
        assert f"--{field.name.replace('_', '-').replace('env-args', 'env-arg')}" in text


@pytest.mark.parametrize(
    "line",
    [
        "--help",
        "train --help",
        "train sac --help",
        "eval --help",
        "train sac Pendulum-v1 --gamma 2",
        "train sac Pendlum-v1",
        "train sac CartPole-v1",
    ],
)
def test_help_and_mistakes_do_not_import_jax(line):
    command = [sys.executable, "-X", "importtime", "-m", "canter", *line.split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == (0 if "help" in line else 2)
    assert "canter.cli.main" in result.stderr
    assert " jax" not in result.stderr


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send these to one process")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_sets_the_exit_status(number):
    line = "train dqn CartPole-v1 --steps 1e8 --warmup 10 --hidden 8 --log-every 200 --out run"
    command = [sys.executable, "-m", "canter", *line.split()]
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a child inherits "ignore"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        signal.signal(signal.SIGINT, before)
        while not Path("run/progress.csv").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(number)
        _, err = process.communicate(timeout=120)
    assert process.returncode == 128 + number
    assert "Saved in run" in err
    assert "Traceback" not in err
    assert canter.load("run").step == int(table("run/progress.csv")[-1]["time/total_timesteps"])
