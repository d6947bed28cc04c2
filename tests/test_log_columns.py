"""What a log's columns mean: usual names, episodes without names, and columns left unread."""

import numpy as np
import polars as pl
import pytest
from logs import as_d4rl, simulate

from torchtd.errors import InputError
from torchtd.offline import evaluate

ON_POLICY = {"behavior_prob": [0.5] * 5, "target_prob": [0.5] * 5}
IN_ORDER = {"episode": [1, 1, 1, 2, 2], "reward": [0, 0, 8, 0, 4]} | ON_POLICY
NEWEST_FIRST = IN_ORDER | {"reward": [8, 0, 0, 4, 0]}
UNNAMED = {"reward": [0, 0, 8, 0, 4]} | ON_POLICY


def value(log, **options):
    """At γ = 0.5, both episodes above are worth 2, and 8 and 4 if they are read backwards."""
    return evaluate(log, 0.5, **options).estimates["weighted"].value


def cut_short(**flags):
    """Episodes of two steps, which pay 1 each. Going on for ever is worth 10 at γ = 0.9."""
    rows = np.arange(40)
    log = {"episode": rows // 2, "obs": 0 * rows, "action": rows // 4 % 2, "reward": 1 + 0 * rows}
    log |= dict.fromkeys(("behavior_prob", "target_prob_0", "target_prob_1"), 0.5 + 0 * rows)
    return log | {name: np.tile(pair, 20) for name, pair in flags.items()}


@pytest.mark.parametrize("name", ["timestep", "Time Step", "t", "stepIndex"])
def test_a_step_column_sorts_the_rows_under_its_usual_names(name):
    assert value(NEWEST_FIRST | {name: [2, 1, 0, 1, 0]}) == 2


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Schritt", [3, 2, 1, 2, 1]),
        ("timestamp", [1700000000000000003 - k for k in range(5)]),
        ("seen", [0.9, 0.4, 0.1, 7.5, 7.25]),
        ("wann", [f"2024-01-{day:02} 12:00:00" for day in (10, 9, 8, 2, 1)]),
        ("wann", np.array([9, 8, 7, 6, 5], "datetime64[D]")),
    ],
)
def test_a_column_that_might_be_the_order_stops_until_it_is_explained(name, cells):
    with pytest.raises(InputError, match=f"columns.order={name}.*ignore={name}"):
        value(NEWEST_FIRST | {name: cells})
    assert value(NEWEST_FIRST | {name: cells}, columns={"order": name}) == 2
    assert value(NEWEST_FIRST | {name: cells}, ignore=name) == 6
    # Where it agrees with the rows, nothing is in doubt.
    backwards = {key: x[::-1] for key, x in (NEWEST_FIRST | {name: cells}).items()}
    assert value(backwards) == 2


def test_shuffled_rows_and_unreadable_dates_are_suspected():
    with pytest.raises(InputError, match=r"columns\.order=k"):
        value(IN_ORDER | {"k": [1, 0, 2, 0, 1]})
    dates = IN_ORDER | {"wann": [f"0{day}/02/2024" for day in range(1, 6)]}
    with pytest.raises(InputError, match=r"columns\.order=wann"):
        value(dates)
    with pytest.raises(InputError, match="In row 0, wann is '01/02/2024'"):
        value(dates, columns={"order": "wann"})
    with pytest.raises(InputError, match="different in each of an episode's rows"):
        value(IN_ORDER | {"k": [1, 1, 2, 0, 1]}, columns={"order": "k"})
    with pytest.raises(InputError, match=r"lacks step 1.*columns\.order=t"):
        value(IN_ORDER | {"t": [0, 4, 8, 0, 4]})


@pytest.mark.parametrize(
    "flags",
    [
        {"is_terminal": [False, False], "is_truncated": [False, True]},
        {"terminateds": [0, 0], "truncateds": [0, 1]},
        {"terminals": ["no", "no"], "timeouts": ["", "yes"]},
        {"done": [0, 1], "infos/TimeLimit.truncated": [0, 1]},
        {"dones": [0, 0]},
    ],
)
def test_end_flags_are_read_under_their_usual_names(flags):
    assert evaluate(cut_short(**flags), 0.9).estimates["fitted"].value == pytest.approx(10)


@pytest.mark.parametrize(
    ("name", "pair"),
    [
        ("abgebrochen", [False, True]),
        ("mask", [1.0, 0.0]),
        ("game_over", [False, False]),
        ("why", ["", "timeout"]),
        ("end_reason", ["", "clock"]),
    ],
)
def test_a_column_that_might_be_the_end_flags_stops_until_it_is_explained(name, pair):
    log = cut_short(**{name: pair})
    with pytest.raises(InputError, match=f"columns.truncated={name}.*ignore={name}"):
        evaluate(log, 0.9)
    assert evaluate(log, 0.9, ignore=[name]).estimates["fitted"].value == pytest.approx(1.9)


def test_done_alone_is_enough_for_all_but_the_fit():
    log = cut_short(done=[0, 1])
    assert evaluate(log, 0.9, fit=None).estimates["weighted"].value == pytest.approx(1.9)
    with pytest.raises(InputError, match=r"columns\.terminated=done or columns\.truncated=done"):
        evaluate(log, 0.9)
    for role, right in (("terminated", 1.9), ("truncated", 10)):
        fitted = evaluate(log, 0.9, columns={role: "done"}).estimates["fitted"]
        assert fitted.value == pytest.approx(right)


@pytest.mark.parametrize(
    "boundaries",
    [
        {"terminals": [0, 0, 1, 0, 0], "timeouts": [0, 0, 0, 0, 1]},
        {"dones": [0, 0, 1, 0, 0]},
        {"episode_starts": [1, 0, 0, 1, 0]},
        {"step": [1, 2, 3, 1, 2]},
        {"step": [0, 1, 2, 0, 1], "terminated": [0, 0, 0, 0, 1]},
    ],
)
def test_unnamed_episodes_are_split_where_they_end(boundaries):
    result = evaluate(UNNAMED | boundaries, 0.5)
    assert (result.episodes, result.estimates["weighted"].value) == (2, 2)


def test_each_row_is_an_episode_only_if_the_user_says_so():
    with pytest.raises(InputError, match="one_step_episodes=true"):
        value(UNNAMED)
    assert value(UNNAMED, one_step_episodes=True) == pytest.approx(12 / 5)
    with pytest.raises(InputError, match="name the same episode"):
        value(IN_ORDER, one_step_episodes=True)


def test_a_log_is_not_split_past_a_column_that_might_split_it_otherwise():
    mixed = ON_POLICY | {"reward": [0, 0, 0, 4, 8], "terminated": [0, 0, 0, 1, 1]}
    mixed["user"] = list("ababa")
    with pytest.raises(InputError, match=r"columns\.episode=user"):
        value(mixed)
    assert value(mixed, columns={"episode": "user"}) == 2
    with pytest.raises(InputError, match=r"columns\.truncated=zeit_um"):
        value(UNNAMED | {"terminated": [0, 0, 0, 0, 1], "zeit_um": [0, 0, 1, 0, 0]})


def test_joined_logs_that_reuse_names_are_not_merged():
    joined = {key: x * 2 for key, x in IN_ORDER.items()} | {"machine": [0] * 5 + [1] * 5}
    with pytest.raises(InputError, match="row 0 comes back in row 5"):
        value(joined)
    assert value(joined, columns={"episode": ["machine", "episode"]}) == 2


def test_two_spellings_of_a_name_do_not_split_an_episode():
    with pytest.raises(InputError, match="In row 2, episode is 'Anna', after 'anna'"):
        value(IN_ORDER | {"episode": ["anna", "anna", "Anna", "bob", "bob"]})


def test_a_probability_may_pass_one_by_rounding():
    ones = np.full(5, np.nextafter(1, 2))
    assert value(IN_ORDER | {"behavior_prob": ones, "target_prob": ones}) == 2


def test_unread_columns_are_listed():
    result = evaluate(IN_ORDER | {"Price": [3, 9, 1, 4, 4], "note": list("abcde")}, 0.5)
    assert result.unread_columns == ["Price", "note"]
    assert "Columns not read: Price, note." in str(result)
    with pytest.raises(InputError, match="no column 'prize' to ignore"):
        value(IN_ORDER, ignore="prize")
    with pytest.raises(InputError, match="Both 'timestep' and 't'"):
        value(IN_ORDER | {"t": [0, 1, 2, 0, 1], "timestep": [2, 1, 0, 1, 0]})


@pytest.fixture(scope="module")
def log():
    frame = pl.DataFrame(simulate(60, 0)).sort("episode", "step")
    return frame.with_columns(terminated=pl.col("step") == pl.col("step").max().over("episode"))


@pytest.fixture(scope="module")
def clean(log):
    return evaluate(log, 0.9)


def test_d4rl(log, clean, tmp_path):
    arrays = as_d4rl(log)
    np.savez(tmp_path / "log.npz", **arrays)
    assert evaluate(arrays, 0.9) == evaluate(tmp_path / "log.npz", 0.9) == clean


def test_rllib_with_a_batch_of_steps_in_each_line(log, clean, tmp_path):
    names = {"episode": "eps_id", "step": "t", "action": "actions", "reward": "rewards"}
    log = log.rename(names | {"behavior_prob": "action_prob", "terminated": "terminateds"})
    log = log.with_columns(action_logp=np.log(0.5), obs=pl.concat_list("obs"), new_obs=[0])
    batches = log.group_by(pl.int_range(pl.len()).alias("unroll_id") // 7).agg(pl.all())
    batches.with_columns(type=pl.lit("SampleBatch")).write_ndjson(tmp_path / "output.json")
    assert evaluate(log, 0.9) == evaluate(tmp_path / "output.json", 0.9) == clean


def test_minari_names_with_an_episode_in_each_row(log, clean):
    names = {"episode": "id", "obs": "observations", "terminated": "terminations"}
    episodes = log.drop("step").rename(names).group_by("id").agg(pl.all())
    assert evaluate(episodes.with_columns(pl.col("observations").list.concat(9)), 0.9) == clean
    assert evaluate(episodes.to_dict(as_series=False), 0.9) == clean


@pytest.mark.parametrize("filler", [0, None])
def test_the_last_row_in_rlds_is_no_step(log, clean, filler):
    steps = log.rename({"obs": "observation"}).with_columns(is_last=False, is_terminal=False)
    closing = steps.filter("terminated").with_columns(
        pl.col("step") + 1,
        **dict.fromkeys(("action", "reward", "behavior_prob"), pl.lit(filler)),
        is_last=True,
        is_terminal=True,
    )
    rows = pl.concat([steps, closing], how="vertical_relaxed").sort("episode", "step")
    rows = rows.with_columns(is_first=pl.col("step") == 0, discount=1.0).drop("terminated", "step")
    nested = rows.group_by("episode").agg(steps=pl.struct(pl.exclude("episode"))).drop("episode")
    assert evaluate(rows.drop("episode"), 0.9) == evaluate(nested, 0.9) == clean


def test_a_reward_in_the_last_row_of_rlds_is_ambiguous():
    log = IN_ORDER | {"is_last": [0, 0, 1, 0, 1]}
    with pytest.raises(InputError, match=r"In row 2, is_last.*columns\.done=is_last"):
        value(log)
    assert value(log, columns={"done": "is_last"}) == 2
    assert value(log, columns={"is_last": "is_last"}) == 0


def test_actions_that_count_from_one(log, clean):
    shifted = log.with_columns(pl.col("action") + 1)
    with pytest.raises(InputError, match="first_action"):
        evaluate(shifted, 0.9)
    assert evaluate(shifted, 0.9, first_action=1) == clean
    shifted = shifted.rename({"target_prob_1": "target_prob_2", "target_prob_0": "target_prob_1"})
    assert evaluate(shifted, 0.9) == clean
    with pytest.raises(InputError, match="from 0 or from 1"):
        evaluate(shifted.with_columns(action=1), 0.9)


def test_a_policy_keeps_to_the_logs_action_mask():
    log = {"obs": [0, 0], "action": [0, 1], "reward": [1, 3], "behavior_prob": [0.5, 0.5]}
    options = {"target": lambda obs: [[0.1, 0.3, 0.6]] * len(obs), "one_step_episodes": True}
    result = evaluate(log | {"action_mask": [[1, 1, 0]] * 2}, 1, **options)
    assert result.estimates["ordinary"].value == pytest.approx(2.5)
