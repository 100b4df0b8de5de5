import subprocess
import sys
import types

import numpy as np
import pytest

import jaxrl_tab as tab
from jaxrl_tab.learn.results import Curves, Training
from tests.plot.drawing import new_axes, texts

AWKWARD = ["$x$", "$x", "_a", "a\\b"]


def training_of(reward, *, players=False, names=None):
    shape = reward.shape[:-1] if players else reward.shape
    steps = np.broadcast_to(10 * np.arange(1, shape[-1] + 1), shape)
    curves = Curves(steps=steps, reward=reward, episodes=steps, returns=reward)
    absent = dict.fromkeys(["q_values", "values", "policy", "state"])
    return Training(curves=curves, diverged=np.zeros(shape[:-1], bool), names=names, **absent)


def legend(ax):
    return [x.get_text() for x in ax.get_legend().texts]


def test_curves_are_means_in_bands_of_quantiles():
    reward = np.random.default_rng(0).exponential(size=(4, 11, 3))
    ax = tab.plot.curves(training_of(reward), "reward", labels=AWKWARD, ax=new_axes())
    assert set(AWKWARD) <= set(texts(ax))
    for runs, line, band in zip(reward, ax.lines, ax.collections, strict=True):
        np.testing.assert_allclose(line.get_xydata().T, [[10, 20, 30], runs.mean(0)])
        edges = np.unique(band.get_paths()[0].vertices[:, 1].round(9))
        np.testing.assert_allclose(edges, np.unique(np.sort(runs, 0)[[1, -2]]), atol=1e-8)
    tab.plot.curves({"_more": training_of(reward[0, 0])}, "reward", ax=ax)
    assert legend(ax) == [*AWKWARD, "_more"]


def test_players_get_a_line_each():
    reward = np.arange(12.0).reshape(2, 3, 2)
    game = training_of(reward, players=True, names=tab.GameNames(players=["A", "B"]))
    ax = tab.plot.curves(game, "reward", ax=new_axes())
    assert legend(ax) == ["A", "B"]
    assert ax.lines[1].get_ydata().tolist() == [4, 6, 8]


def test_a_failed_run_ends_the_line_but_an_interval_without_episodes_does_not():
    training = training_of(np.array([[1, np.nan], [3, 5]]))
    for field, expected in {"reward": [2], "returns": [2, 5]}.items():
        ax = tab.plot.curves(training, field, ax=new_axes())
        assert ax.lines[0].get_ydata().tolist() == expected


def test_convergence_of_bounds_and_histories():
    sweeps = types.SimpleNamespace(steps=np.array([2, 1]), error_bound=np.array([0.1, 1]))
    ax = tab.plot.convergence({"_a": sweeps}, ax=new_axes())
    assert (ax.lines[0].get_xydata().tolist(), legend(ax)) == ([[1, 1], [2, 0.1]], ["_a"])
    fits = types.SimpleNamespace(history=np.array([[1, 2, 2, 2], [3, 1, 2, 3]]))
    heights = [x.get_ydata() for x in tab.plot.convergence(fits, ax=new_axes()).lines]
    np.testing.assert_array_equal(heights, [[1, 2, np.nan, np.nan], [3, 1, 2, 3]])


@pytest.mark.parametrize("seed", range(8))
def test_the_envelope_is_the_largest_vector_at_each_belief(seed):
    random = np.random.default_rng(seed)
    # Small integers make repeats, parallels and three lines through one point.
    vectors = random.integers(-3, 4, (9, 3)) * 1.0 if seed % 2 else random.normal(size=(9, 3))
    plans = tab.pomdp.AlphaVectors(vectors, np.arange(9) % 3)
    ax = tab.plot.alpha_vectors(plans, between=(2, 0), ax=new_axes())
    corners = np.vstack([x.get_xydata() for x in ax.lines if x.get_linewidth() == 3])
    chances = np.linspace(0, 1, 101)
    expected = (vectors[:, [2, 0]] @ [1 - chances, chances]).max(0)
    np.testing.assert_allclose(np.interp(chances, *corners.T), expected, atol=1e-6)
    certain = tab.plot.alpha_vectors(plans, ax=new_axes()).collections[0].get_offsets()
    np.testing.assert_allclose(certain[:, 0], vectors.max(0), atol=1e-6)


def test_alpha_vectors_over_a_horizon_keep_their_names():
    plans = tab.pomdp.Planned(
        alpha_vectors=np.array([np.eye(2), 2 * np.eye(2)]),
        actions=np.array([[0, 1], [1, 0]]),
        steps=np.zeros(()),
        status=np.zeros(()),
        horizon=2,
        names=tab.Names(AWKWARD[:2], AWKWARD[2:]),
    )
    ax = tab.plot.alpha_vectors(plans, time=1, between=("$x", "$x$"), ax=new_axes())
    assert {"belief in $x$, against $x", *AWKWARD[2:]} <= set(texts(ax))
    assert ax.lines[0].get_xydata().tolist() == [[0, 2], [0.5, 1]]
    assert ax.lines[0].get_color() == ax.get_legend().legend_handles[0].get_color()


@pytest.mark.parametrize("labels", [AWKWARD, [*AWKWARD, "more"]])
def test_beliefs_as_lines_and_as_a_map(labels):
    table = np.random.default_rng(0).dirichlet(np.ones(len(labels)), 3)
    ax = tab.plot.beliefs(table, names=tab.Names(labels), states=[0, 3, 1], ax=new_axes())
    assert set(labels) <= set(texts(ax))
    drawn = ax.images[0].get_array() if ax.images else [x.get_ydata() for x in ax.lines[:-1]]
    np.testing.assert_array_equal(drawn, table.T)


def test_payoff_region_of_an_uneven_game():
    names = tab.GameNames(AWKWARD[:2], [AWKWARD[:2], AWKWARD[2:]])
    game = tab.NormalFormGame(([[3.0, 0], [5, 1]], [[6.0, 10], [0, 2]]), names=names)
    ax = tab.plot.payoff_region(game, ax=new_axes())
    assert "payoff to $x$" in texts(ax)
    assert {x.get_text(): tuple(x.xy) for x in ax.texts}["$x$, a\\b"] == (0, 10)
    feasible, enforceable = (x.get_xy() for x in ax.patches)
    assert set(map(tuple, feasible)) == {(3, 6), (0, 10), (5, 0), (1, 2)}
    np.testing.assert_allclose([enforceable.min(0), ax.lines[0].get_xydata()[0]], [[1, 2]] * 2)


def test_bars_run_from_one_to_each_ratio():
    ax = tab.plot.ratios(dict(zip(AWKWARD, [0.5, 1, 2.5, 1200], strict=True)), ax=new_axes())
    assert {*AWKWARD, "0.5×", "1,200×"} <= set(texts(ax))
    assert [x.get_x() + x.get_width() for x in ax.patches] == [0.5, 1, 2.5, 1200]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: tab.plot.curves(training_of(np.ones(3)), "regret"), "no regret curve"),
        (lambda: tab.plot.curves(training_of(np.ones(3)), "loss"), "one of reward"),
        (lambda: tab.plot.curves(training_of(np.ones(3)), labels=["a", "b"]), "list of 1"),
        (lambda: tab.plot.curves(training_of(np.ones((21, 2, 3)))), "seeds on the last"),
        (lambda: tab.plot.convergence(training_of(np.ones(3))), "max_steps"),
        (lambda: tab.plot.beliefs(np.ones((5, 3, 2))), r"pick one .* x\[0\]"),
        (lambda: tab.plot.beliefs(np.ones((3, 2)), states=[0, 1, 2]), "from 0 to 1"),
        (lambda: tab.plot.alpha_vectors(tab.pomdp.AlphaVectors([[[0.0]]], [[0]])), "pick one"),
        (lambda: tab.plot.payoff_region([np.ones((3, 2, 2))] * 2), "pick one"),
        (lambda: tab.plot.ratios({"a": 0}), "'a' is 0"),
    ],
)
def test_bad_input_is_refused_by_cause(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_the_extra_is_named_and_pyplot_is_left_alone():
    script = """
import sys
import jaxrl_tab as tab

sys.modules["matplotlib"] = None
try:
    tab.plot.ratios
except ModuleNotFoundError as error:
    print(error)
del sys.modules["matplotlib"]

from matplotlib.figure import Figure

tab.plot.ratios({"a": 2}, ax=Figure().subplots())
assert "matplotlib.pyplot" not in sys.modules
"""
    assert "[plot]" in subprocess.check_output([sys.executable, "-c", script], text=True)
