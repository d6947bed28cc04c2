"""Logs as people save them, and the two commands."""

import bz2
import copy
import gzip
import json
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import contents
from logs import as_d4rl, simulate
from matplotlib.figure import Figure

import torchtd
from torchtd import evaluate as evaluate_command
from torchtd import record as record_command
from torchtd.errors import InputError
from torchtd.experiment.recording import record
from torchtd.offline import Fit, evaluate
from torchtd.store.evaluation_folder import require_free
from torchtd.store.folder import FORMAT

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
        "\n".join([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
        "# " + CLEAN.replace(",", " "),
        CLEAN.replace(",0.25", ",25%").replace("true", "Yes").replace("false", ""),
        CLEAN.replace("\n", ',5" screen\n').replace('terminated,5" screen', "terminated,note"),
        CLEAN.replace("\n", ',"5 screen\n').replace('terminated,"5 screen', "terminated,note"),
        CLEAN.replace("terminated", "terminated,note").replace("false", 'false, "a,\n""b"""'),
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
        ("\n10,", "\n1.23457E+15,", "In line 5, episode is .* written in full"),
        (CLEAN, HEADER, "no rows"),
        (CLEAN, "\n", "is empty"),
    ],
)
def test_a_faulty_file_names_the_place(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new))


def test_a_quoted_cell_neither_hides_rows_nor_shifts_line_numbers(read):
    noted = CLEAN.replace("terminated", "terminated,note")
    with pytest.raises(InputError, match="mark in line 3 closes in line 4"):
        read(noted.replace("true", 'true,"'))
    with pytest.raises(InputError, match="In line 5, reward is 'x'"):
        read(noted.replace("false", 'false,"a\nb"').replace(",4,", ",x,"))


@pytest.mark.parametrize(
    ("separator", "rewards", "mean"),
    [
        (";", ["1.250", "900"], "In line 2, reward is '1.250'.*thousands"),
        ("\t", ["900", "1,250"], "In line 3, reward is '1,250'.*thousands"),
        (",", ["1.250", '"0,5"'], "In line 2, reward is '1.250'.*thousands"),
        (";", ["1.5", "0,5"], "In line 3, reward is '0,5'.*one decimal mark"),
        (",", ["1.250", "0"], 0.625),
        (";", ["1.250", "0.75"], 1),
        (";", ["1,250", "0"], 0.625),
        (";", ["1.250", "2.750,5"], 2000.25),
        (",", ['"1,250"', '"2,750.5"'], 2000.25),
        (";", ["1 250,5", "−0,5"], 625),
    ],
)
def test_a_thousands_separator_is_read_or_refused_but_never_guessed(read, separator, rewards, mean):
    rows = [("episode", "reward", "behavior_prob", "target_prob")]
    rows += [(str(i), reward, "1", "1") for i, reward in enumerate(rewards)]
    text = "\n".join(map(separator.join, rows))
    if isinstance(mean, str):
        with pytest.raises(InputError, match=mean):
            read(text)
    else:
        assert read(text).estimates["weighted"].value == pytest.approx(mean)


def test_other_formats_give_the_same(read, tmp_path):
    clean, frame = read(CLEAN), pl.read_csv(CLEAN.encode())
    lines = frame.write_ndjson()
    for name, content in {
        "log.csv.gz": gzip.compress(CLEAN.encode()),
        "log.JSONL": "\ufeff\n" + lines.replace("}", ', "note": NaN}\r\n'),
        "log.jsonl.bz2": bz2.compress(lines.encode()),
        "records.json": json.dumps(frame.to_dicts(), indent=1),
        "columns.json": json.dumps(frame.to_dict(as_series=False)),
        "pandas.json": pd.DataFrame(frame.to_dicts()).to_json(),
        "log.txt": lines,
        "long_lines.csv": CLEAN.replace("\n", ",^x$" + f",{'x' * 70_000}" * 2 + "\n"),
        "log.feather": frame.write_ipc(None).getvalue(),
    }.items():
        assert read(content, name) == clean
    indexed = pd.read_csv(tmp_path / "log.csv").iloc[::-1].set_index(["episode", "step"])
    assert evaluate(indexed, 0.9) == evaluate(frame.lazy(), 0.9) == clean


def test_lists_and_dictionaries_of_observations(read):
    log = pl.DataFrame(simulate(20, 0)).drop("target_prob_0", "target_prob_1")

    def target(obs):
        return np.eye(2)[(obs[:, 1] > obs[:, 0]).long()]

    clean = evaluate(log.with_columns(obs_0=1, obs_1="obs").drop("obs"), 0.9, target=target)
    for form in ("[1. {}.]", "[1, {}]", "(True, {})"):
        text = log.with_columns(obs=pl.format(form, "obs")).write_csv()
        assert read(text, target=target) == clean
    lines = log.with_columns(obs=pl.struct(b="obs", a=pl.lit([1]))).write_ndjson()
    assert read(lines, "log.jsonl", target=target) == clean


def test_a_folder_of_parts_is_one_log(read, tmp_path):
    clean, frame = read(CLEAN), pl.read_csv(CLEAN.encode())
    frame.write_parquet(tmp_path / "hive", partition_by="episode")
    (parts := tmp_path / "parts").mkdir()
    (parts / "_SUCCESS").touch()
    for number, rows in ((2, frame[:1]), (10, frame[1:])):
        rows.drop("step").write_parquet(parts / f"part-{number}.parquet")
    assert evaluate(parts, 0.9) == evaluate(tmp_path / "hive", 0.9) == clean
    frame[:1].with_columns(episode=7, reward=None).drop("step").write_parquet(parts / "z.parquet")
    with pytest.raises(InputError, match=r"In row 1 of z\.parquet, reward is missing"):
        evaluate(parts, 0.9)
    frame.write_parquet(parts / "z.parquet")
    with pytest.raises(InputError, match=r"only one of part-2\.parquet and z\.parquet has step"):
        evaluate(parts, 0.9)
    with pytest.raises(InputError, match="holds both"):
        evaluate(tmp_path, 0.9)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.xlsx", b"PK", "does not read .xlsx files"),
        ("log.csv.gz", gzip.compress(CLEAN.encode())[:-9], "ended before"),
        ("log.jsonl", '{"reward": 1}\n{"reward" 2}', "line 2"),
        ("log.jsonl", '{"reward": 1}\n7', "Line 2 holds 7"),
        ("log.parquet", CLEAN, "PAR1"),
    ],
    ids=range(5),
)
def test_an_unreadable_file_is_refused_for_its_own_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_other_encodings_are_named(read):
    with pytest.raises(InputError, match="not UTF-8"):
        read(CLEAN.encode("utf-16"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_and_other_hdf5_files(tmp_path, monkeypatch):
    if sys.version_info >= (3, 15):
        pytest.importorskip("h5py", reason="h5py has no build for this Python")
    import h5py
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

    ended = log.sort("episode", "step").with_columns(
        terminated=pl.col("episode").is_last_distinct()
    )
    with h5py.File(tmp_path / "d4rl.hdf5", "w") as file:
        file.update(as_d4rl(ended) | {"metadata/policy/weight": np.ones(3)})
    assert evaluate(tmp_path / "d4rl.hdf5", 0.9) == evaluate(as_d4rl(ended), 0.9)


def test_record_then_evaluate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    record_command.main(["env=random_walk", "episodes=1500", "out=my log=1.parquet"])
    evaluate_command.main(["data=my log=1.parquet", "gamma=1", "out=é"])
    summary = json.loads((tmp_path / "é/summary.json").read_text())
    assert (summary["format"], summary["episodes"]) == (FORMAT, 1500)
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


@pytest.mark.parametrize("name", ["estimates.png", "summary.json"])
def test_evaluate_replaces_only_its_own_files(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    for own, content in {"log.csv": CLEAN, ".lock": "mine", "config.yaml": "a: 1"}.items():
        Path(own).write_text(content)
    words = ["data=log.csv", "gamma=1", "out=."]
    evaluate_command.main(words)
    evaluate_command.main([*words, "gamma=0"])
    assert json.loads(Path("summary.json").read_text())["gamma"] == 0
    assert Path(".lock").read_text() == "mine"
    Path(name).write_text('{"format": 1, "estimates": [3]}')
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name} was not written by torchtd"):
        evaluate_command.main(words)
    assert contents(tmp_path) == before


def test_a_figure_without_our_name_is_ours_only_beside_an_older_summary(tmp_path):
    Figure().savefig(tmp_path / "estimates.png")
    with pytest.raises(InputError, match="not written by torchtd"):
        require_free(tmp_path)
    keys = ("format", "data", "estimates", "effective_sample_size", "curves")
    (tmp_path / "summary.json").write_text(json.dumps(dict.fromkeys(keys, 1)))
    require_free(tmp_path)


def test_record_keeps_a_file_that_appears_while_it_plays(tmp_path, monkeypatch):
    out = tmp_path / "log.csv"

    def slow(**options):
        out.write_text("mine")
        return record(**options)

    monkeypatch.setattr("torchtd.experiment.recording.record", slow)
    with pytest.raises(InputError, match="exists already"):
        record_command.main(["env=random_walk", "episodes=1", f"out={out}"])
    assert out.read_text() == "mine"


class Matching(gym.Env):
    """Shows 1 or 2, and pays 1 for the action of that number. If `alone`, only one can be open."""

    open_now = 0

    def __init__(self, nested=False, alone=False):
        if alone and Matching.open_now:
            raise RuntimeError("in use")
        Matching.open_now += alone
        self.nested, self.alone = nested, alone
        self.observation_space = self.action_space = gym.spaces.Discrete(2, start=1)
        if nested:
            parts = [("shown", self.observation_space), ("noise", gym.spaces.Box(0, 1))]
            self.observation_space = gym.spaces.Dict(parts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = int(self.np_random.integers(1, 3))
        self.obs = {"shown": self.shown, "noise": np.float32([0])} if self.nested else self.shown
        return self.obs, {}

    def step(self, action):
        return copy.deepcopy(self.obs), float(action == self.shown), True, False, {}

    def close(self):
        Matching.open_now -= self.alone


gym.register("Matching-v0", Matching)
gym.register("NestedMatching-v0", Matching, kwargs={"nested": True})


@pytest.mark.parametrize("env", ["Matching-v0", "NestedMatching-v0"])
def test_an_agent_sees_logged_observations_as_it_does_when_it_acts(train, env):
    words = "algo=q_learning env=gym net=linear optim=sgd optim.lr=0.2 algo.epsilon=1 steps=60"
    agent = torchtd.load(train(f"{words} env.id={env} eval.episodes=0").path)
    shown, action = np.tile([1, 1, 2, 2], 4), np.tile([1, 2], 8)
    obs = {"noise": 0 * shown, "shown": shown} if "Nested" in env else shown
    log = {"obs": obs, "action": action, "reward": 1 * (shown == action)}
    log |= {"behavior_prob": np.full(16, 0.5), "terminated": np.ones(16)}
    recorded = record(env, 16, kwargs={"alone": True})
    assert set(recorded["obs_0"]) == {1, 2}
    for data in (log, recorded):
        assert evaluate(data, 1, target=agent).estimates["weighted"].value == 1
    with pytest.raises(InputError, match=r"observation 0, outside Discrete\(2, start=1\)"):
        evaluate(recorded.with_columns(pl.col("obs_0") - 1), 1, target=agent)


class Shifted(Matching):
    """Shows 101 or 102, and never allows action 3."""

    def __init__(self):
        super().__init__()
        self.observation_space = gym.spaces.Box(0, 200)
        self.action_space = gym.spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        self.obs = np.float32([100 + super().reset(seed=seed)[0]])
        return self.obs, {"action_mask": np.int8([1, 1, 0])}


gym.register("Shifted-v0", lambda: gym.wrappers.NormalizeObservation(Shifted()))


def test_record_keeps_to_masks_and_to_the_statistics_that_an_agent_learned_with(train):
    words = "algo=q_learning env=gym env.id=Shifted-v0 algo.epsilon=1 optim.lr=0.02 steps=150"
    folder = train(f"{words} eval.episodes=0").path
    assert record("Shifted-v0", 16, behavior=folder)["reward"].mean() == 1
    log = record("Shifted-v0", 16, behavior=folder, behavior_epsilon=1)
    assert (set(log["behavior_prob"]), set(log["action_mask_2"])) == ({0.5}, {0})
    assert evaluate(log, 1, target=torchtd.load(folder)).estimates["weighted"].value == 1
