"""The docs' commands and code run, their references are whole, and the site builds."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import jupytext
import pytest

import torchtd
from torchtd import api
from torchtd.config.composing import compose_training
from torchtd.config.files import GROUPS, options
from torchtd.config.schema import trainer_keys
from torchtd.defaults.resolving import resolve
from torchtd.studies import pool
from torchtd.studies.study import read_study

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?ms)^```(\w+)\n(.*?)^```")
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if {"sh", "python"} & dict(BLOCK.findall(page.read_text())).keys()
]
keys = runpy.run_path(str(ROOT / "docs/site/key_reference.py"))


def shrunk(words):
    """A training command's words, for a few eager steps."""
    config = resolve(
        compose_training([x.partition(",")[0] if "[" not in x else x for x in words if "=" in x])
    )
    small = {"engine": "eager", "eval.playout_seconds": 0}
    small |= {"episodes": 1, "env.time_limit": 3} if config["episodes"] else {"steps": 2}
    small |= {"num_seeds": min(config["num_seeds"], 2), "eval.max_steps": 2}
    if config["algo.rollout"]:
        small |= {"num_envs": 2, "algo.rollout": 2, "algo.minibatches": 2}
    if config["algo.replay"]:
        small |= {"algo.replay": 100}
    return [f"{key}={value}" for key, value in small.items()] + words


def run_command(line):
    """What would need a cluster, a server or minutes is only parsed."""
    program, *words = shlex.split(line, comments=True)
    if program == "make":
        assert re.search(rf"(?m)^{words[0]}:", (ROOT / "Makefile").read_text())
    elif program == "tensorboard":
        assert words[0] == "--logdir" and any(Path(words[1]).rglob("events.out.*"))
    elif program == "jupytext":
        assert (ROOT / words[-1]).exists()
    elif words[0].startswith("benchmarks/"):
        compile((ROOT / words[0]).read_text(), words[0], "exec")
    else:
        assert (program, words[0]) == ("python", "-m")
        run_module(words[1], words[2:])


def run_module(name, words):
    launcher = [word for word in words if word.startswith("hydra")]
    own = [word for word in words if word not in launcher]
    if launcher:
        command = [sys.executable, "-m", "torchtd.train", *launcher, "--cfg", "hydra"]
        assert "Launcher" in subprocess.check_output(command, text=True)
    if name == "torchtd.reproduce":
        read_study(own[0])
        if launcher:
            return
        own += ["steps=2", "num_seeds=2"]
    elif name == "torchtd.train" and "--help" not in own:
        small = shrunk(own)[: -len(own)]
        taken = {word.partition("=")[0] for word in small}
        own = small + [word for word in own if word.partition("=")[0] not in taken]
    elif name == "torchtd.record":
        own = [re.sub(r"^episodes=.*", "episodes=200", word) for word in own]
    elif name == "torchtd.evaluate":
        own += ["fit.refits=2"]
    import_module(name).main(own)


def run_page(page):
    names = {"__name__": "__main__"}
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(text, names)
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                run_command(line)
        elif language == "text":
            Path("maze.txt").write_text(text)
        elif language == "yaml" and "methods:" in text:
            Path("mine.yaml").write_text(text)
            read_study("mine.yaml")
    return names


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """But for the examples, which a checkout has."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_and_code_run(page, empty_folder, monkeypatch):
    def briefly(**arguments):
        if arguments.get("steps", 1000) >= 1000:
            arguments |= {"steps": 4, "num_seeds": 2, "diagnostics": {"every": 4}}
        return api.run(**arguments)

    def in_this_process(jobs, out):
        for job in jobs.values():
            pool.train(job)

    monkeypatch.setattr(torchtd, "run", briefly, raising=False)
    monkeypatch.setattr(pool, "train_all", in_this_process)
    run_page(page)


@pytest.mark.long
def test_the_tutorial_shows_what_it_says(empty_folder):
    found = run_page(ROOT / "docs/tutorial.md")
    assert found["td"].diverged.all() and not found["update"].stable
    assert 1.5 < found["tdc"]["rmsve"][..., -1].mean() < 2.5
    assert 0 < found["deep"].diverged.sum() < 20 and not found["own"].diverged.any()
    assert found["mixed"].diverged.any(1)[[0, -1]].tolist() == [True, False]
    best = {row[1]: row[2] for row in found["report"].tables()[0][1:]}
    assert [name for name, setting in best.items() if setting.startswith("none")] == ["TD"]
    assert [row[-1] for row in found["report"].tables()[1][1:]] == [None, None, "Residual"]
    assert "grid's edge" in str(found["report"])
    assert found["deep"].summary["settings"][0]["divergence"].keys() >= {"grew_most"}


def test_the_notebook_is_the_tutorial():
    notebook = json.loads((ROOT / "docs/tutorial.ipynb").read_text())
    cells = [(x["cell_type"], "".join(x["source"])) for x in notebook["cells"]]
    assert cells == [
        (x.cell_type, x.source) for x in jupytext.read(ROOT / "docs/tutorial.md").cells
    ]


@pytest.mark.parametrize(("group", "page"), [("algo", "algorithms.md"), ("env", "problems.md")])
def test_the_docs_list_every_option(group, page):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in options(group) if f"`{name}`" not in text] == []


def test_every_key_has_a_meaning():
    rows = [row for rows in keys["trainers_sections"]().values() for row in rows]
    explained = {name for name, _, meaning in rows if meaning}
    assert explained == {name for name in trainer_keys() if not name.endswith(".name")}
    parts = [part for group in GROUPS for part, _ in keys["built_in_parts"](group).values()]
    ours = [part for part in parts if not keys["is_torchs"](part)]
    assert [(x.name, key) for x in ours for key in x.keys if not x.meaning(key)] == []


@pytest.mark.filterwarnings("ignore::sphinx.deprecation.RemovedInSphinx11Warning")
def test_the_site_builds_with_its_references_and_equations(tmp_path):
    from sphinx.cmd.build import build_main

    words = ["--quiet", "--fail-on-warning", "--conf-dir", ROOT / "docs/site", ROOT, tmp_path]
    assert build_main([*map(str, words)]) == 0
    assert "docs/tutorial.html" in (tmp_path / "index.html").read_text()
    for page, expected in {
        "algorithms": ["<mfrac>"],
        "api": ['id="torchtd.losses.TDRC"', 'id="torchtd.run"'],
        "keys": ["algo.rho_clip", "env.sticky_prob"],
    }.items():
        text = (tmp_path / f"docs/{page}.html").read_text()
        assert [x for x in expected if x not in text] == []
