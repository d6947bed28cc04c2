"""Logs as people save them, and the two commands."""

import json
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import polars as pl
import pytest
from logs import simulate

import torchtd
from torchtd import evaluate as evaluate_command
from torchtd import record as record_command
from torchtd.errors import InputError
from torchtd.experiment.recording import record
from torchtd.offline import Fit, evaluate

CLEAN = """\
episode,step,reward,behavior_prob,target_prob,terminated
1,0,1.5,0.5,0.25,false
1,1,-2,0.5,0.75,true
2,0,4,0.25,0.5,true
10,0,0.125,0.5,0.5,true
"""
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def run(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return evaluate(tmp_path / name, 0.9, **options)

    return run


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n1,1", "\n1.0,1").replace("terminated", "terminations"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("1.5", '"1,5"')
        .replace("0.125", '"0,125"')
        .replace("0.25", '"0,25"')
        .replace("0.5", '"0,5"')
        .replace("0.75", '"0,75"'),
        "\ufeff" + CLEAN.upper().replace("\n", "\r\n"),
        CLEAN.replace("behavior_prob", " Behaviour Prob ").replace(",0.", ", 0."),
        "Rewards, by episode,,,,\n\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
        'My 5" log\n' + CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n1,", "\nzoë,").replace("\n2,", '\n"a,b",').replace("\n10,", "\n01,"),
        "\n".join([HEADER, *ROWS[::-1]]),
    ],
)
def test_a_file_as_spreadsheets_save_it_reads_as_the_clean_one(read, content):
    assert read(content) == read(CLEAN)


def test_other_containers_and_names_give_the_same(read, tmp_path):
    clean = read(CLEAN)
    frame = pl.read_csv(tmp_path / "log.csv")
    frame.write_parquet(tmp_path / "[a].parquet")
    arrays = {name: frame[name].to_numpy() for name in frame.columns}
    with_text_ids = pd.DataFrame(arrays).astype({"episode": str})
    for data in (frame, tmp_path / "[a].parquet", arrays, with_text_ids, frame.drop("step")):
        assert evaluate(data, 0.9) == clean
    assert read(CLEAN.replace("reward", "Pay (€)"), columns={"reward": "pay (€)"}) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.75", "1.75", "In line 3, target_prob is 1.75, but must be between 0 and 1"),
        ("4,0.25", "4,0", "In line 4, behavior_prob is 0.0, but must be above 0"),
        ("\n2,0,4", "\n\n\n2,0,", "In line 6, reward is missing"),
        ("\n2,0,4", "\n,0,4", "In line 4, episode is missing"),
        ("-2", "n/a", "In line 3, reward is 'n/a'"),
        ("-2", "inf", "In line 3, reward is 'inf'"),
        ("-2", '"1,200"', "In line 3, reward is '1,200'.*thousands"),
        ("0.5,0.75,true", "0.5", "In line 3, target_prob is missing"),
        ("0.75,true", "0.75,true,7,8", "In line 3, the cell after the last column"),
        ("\n1,1", "\n1,0", "Episode 1 has step 0 twice: in line . and line ."),
        ("\n1,1", "\n1,2", "Episode 1 lacks step 1"),
        ("\n2,0", "\n2,1", "Episode 2 lacks step 0"),
        ("false", "true", "In line 2, terminated is True"),
        ("reward", "pay", "no column 'reward'.*columns.reward=NAME"),
        ("terminated", "Reward", "Two columns"),
        (CLEAN, HEADER, "no rows"),
        (CLEAN, "\n", "is empty"),
    ],
)
def test_a_faulty_file_names_the_place(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new))


def test_other_encodings_are_named(read):
    with pytest.raises(InputError, match="not UTF-8"):
        read(CLEAN.encode("utf-16"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_probabilities_come_from_infos_or_a_policy(tmp_path, monkeypatch):
    if sys.version_info >= (3, 15):
        pytest.importorskip("h5py", reason="h5py has no build for this Python")
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    log, buffers = pl.DataFrame(simulate(12, 0)), {"with": [], "without": []}
    for (i,), rows in log.group_by("episode", maintain_order=True):
        last = (np.arange(len(rows)) == len(rows) - 1).tolist()
        steps = [*rows["obs"], 0], [*rows["action"]], [*rows["reward"]], last, [False] * len(rows)
        infos = {"behavior_prob": np.array([0, *rows["behavior_prob"]])}
        buffers["with"].append(EpisodeBuffer(i, 0, None, *steps, infos))
        buffers["without"].append(EpisodeBuffer(i, 0, None, *steps, {}))
    spaces = {"observation_space": gym.spaces.Discrete(3), "action_space": gym.spaces.Discrete(2)}
    for name, episodes in buffers.items():
        minari.create_dataset_from_buffers(f"{name}-v0", episodes, **spaces)

    def leaning(obs):
        return np.tile([0.7, 0.3], (len(obs), 1))

    expected = evaluate(log, 0.9, target=leaning)
    assert evaluate("minari:with-v0", 0.9, target=leaning) == expected
    uniform = {"behavior": lambda obs: np.full((len(obs), 2), 0.5)}
    assert evaluate(tmp_path / "without-v0", 0.9, target=leaning, **uniform) == expected
    with pytest.raises(InputError, match="no column 'behavior_prob'"):
        evaluate("minari:without-v0", 0.9, target=leaning)


def test_record_then_evaluate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    record_command.main(["env=random_walk", "episodes=1500", "out=my log=1.parquet"])
    evaluate_command.main(["data=my log=1.parquet", "gamma=1", "out=é"])
    summary = json.loads((tmp_path / "é/summary.json").read_text())
    assert (summary["format"], summary["episodes"]) == (1, 1500)
    assert summary["effective_sample_size"] > 100
    for estimate in summary["estimates"].values():
        assert estimate["value"] == pytest.approx(0.54286, abs=0.08)
    assert "weighted_per_decision" in capsys.readouterr().out
    assert (tmp_path / "é/estimates.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="exists already"):
        record_command.main(["env=random_walk", "out=my log=1.parquet"])


def test_a_trained_agent_as_both_policies(train):
    folder = train("algo=sarsa env=cartpole steps=5 eval.episodes=0").path
    log = record("CartPole-v1", 70, behavior=folder, behavior_epsilon=0.1, time_limit=6)
    assert (log["episode"].n_unique(), log["truncated"].sum(), len(log)) == (70, 70, 420)
    result = evaluate(log, 0.5, target=torchtd.load(folder), fit=Fit(steps=5, hidden=[4]))
    assert result.estimates["weighted"].value == pytest.approx(2 - 0.5**5)
    with pytest.raises(InputError, match="holds a training run"):
        evaluate_command.main(["data=log.csv", "gamma=1", f"out={folder}"])
