"""`python -m torchtd.reproduce`. The shipped studies run at full size in test_reproductions.py."""

from pathlib import Path

import pytest
from conftest import contents
from test_report import rows

from torchtd import reproduce as command
from torchtd.config.files import options
from torchtd.defaults.resolving import resolve
from torchtd.errors import InputError
from torchtd.experiment.job import train
from torchtd.studies import pool, reproduction
from torchtd.studies.study import read_study

ROOT = Path(__file__).parents[1]


@pytest.fixture
def reproduce(tmp_path, monkeypatch):
    """In this process; test_launchers.py tests the pool."""
    monkeypatch.setattr(pool, "train_all", lambda jobs, out: [*map(train, jobs.values())])

    def run(name, words=""):
        command.main([str(name), *words.split(), f"out={tmp_path / 'study'}"])
        return tmp_path / "study"

    return run


@pytest.mark.parametrize("name", options("study"))
def test_every_shipped_study_is_valid_and_in_the_gallery(name):
    study = read_study(name)
    for problem, panel in list(study.problems.items())[:1]:
        assert panel.methods
        first = {problem: panel}
        jobs = reproduction.configs(type(study)(problems=first), Path(), [])
        assert all(resolve(config)["num_seeds"] for config in jobs.values())
    assert f"`{name}`" in (ROOT / "docs/gallery.md").read_text()
    assert (ROOT / f"docs/figures/{name}.png").exists()


@pytest.mark.parametrize("name", ["geometry", "discounting", "figure_11_6"])
def test_quick_studies_give_the_published_values(reproduce, name):
    compared = [row for row in rows(reproduce(name) / "published.csv") if row["published"]]
    assert len(compared) == len(read_study(name).published)
    for row in compared:
        assert float(row["ours"]) == pytest.approx(float(row["published"]), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "words", "values"),
    [
        ("figure_5_3", "episodes=3 num_seeds=2", 4),
        ("figure_5_4", "episodes=3", 2),
        ("figure_10_2", "episodes=2 num_seeds=2 env.time_limit=3", 3),
        ("figure_10_5", "steps=5", 3),
        ("a_split", "steps=5", 18),
    ],
)
def test_the_books_figures_are_drawn_from_short_runs(reproduce, name, words, values):
    out = reproduce(name, words)
    assert len(rows(out / "published.csv")) == values
    assert (out / "figure.pdf").stat().st_size > 5000


@pytest.mark.parametrize(("figure", "values"), [("cures", 4), ("deep_prediction", 1)])
def test_the_tables_of_many_methods_are_drawn(reproduce, tmp_path, figure, values):
    (tmp_path / "small.yaml").write_text(
        "keys: env=cartpole net=mlp steps=3 num_seeds=2 optim.lr=[0.01,1e30]\nfresh_seeds: 3\n"
        f"methods: {{TD: algo=td, TDC: algo=tdc}}\nfigure: torchtd.studies.network_figures.{figure}"
    )
    out = reproduce(tmp_path / "small.yaml")
    found = [float(row["ours"]) for row in rows(out / "published.csv")]
    assert found == pytest.approx([0.5, 0, 0.5, 0] if values == 4 else [6.3], abs=0.1)
    assert {row["seeds"] for row in rows(out / "best.csv")} == {"3 fresh"}


def test_a_users_study_is_one_file(reproduce, train, tmp_path, capsys):
    file = tmp_path / "mine.yaml"
    file.write_text(
        "\ufeff# Mine\r\n\r\nKeys: env=random_walk steps=20 num_seeds=3\r\n"
        "methods:\r\n  '$\\x/..': algo=td optim.lr=[0.001,0.2]\r\n  _b: algo=gtd2\r\n"
        "published: {_b: 0.5}\r\n",
        "utf-8",
    )
    out = reproduce(file)
    printed, before = capsys.readouterr().out, contents(out)
    tuned, other = rows(out / "best.csv")
    alone = train("algo=td env=random_walk steps=20 seed=3 num_seeds=3 optim.lr=0.2")
    assert float(tuned["mean"]) == pytest.approx(alone.metrics["rmsve"].mean())
    assert (tuned["method"], tuned["seeds"], other["seeds"]) == ("$\\x/..", "3 fresh", "3 fresh")
    assert rows(out / "published.csv")[0]["ours"] == other["mean"]
    capsys.readouterr()
    reproduce(file)
    assert capsys.readouterr().out == printed
    assert all(file.read_bytes() == x for file, x in before.items() if file.suffix != ".pdf")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no methods"),
        ("[1]", "must be a mapping"),
        ("methods: [algo=td]", "methods must be a mapping"),
        ("methods: {a: {algo: td}}", "keys as text"),
        ("method: {a: algo=td}", "Did you mean 'methods'"),
        ("methods: {a: algo=td, a: algo=tdc}", "duplicate key"),
        ("methods: {a: algo=tdd}", "a: Unknown algo"),
        ("methods: {a: -m algo=td}", "Only key=value"),
        ("methods: {off: algo=td}", "Put it in quotes"),
        ("methods: {a: steps=5, b: steps=6}", "share one steps, but have 5 and 6"),
        ("keys: env=maze steps=5\nmethods: {a: algo=td, b: algo=sarsa}", "share one task"),
        ("methods: {a: 'env.gamma=[0.5, 0.9]'}", "env.gamma cannot be tuned"),
        ("methods: {a: algo=td}\nscore: best", "Unknown score"),
        ("methods: {a: algo=td}\nfigure: bars", "Cannot import figure"),
        ("methods: {a: algo=td}\naxes: {colour: red}", "Cannot use axes"),
    ],
)
def test_a_faulty_study_is_refused_before_it_runs(reproduce, tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        reproduce(tmp_path / "bad.yaml")
    assert not (tmp_path / "study").exists()


def test_an_unknown_study_gets_a_hint(reproduce):
    with pytest.raises(InputError, match="Did you mean 'tdrc_table'"):
        reproduce("tdrc_tabel")
