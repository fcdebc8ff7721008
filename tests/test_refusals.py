"""Folders and files that must be refused, by name, and left as they were."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from gymnasium import spaces

import canter
from canter.cli.main import main
from canter.files import trees
from canter.training import limits
from canter.training.keeping import checkpoint
from toys import ROOT, Sampled, image, quiet_run, tiny, trained, weights

FLAT, CART = tiny(canter.DQN, hidden=()), "CartPole-v1"
ENV_FILE = """
import gymnasium, pathlib
pathlib.Path("ran").touch()
def Cart(): return gymnasium.make("CartPole-v1")
def network(inputs, key):
    import equinox
    return equinox.nn.Linear(inputs, 2, key=key)
"""
SMALL = "--steps 20 --hidden 4 --batch-size 4 --eval-every 0 --out run"


def contents(folder="run"):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    trained(FLAT, CART, 40, out=folder)
    return folder


@pytest.fixture
def run(template):
    return Path(shutil.copytree(template, "run"))


@pytest.mark.parametrize(
    ("algorithm", "env", "keywords", "message"),
    [
        (tiny(canter.DQN, hidden=(), lr=0.5), CART, {}, "lr is 0.001 there and 0.5 here"),
        (canter.DQN(hidden=(), batch_size=8), CART, {}, "warmup is 8 there and 20 here"),
        (tiny(canter.PPO), CART, {}, ": algorithm is dqn there and ppo here. Give"),
        (FLAT, "Acrobot-v1", {}, "env is CartPole-v1 there and Acrobot-v1 here"),
        (FLAT, [CART], {}, "env is CartPole-v1 there and not given here"),
        (FLAT, CART, {"seed": 1, "envs": 2}, "seed is 0 there and 1 here; envs is 1 there"),
        (FLAT, CART, {"env_args": {"sutton_barto_reward": True}}, "sutton_barto_reward is not"),
        (FLAT, CART, {"steps": 30}, "already taken 40 steps"),
    ],
)
def test_another_run_is_refused_with_the_differences(run, algorithm, env, keywords, message):
    before = contents()
    with pytest.raises(canter.CanterError, match=message):
        quiet_run(algorithm, env, **{"steps": 40, "out": run} | keywords)
    assert contents() == before


def test_an_env_of_the_same_name_with_other_spaces_is_refused():
    trained(FLAT, lambda: Sampled(actions=spaces.Discrete(2)), 16, out="run")
    with pytest.raises(canter.CanterError, match=r"cannot go on in <lambda>: the action space is"):
        quiet_run(FLAT, lambda: Sampled(actions=spaces.Discrete(3)), 16, out="run")


def test_a_run_without_its_checkpoint_is_never_overwritten(run):
    Path("run/checkpoint/state.safetensors").unlink()
    before = contents()
    with pytest.raises(canter.CanterError, match=r"Cannot read .*state\.safetensors"):
        quiet_run(FLAT, CART, 40, out=run)
    assert contents() == before
    shutil.rmtree("run/checkpoint")
    with pytest.raises(canter.CanterError, match=r"no checkpoint to resume.*start_from"):
        quiet_run(FLAT, CART, 40, out=run)


def test_a_folder_left_by_a_kill_before_the_first_step_is_taken_again(run):
    for name in "config.toml", "agent.safetensors", "progress.csv":
        (run / name).unlink()
    assert trained(tiny(canter.DQN, hidden=(2,)), CART, 12, out=run).step == 12


def described(change):
    def damage(file):
        with safetensors.safe_open(file, "numpy") as stored:
            [(key, text)] = stored.metadata().items()
        description = json.loads(text)
        change(description)
        safetensors.numpy.save_file(
            safetensors.numpy.load_file(file), file, {key: json.dumps(description)}
        )

    return damage


def rewritten(change):
    return lambda file: file.write_bytes(change(file.read_bytes()))


DAMAGE = {
    "empty": rewritten(lambda data: b""),
    "truncated": rewritten(lambda data: data[:-9]),
    "one bit": rewritten(lambda data: data[:-30] + bytes([data[-30] ^ 1]) + data[-29:]),
    "huge header": rewritten(lambda data: (2**60).to_bytes(8, "little") + data[8:]),
    "pickle": rewritten(lambda data: pickle.dumps({"weights": 1})),
    "foreign": rewritten(lambda data: safetensors.numpy.save({"x": np.ones(1)})),
    "newer": described(lambda description: description.update(format=99)),
}


@pytest.mark.parametrize("name", ["agent", "checkpoint/state", "checkpoint/rows-*"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named(run, name, damage):
    [file] = run.glob(f"{name}.safetensors")
    DAMAGE[damage](file)
    before, cause = contents(), "has format 99, from a newer" if damage == "newer" else "is damaged"
    with pytest.raises(canter.CanterError, match=f"{file.name} {cause}"):
        canter.load(run) if name == "agent" else quiet_run(FLAT, CART, 40, out=run)
    assert contents() == before


BOX = {"low": 0, "high": 1, "dtype": "float32"}


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x["settings"].update(hidden=[10**9, 10**9]),
        lambda x: x["settings"].update(hidden=[1] * 10**5),
        lambda x: x["settings"].update(memory="lstm", memory_size=10**6),
        lambda x: x.update(observation_space={"Box": BOX | {"shape": [10**6, 10**6]}}),
        lambda x: x.update(observation_space={"MultiBinary": 10**12}),
        lambda x: x.update(action_space={"Discrete": {"n": 2 * 10**9}}),
        lambda x: x.update(observation_space={"Box": "wide"}),
        lambda x: x.update(settings=[1], envs=None),
        lambda x: x.update(algorithm="os:system"),
    ],
)
def test_an_agent_that_claims_absurd_things_is_refused_before_they_are_built(run, change):
    described(change)(run / "agent.safetensors")
    with pytest.raises(canter.CanterError, match=r"agent\.safetensors"):
        canter.load(run)


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (
            canter.DQN(buffer_size=10**6),
            r"replay of 1,000,000 steps .* needs 30\.0 GB.*buffer_size",
        ),
        (canter.PPO(rollout=10**5), "A rollout of 100,000 steps.*--rollout"),
        (canter.DQN(batch_size=10**6), "A batch of.*--batch-size"),
        (canter.DQN(hidden=(10**5, 10**5)), "more than fit in memory.*hidden"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused_up_front(algorithm, message, monkeypatch):
    monkeypatch.setattr(limits.psutil, "virtual_memory", lambda: type("M", (), {"total": 8e9}))
    with pytest.raises(canter.CanterError, match=message):
        quiet_run(
            algorithm, lambda: Sampled(image(100, 100, 3), spaces.Discrete(2)), 10**7, out="run"
        )
    assert not Path("run").exists()


def test_a_config_as_people_save_it_works():
    text = 'algorithm = "dqn"\nenv = "CartPole-v1"\nsteps = 2e1\nbuffer_size = 1_000\nhidden = []\n'
    Path("config.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert main(["train", "--config", "config.toml", "--eval-every", "0", "--out", "run"]) == 0
    agent = canter.load("run")
    assert (agent.step, agent.algorithm.buffer_size) == (20, 1000)


def test_resume_extends_a_run_and_says_so(run, capsys):
    assert main(["resume", "run", "--steps", "50"]) == 0
    assert "at step 40 of 50" in capsys.readouterr().err
    assert main(["resume", "run"]) == 0
    assert canter.load(run).step == 50
    assert main(["resume", "run", "--lr", "0.5"]) == 2
    assert "lr is 0.001 there and 0.5 here" in capsys.readouterr().err
    assert main(["resume", "nowhere"]) == 2


def test_resume_runs_no_code_that_the_folder_names_and_shows_how_to_name_it(capsys):
    Path("own.py").write_text(ENV_FILE)
    train = f"train dqn own.py:Cart --encoder own.py:network {SMALL}".split()
    assert main(train) == 0
    Path("own.py").write_text(ENV_FILE + "# edited\n")
    Path("ran").unlink()
    assert main(["resume", "run"]) == 2
    hint = capsys.readouterr().err.partition("Name it again: canter ")[2].split()
    assert hint == ["resume", "run", "--env", "own.py:Cart", "--encoder", "own.py:network"]
    assert not Path("ran").exists()
    assert main(train) == 2
    assert "files that it names have changed" in capsys.readouterr().err
    assert main([*hint, "--steps", "30"]) == 0
    assert main([*train, "--steps", "40"]) == 0
    assert canter.load("run", encoder="own.py:network").step == 40


@pytest.mark.parametrize("key", ["env", "eval_env", "algorithm", "encoder", "optimizer"])
@pytest.mark.parametrize(
    "value", ['"own.py:Cart"', '"own:Cart-v0"', '"own.py"', '[{env = "own.py:Cart"}]']
)
def test_a_strangers_folder_runs_nothing(run, key, value):
    Path("own.py").write_text(ENV_FILE)
    lines = (run / "config.toml").read_text().splitlines()
    lines = [f"{key} = {value}" if line.startswith(f"{key} =") else line for line in lines]
    (run / "config.toml").write_text("\n".join(lines))
    assert main(["resume", "run"]) == 2
    assert not Path("ran").exists()


def test_tasks_are_resumed_with_their_own_arguments():
    arms = [canter.Task("canter/Arm-v0", env_args={"joints": joints}) for joints in (2, 3)]
    trained(tiny(canter.DDPG), arms, 12, out="run")
    assert main(["resume", "run", "--steps", "20"]) == 0
    assert canter.load("run").step == 20


def checkpoint_contents():
    """What another machine's arithmetic, which may cut an episode, does not change."""
    folder = Path("run/checkpoint")
    state, [rows] = (
        checkpoint.Checkpoint(folder).read(),
        map(checkpoint._read, folder.glob("rows-*")),
    )
    for name in "collector", "metrics", "updates_reported":  # the last two go into a row of the log
        del state["learner"][name]
    kept = trees.to_arrays(
        [
            dict(sorted(state["learner"].items())),
            state["env"]["calls"],
            state["rows"]["cursor"],
            rows,
        ]
    )
    return {name: array.tobytes() for name, array in kept.items()}


def test_a_stored_checkpoint_of_format_2_opens_whole():
    """It has actors, two tasks, priorities and a call."""
    shutil.copytree(ROOT / "tests/stored/checkpoint-2-actors", "run")
    before = checkpoint.Checkpoint(Path("run/checkpoint")).read()
    assert main(["resume", "run", "--steps", "44"]) == 0  # it writes what it has read
    after = checkpoint.Checkpoint(Path("run/checkpoint")).read()
    for state in before, after:
        names = "arrays", "scales", "updates", "episodes", "rng"
        seen = state["learner"]["statistics"]["observations"]
        state["kept"] = trees.to_arrays([[state["learner"][x] for x in names], seen, state["env"]])
    assert all(np.array_equal(x, after["kept"][name]) for name, x in before["kept"].items())
    stored = canter.load("run", warm=False).algorithm
    with canter.Run(
        stored,
        ["CartPole-v1"] * 2,
        steps=80,
        out="run",
        actors=2,
        threads=True,
        max_episode_steps=7,
        eval_every=0,
    ) as run:
        assert (len(run._learner.store), run.algorithm) == (44, stored)
        run.advance(80)


def test_the_program_that_began_a_run_before_batch_normalisation_still_resumes_it():
    """As it was written, it leaves layer_norm at its default."""
    shutil.copytree(ROOT / "tests/stored/checkpoint-2-sac", "run")
    agent = trained(canter.SAC(hidden=(4,)), "canter/Arm-v0", 60, out="run")
    assert (agent.algorithm.layer_norm, agent.algorithm.batch_norm) == (True, False)


@pytest.mark.parametrize("began", [{}, {"n_step": 3}], ids=["automatic", "as stored by 0.6"])
def test_a_td3_run_that_is_made_long_keeps_its_three_steps(began):
    trained(tiny(canter.TD3, **began), "Pendulum-v1", 5, out="run")
    with quiet_run(tiny(canter.TD3), "Pendulum-v1", 500_000, out="run") as run:
        assert (run.step, run.algorithm.n_step) == (5, 3)


@pytest.mark.parametrize("name", ["1-dqn", "1-ppo", "1-reinforce", "1-sac", "3-sac"])
def test_stored_checkpoints_open_whole(name):
    """Between them they have priorities, memory, frames, hindsight, tasks, a call and batches."""
    shutil.copytree(ROOT / "tests" / "stored" / f"checkpoint-{name}", "run")
    stored, before, files = canter.load("run"), checkpoint_contents(), contents("run/checkpoint")
    assert main(["resume", "run", "--steps", "47"]) == 0  # it writes what it has read
    assert not any(file.exists() for file in files if file.name.startswith("rows"))
    assert checkpoint_contents() == before
    assert main(["resume", "run", "--steps", "80"]) == 0
    assert canter.load("run").step == 80
    assert not np.array_equal(weights(canter.load("run")), weights(stored))
