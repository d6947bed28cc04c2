"""Users' own MDPs and mazes."""

import os
from pathlib import Path

import gymnasium as gym
import pytest
from numpy.testing import assert_allclose

import torchtd
from torchtd.envs.maze import DEFAULT, Maze
from torchtd.envs.mdp_file import read_mdp, write_mdp
from torchtd.envs.registered import gym_id
from torchtd.errors import InputError
from torchtd.exact import Analysis, Chain

CORRIDOR = (Path(__file__).parents[1] / "examples/corridor.yaml").read_text()


@pytest.mark.parametrize(
    "content",
    [
        CORRIDOR.encode(),
        CORRIDOR.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        CORRIDOR.encode("utf-16"),
        CORRIDOR.replace("behavior", "Behaviour").replace("end", "END").encode(),
        CORRIDOR.replace("hall", "no").replace("door", "010").replace("0.8", "8e-1").encode(),
    ],
)
def test_an_mdp_file_however_it_is_saved(tmp_path, content):
    (tmp_path / "mdp.yaml").write_bytes(content)
    assert_allclose(Chain(read_mdp(tmp_path / "mdp.yaml")).values, [(7.2 - 0.2) / 0.82, 10])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("prob: 0.8", "prob: 0.7", "state hall, action walk sum to 0.9"),
        ("{walk: 1/2, wait: 1/2}", "wait", "in state hall the target policy takes action walk"),
        ("to: door", "to: dor", "state hall, action walk leads to 'dor'"),
        ("  door:", "  hall:", "repeats 'hall'"),
        ("features: [1, 1]", "features: [1]", "state door has 1 features"),
        ("features: [1, 1]", "feature: [1, 1]", "Did you mean 'features'"),
        ("gamma: 0.9", "gamma: 0,9", "gamma must be a number"),
        ("gamma: 0.9", "", "lacks 'gamma'"),
        ("start: hall", "start: [", "line"),
        (CORRIDOR, "", "must hold"),
    ],
)
def test_a_faulty_mdp_file_names_the_place(tmp_path, old, new, message):
    (tmp_path / "mdp.yaml").write_text(CORRIDOR.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_mdp(tmp_path / "mdp.yaml")


@pytest.mark.parametrize("name", ["baird", "collision", "a_split"])
def test_a_written_mdp_reads_back(tmp_path, name):
    write_mdp(mdp := gym.make(gym_id(name)).unwrapped.mdp, tmp_path / "mdp.yaml")
    both = Analysis(mdp), Analysis(read_mdp(tmp_path / "mdp.yaml"))
    assert_allclose(*(a.objective("tde", mdp.features[0]) for a in both))
    assert_allclose(*(a.etd_fixed_point(0.5) for a in both), atol=1e-12)


def test_a_run_keeps_its_own_copy_of_the_file(train, tmp_path):
    file = tmp_path / "mdp.yaml"
    file.write_text(CORRIDOR)
    words = f"algo=lstd env=file env.file={file}"
    folder = train(f"{words} steps=300").path
    file.write_text(CORRIDOR.replace("reward: 10", "reward: 11"))
    with pytest.raises(InputError, match="file has changed"):
        train(f"{words} steps=400", out=folder)
    os.remove(file)
    assert torchtd.load(folder).values(1) == pytest.approx(10, abs=1e-4)


@pytest.mark.parametrize(
    "text",
    [DEFAULT.replace(" ", s) for s in ("", ",", ";", "\t")]
    + ["\ufeff" + DEFAULT.lower().replace("\n", "\r\n,,\r\n")],
)
def test_a_maze_however_it_is_saved(tmp_path, text):
    (tmp_path / "maze.txt").write_text(text)
    assert Maze.read(tmp_path / "maze.txt") == Maze.parse()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My maze\nA E", "line 1 has 'M'"),
        ("A . E\n. .", "line 2 has 2 cells"),
        ("A A E", "one start"),
        ("A . V", "no exit"),
        ("A,,E\n.,,.", "line 1 has an empty cell"),
    ],
)
def test_a_faulty_maze_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        Maze.parse(text)


def test_the_mazes_rewards():
    o = Maze.parse("V A E").mdp().outcomes
    at_start = o.take(o.state == 1)
    assert at_start.reward.tolist() == [-1, 1, -0.1, -0.1, 0]
    assert at_start.terminal.tolist() == [False, True, False, False, False]
    assert not Maze.parse("V A E", continuing=True).mdp().outcomes.terminal.any()
