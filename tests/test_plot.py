"""`canter plot`: its statistics, its grouping, and logs as they are found on disk."""

import csv
import itertools
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import tomli_w

import canter
from canter.cli.main import main
from canter.tools.plotting.curves import interquartile_mean, interval, moving_mean
from toys import ROOT

HEAD = '#{"t_start": 100.0, "env_id": "Toy-v0"}\nr,l,t\n'


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())


def run(folder, returns=(1, 2), **config):
    """Episodes of 10 steps and 2 seconds. Without settings, it is Stable-Baselines3's."""
    rows = "".join(f"{x},10,{2 * index}\n" for index, x in enumerate(returns, 1))
    write(f"{folder}/monitor.csv", HEAD + rows)
    if config:
        table = {"algorithm": "ppo", "env": "Toy-v0"} | config
        write(f"{folder}/config.toml", tomli_w.dumps(table))


def points(figure, line=0, panel=0):
    return figure.axes[panel].lines[line].get_xydata().tolist()


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_the_interquartile_mean_drops_a_quarter_from_each_end():
    assert interquartile_mean(np.c_[[100, 1, 2, 3, 4, 5, 6, -50]]) == [3.5]
    values = np.c_[[9, 1, 2, 3, 70], [9, 1, 2, np.nan, 70], [9, 1, 2, np.nan, np.nan]]
    assert interquartile_mean(values) == pytest.approx([14 / 3, 5.5, 4])


def test_the_interval_is_that_of_all_resamples():
    # A resample of 0, 0, 0, 8 has the middle mean 8 with chance 13/256, and 0 with 189/256.
    assert interval(np.c_[[0, 8, 0, 0]]).ravel().tolist() == [0, 8]
    values = np.array([3.0, 0, 1, 10, 4, 6])
    every = np.sort(list(itertools.product(values, repeat=6)))[:, 1:5].mean(1)
    low, high = interval(values[:, None]).ravel()
    assert np.quantile(every, 0.015) <= low <= np.quantile(every, 0.035)
    assert np.quantile(every, 0.965) <= high <= np.quantile(every, 0.985)


def test_the_moving_mean_looks_back_only():
    assert moving_mean(np.array([2.0, 4, 9, 1]), 2).tolist() == [2, 3, 6.5, 5]
    assert moving_mean(np.array([1e30, 2, 4]), 2)[-1] == 3
    assert moving_mean(np.array([2.0, 4]), 9).tolist() == [2, 3]


def test_seeds_are_one_curve_across_folders_and_machines():
    run("a/seed-0", [0, 1], seed=0, workers=0, log_every=5)
    run("a/seed-1", [2, 3], seed=1, workers=4, checkpoint_every=1.0)
    run("b/x", [4, 9], seed=2, cluster="auto")
    run("b/y", [90, -90], seed=3)
    figure = canter.plot("a", "b", "a/seed-0")
    assert legend(figure) == ["PPO (4 seeds)"]
    assert points(figure) == [[10, 3], [20, 2]]
    assert len(figure.axes[0].collections) == 1
    assert points(canter.plot(["a"], x="seconds", window=2)) == [[2, 1], [4, 1.5]]


def test_labels_hold_the_settings_that_differ():
    automatic = {"automatic": ["buffer_size"]}
    run("r/1", lr=0.001, gamma=0.9, buffer_size=5, origin=automatic)
    run("r/2", lr=3e-05, gamma=0.9, buffer_size=6, origin=automatic, env_args={"g": 5})
    run("r/3", algorithm="sac", lr=0.5, gamma=0.1)
    assert legend(canter.plot("r")) == [
        "PPO, lr=3e-05, g=5",
        "PPO, lr=0.001, g=default",
        "SAC, g=default",
    ]
    assert legend(canter.plot("r/1", "r/2", "r/3", labels=["x", "x", "y"])) == ["x (2 seeds)", "y"]


def test_a_long_label_is_cut_to_settings_that_still_tell_runs_apart():
    run("r/1", a=1, b=1, c=1, d=1, e=1)
    run("r/2", a=2, b=2, c=2, d=2, e=1)
    run("r/3", a=2, b=2, c=2, d=2, e=2)
    assert legend(canter.plot("r"))[1:] == ["PPO, a=2, b=2, e=1, …", "PPO, a=2, b=2, e=2, …"]


def test_runs_of_an_edited_file_are_apart():
    for name in "ab":
        run(f"r/{name}", env="toy.py:Toy", origin={"files": [name * 64]})
    assert legend(canter.plot("r")) == ["PPO, code=aaaaaa", "PPO, code=bbbbbb"]


def test_each_task_and_env_has_a_panel_in_real_logs():
    stored = ROOT / "tests/stored"
    figure = canter.plot(stored / "checkpoint-1-sac", y=["return", "rollout/ep_rew_mean"])
    assert [x.get_title() for x in figure.axes] == ["canter/Arm-v0#0", "canter/Arm-v0#1"] * 2
    assert np.ravel(points(figure, panel=1)) == pytest.approx([18, -1.2838, 36, -8.9296], abs=1e-4)
    assert points(figure, panel=2)[0] == pytest.approx([18, -3.0255], abs=1e-4)
    run("r/1", env="A-v0")
    run("r/2", env="envs/b.py:B")
    assert [x.get_title() for x in canter.plot("r").axes] == ["A-v0", "B"]


def test_stable_baselines_monitors_are_merged_by_time():
    write("sb/0.monitor.csv", HEAD + "1,10,1\n3,10,7\n")
    write("sb/1.monitor.csv", HEAD.replace("100.0", "104.0") + "2,5,1\n")
    assert points(canter.plot("sb")) == [[10, 1], [15, 2], [25, 3]]
    assert points(canter.plot("sb", x="seconds")) == [[1, 1], [5, 2], [7, 3]]


def test_stable_baselines_progress_has_evaluations_in_rows_without_a_time():
    header = "rollout/ep_rew_mean,time/time_elapsed,time/total_timesteps,eval/mean_reward\n"
    write("sb/progress.csv", header + "1,2,100,\n,,150,7\n3,4,200,\n")
    assert points(canter.plot("sb")) == [[100, 1], [200, 3]]
    assert points(canter.plot("sb/progress.csv", y="eval/mean_reward", x="seconds")) == [[3, 7]]


def test_runs_without_a_config_are_grouped_by_their_paths():
    folders = "PPO_1 PPO_2 dqn/Toy-v0_1 dqn/Toy-v0_2 big/0 big/1 td3_seed3 td3_seed4 b_64 b_128"
    for folder in folders.split():
        run(f"logs/{folder}")
    expected = ["PPO (2 seeds)", "b_64", "b_128", "big (2 seeds)", "dqn (2 seeds)", "td3 (2 seeds)"]
    assert legend(canter.plot("logs")) == expected
    assert legend(canter.plot("logs/big")) == ["big (2 seeds)"]


@pytest.mark.parametrize("tail", ["", "9", "9.5,", "9.5,1"])
def test_a_half_written_line_is_left_out(tail):
    write("r/monitor.csv", HEAD + "1,10,2\n" + tail)
    assert points(canter.plot("r")) == [[10, 1]]


def test_seeds_in_progress_are_not_extended_and_do_not_cut_the_others(capsys):
    run("r/0", [1, 1, 1, 1], seed=0)
    run("r/1", [3, 3], seed=1)
    run("r/2", [], seed=2)
    write("r/3/monitor.csv", HEAD[:9])
    figure = canter.plot("r")
    assert points(figure) == [[10, 2], [20, 2]]
    assert points(figure, 1) == [[20, 2], [30, 1], [40, 1]]
    assert figure.axes[0].lines[1].get_linestyle() == ":"
    assert legend(figure) == ["PPO (2 seeds)"]
    assert str(Path("r/2")) in capsys.readouterr().err


def test_a_log_that_a_spreadsheet_saved_is_read():
    Path("r").mkdir()
    rows = [['#{"t_start": 1.5', ' "env_id": "Toy-v0"}', "", ""], ["r", "l", "t", "is_success"]]
    with Path("r/monitor.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([*rows, ["1E+03", 10, 1, "TRUE"], [2, 10, 2, "FALSE"], [""] * 4])
    figure = canter.plot("r", y=["return", "is_success"])
    assert figure.axes[0].get_title() == "Toy-v0"
    assert points(figure) == [[10, 1000], [20, 2]]
    assert points(figure, panel=1) == [[10, 1], [20, 0]]


def test_users_text_stays_text_and_matplotlib_stays_as_it_was():
    before, text = dict(matplotlib.rcParams), r"_a $\nothing$"
    run("r", env=text)
    figure = canter.plot("r", labels=[text], title=text, out="new/curves.pdf")
    assert legend(figure) == [text] == [figure.axes[0].get_title()]
    assert b"/Type3" not in Path("new/curves.pdf").read_bytes()
    assert dict(matplotlib.rcParams) == before


def test_the_command_writes_a_png_without_jax_or_pyplot():
    run("r")
    program = """if True:
        import sys
        from canter.cli.main import main
        assert main(["plot", "r"]) == 0
        assert not {"jax", "matplotlib.pyplot"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", program], check=True)
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "arguments", "words"),
    [
        (HEAD + "1,1,1\n", "r --y retrun", "Did you mean 'return'"),
        (HEAD + "1,1,1\n", "r --out r/monitor.csv", "ends in .png"),
        (HEAD + "1,1,1\n", "r --labels a b", "one for each folder"),
        (HEAD + "1,1,1\n", "r nowhere", "no folder nowhere"),
        (HEAD + "1,1,1\n", "r empty", "no progress.csv or monitor.csv"),
        (HEAD, "r", "No run has logged a value"),
        (HEAD + "one,1,1\n", "r", "'one'"),
        (HEAD + "1,5,1,1\n", "r", "not a comma"),
        ("r;l;t\n1,5;1;1\n", "r", "with commas"),
    ],
)
def test_mistakes_are_explained(text, arguments, words, capsys):
    write("r/monitor.csv", text)
    Path("empty").mkdir()
    assert main(["plot", *arguments.split()]) == 2
    assert words in capsys.readouterr().err
    assert Path("r/monitor.csv").read_text() == text and not Path("curves.png").exists()
