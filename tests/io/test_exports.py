import csv
import dataclasses
import json
import sys

import numpy as np
import pandas as pd
import pytest

import jaxrl_tab as tab

NAMES = tab.Names(["=1+1", "-x", "-2"], ["@a", "+1"])


def solution(batch=(), horizon=None, soft=False, names=NAMES):
    rng, time = np.random.default_rng(0), () if horizon is None else (horizon,)
    q_values = rng.normal(size=(*batch, *time, 3, 2)).astype(np.float32)
    q_values[..., 0, 0] = -np.inf
    weights = np.exp(q_values)
    return tab.Solution(
        values=-rng.random((*batch, *(t + 1 for t in time), 3), np.float32),
        q_values=q_values,
        policy=weights / weights.sum(-1, keepdims=True) if soft else q_values.argmax(-1),
        **dict.fromkeys(["start_value", "error_bound"], np.full(batch, 0.1, np.float32)),
        **dict.fromkeys(["steps", "status", "path"], np.ones(batch, int)),
        names=names,
    )


def model(terminal):
    return tab.MDP(np.ones((3, 2, 3)) / 3, np.zeros((3, 2)), 0.5, terminal=np.array(terminal) > 0)


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("horizon", [None, 0, 2])
@pytest.mark.parametrize("batch", [(), (3,), (2, 3)])
def test_every_row_holds_its_own_entries(tmp_path, batch, horizon, soft):
    x = solution(batch, horizon, soft)
    frame = tab.to_frame(x)
    keys = [name for name in frame if name.startswith(("problem", "time"))]
    assert (len(frame), len(keys)) == (x.values.size, x.values.ndim - 1)
    for row in frame.to_dict("records"):
        place = (*(row[key] for key in keys), NAMES.states.index(row["state"]))
        assert (row["value"], row["status"]) == (x.values[place], "MAX_STEPS")
        if row.get("time", -1) == horizon:
            assert pd.isna([row["action"], row["q_+1"]]).all()
            continue
        assert row["action"] == NAMES.actions[x.q_values[place].argmax()]
        assert (row["q_+1"], np.isnan(row["q_@a"])) == (x.q_values[*place, 1], place[-1] == 0)
        assert not soft or row["probability_+1"] == x.policy[*place, 1]

    tab.save(tmp_path / "x.json", x)
    saved = json.loads((tmp_path / "x.json").read_text(), parse_constant=pytest.fail)
    assert np.shape(saved["status"]) == batch
    tab.save(tmp_path / "x.csv", x)
    for other in (pd.DataFrame(saved["rows"]), pd.read_csv(tmp_path / "x.csv")):
        for name in (*keys, "value", "q_@a"):
            np.testing.assert_array_equal(other[name].astype("f"), frame[name])


def test_names_stay_text_and_numbers_stay_numbers(tmp_path):
    x = dataclasses.replace(solution(), values=np.array([-1.5, -np.inf, np.nan], np.float32))
    tab.save(tmp_path / "x.csv", x)
    rows = list(csv.DictReader((tmp_path / "x.csv").read_text().splitlines()))
    assert [row["state"] for row in rows] == ["'=1+1", "'-x", "-2"]
    assert [row["value"] for row in rows] == ["-1.5", "'-inf", ""]
    assert (rows[0]["action"], rows[0]["error_bound"]) == ("'+1", "0.1")


def test_a_terminal_state_shows_no_action():
    def blank(x, mdp):
        return tab.to_frame(x, model=mdp)["action"].isna().astype(int).tolist()

    pair, timed = model([[0, 0, 1], [0, 1, 0]]), solution(horizon=2, names=None)
    assert blank(solution((2,)), pair) == [0, 0, 1, 0, 1, 0]
    assert blank(solution((2,), 1), pair) == [0, 0, 1, 1, 1, 1, 0, 1, 0, 1, 1, 1]
    assert blank(timed, tab.TimeVarying(pair)) == [0, 0, 1, 0, 1, 0, 1, 1, 1]
    with pytest.raises(ValueError, match="not the one that was solved"):
        blank(solution((3,)), pair)


def test_other_results():
    fields = vars(solution(names=tab.Names(actions="aa")))
    evaluation = tab.Evaluation(**{k: x for k, x in fields.items() if "policy" not in k})
    assert list(tab.to_frame(evaluation))[:4] == ["state", "value", "q_0_a", "q_1_a"]
    shared = {k: fields[k] for k in ("policy", "error_bound", "steps", "status")}
    average = tab.mdp.AverageReward(gain=np.ones(3), bias=np.arange(3.0), **shared)
    assert tab.to_frame(average)["bias"].tolist() == [0, 1, 2]
    plans = tab.pomdp.Solution(
        alpha_vectors=np.arange(12.0).reshape(2, 2, 3),
        actions=np.array([[0, 1], [1, 0]]),
        **dict.fromkeys(["steps", "status", "lower_bound", "upper_bound"], np.array(0)),
        horizon=2,
        names=NAMES,
    )
    row = tab.to_frame(plans).iloc[2]
    assert row[["time", "vector", "action", "value_-x"]].tolist() == [1, 0, "+1", 7]
    vectors = tab.pomdp.AlphaVectors(plans.alpha_vectors, [1, 0])
    assert tab.to_frame(vectors)["value_2"].tolist() == [2, 5, 8, 11]


def test_misuse_is_named(tmp_path, monkeypatch):
    with pytest.raises(TypeError, match="cannot save a MDP"):
        tab.save(tmp_path / "x.json", model([0, 0, 0]))
    with pytest.raises(ValueError, match="only written"):
        tab.load(tmp_path / "x.json")
    with pytest.raises(TypeError, match="not a MDP"):
        tab.to_frame(model([0, 0, 0]))
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r"jaxrl_tab\[pandas\]"):
        tab.to_frame(solution())
