"""The folk theorem's regions, and Littman and Stone's equilibria."""

import dataclasses
import itertools
from fractions import Fraction

import jax
import numpy as np
import pytest
from scipy.optimize import linprog

import jaxrl_tab as tab
from jaxrl_tab.games.repeated._cycles import simplest_fraction

repeated = tab.games.repeated
FAMILIES = ("normal", "ternary", "zero-sum", "nearly zero-sum", "indifferent", "constant", "scaled")


def random_game(rng, family, shape):
    first, second = rng.normal(size=(2, *shape))
    if family == "ternary":
        first, second = rng.integers(-1, 2, (2, *shape))
    elif family in ("zero-sum", "nearly zero-sum"):
        second = (family != "zero-sum") * 10.0 ** rng.integers(-7, 0) * second - first
    elif family in ("indifferent", "constant"):
        first, second = first * (family != "constant"), 0 * second + 2
    elif family == "scaled":
        first, second = 1e-10 * first, 1e10 * (second + 10)
    return np.float32(first), np.float32(second)


def security_level(own):
    """Of the player who picks the row, by HiGHS on payoffs from 1 to 2."""
    low, span = float(own.min()), float(np.ptp(own)) or 1
    ones = np.ones(own.shape[1])
    return low + span * (1 / linprog(np.ones(len(own)), -((own - low) / span + 1).T, -ones).fun - 1)


def best_average(own, rival):
    """The optimal gain of a multichain MDP from state 0, by its linear program."""
    outputs, transitions = (np.asarray(x, float) for x in (rival.outputs, rival.transitions))
    outputs = outputs / outputs.sum(1, keepdims=True)
    size, low, span = len(outputs), float(own.min()), float(np.ptp(own)) or 1
    drift = np.einsum("qb,qbar->qar", outputs, transitions) - np.eye(size)[:, None]
    drift, here = drift.reshape(-1, size), np.eye(size).repeat(len(own), 0)
    rewards = (outputs @ (own.T - low) / span).ravel()
    matrix, limits = np.block([[drift, 0 * drift], [-here, drift]]), np.r_[0 * rewards, -rewards]
    return low + span * linprog(np.eye(2 * size)[0], matrix, limits, bounds=(None, None)).fun


def played_averages(game, automata):
    """Once round the cycle, which must bring both automata back to state 0."""
    first, second = jax.device_get(automata)
    state, total = 0, []
    while not total or state:
        x, y = first.outputs[state], second.outputs[state]
        total.append([x @ np.float64(paid) @ y for paid in game])
        a, b = x.argmax(), y.argmax()
        assert second.transitions[state, b, a].argmax() == first.transitions[state, a, b].argmax()
        state = first.transitions[state, a, b].argmax()
        assert len(total) <= len(first.outputs)
    return np.mean(total, 0)


def assert_equilibrium(game, agreement, automata):
    allowed = 1e-5 * np.ptp(game, axis=(1, 2)) + 2e-7 * np.abs(game).max((1, 2))
    earned = played_averages(game, automata)
    best = best_average(game[0], automata[1]), best_average(game[1].T, automata[0])
    assert (abs(earned - np.asarray(agreement.payoffs)) <= allowed).all()
    assert (best - earned <= allowed).all()


def test_littman_stone_gives_equilibria_at_the_bargaining_point():
    rng = np.random.default_rng(0)
    games = [random_game(rng, family, (3, 2)) for family in FAMILIES for _ in range(10)]
    agreements = jax.device_get([repeated.littman_stone(game) for game in games])
    automata = jax.device_get(jax.tree.map(lambda *x: np.stack(x), *agreements).automata())
    periods = np.array([x.rounds.sum() for x in agreements])
    assert min((periods == 0).sum(), (periods == 1).sum(), (periods > 2).sum()) > 3
    for i, (game, agreement) in enumerate(zip(games, agreements, strict=True)):
        own = jax.tree.map(lambda x, i=i: x[i], automata)
        if not periods[i]:  # Every state then plays the same, so the last stands for them all.
            own = jax.tree.map(lambda x: x[-1:] if x.ndim == 2 else x[-1:, ..., -1:], own)
        assert_equilibrium(game, agreement, own)
        levels = np.array([security_level(game[0]), security_level(game[1].T)])
        spans = np.ptp(game, axis=(1, 2)) + 1e-30
        gains = (np.reshape(game, (2, -1)).T - levels) / spans
        shares = np.linspace(0, 1, 501)[:, None, None, None]
        best = (shares * gains + (1 - shares) * gains[:, None]).clip(0).prod(-1).max()
        assert ((agreement.bargain - levels) / spans).clip(0).prod() >= best - 1e-5


def test_a_narrow_bargain_gets_a_cycle_as_long_as_it_needs():
    # Both can be sure of 0, and gain only if (1, -1) is played 98 to 104 times as often.
    game = np.float32([[[1, -1], [0, 0], [-98, -1]], [[-1, 0], [0, 0], [104, 0]]])
    agreement = repeated.littman_stone(tuple(game))
    assert agreement.rounds.sum() > 98
    assert (np.asarray(agreement.payoffs) > 0).all()
    with pytest.raises(ValueError, match="a cycle of 99999 rounds"):
        dataclasses.replace(agreement, rounds=np.array([99998, 1])).automata()


def test_simplest_fractions():
    ends = np.sort(np.random.default_rng(1).integers(-20, 1044, (2, 300)), 0) / 1024
    ends = ends[:, (ends[0] <= 1) & (ends[1] >= 0)]
    ends[1, ::2] = np.minimum(ends[1], abs(ends[0]) + 1 / 1024)[::2]
    found = np.transpose(jax.jit(jax.vmap(simplest_fraction))(*ends)).tolist()
    for (low, high), (top, bottom) in zip(ends.T, found, strict=True):
        assert low <= Fraction(top, bottom) <= high
        assert bottom == next(q for q in itertools.count(1) if np.ceil(low * q) <= high * q)


@pytest.mark.parametrize(
    ("game", "feasible", "enforceable"),
    [
        (([[3, 0], [5, 1]], [[3, 5], [0, 1]]), 4, [[1, 1], [1, 13 / 3], [3, 3], [13 / 3, 1]]),
        (([[3, -1], [-2, 1]], [[-3, 1], [2, -1]]), 2, [[1 / 7, -1 / 7]]),
        (([[0.7, 0.1], [0.2, 0.4]], [[0.3, 0.9], [0.8, 0.6]]), 2, [[0.325, 0.675]]),
        (([[2, 0], [0, 2]], [[2, 0], [0, 2]]), 2, [[1, 1], [2, 2]]),
        (([[7, 7], [7, 7]], [[0, 0], [0, 0]]), 1, [[7, 0]]),
    ],
)
def test_regions_that_are_polygons_segments_and_points(game, feasible, enforceable):
    assert len(repeated.feasible_region(game).vertices) == feasible
    region = repeated.enforceable_region(game)
    np.testing.assert_allclose(sorted(region.vertices.tolist()), enforceable, atol=1e-6)
    corner = np.array(enforceable[-1])
    points = [np.mean(enforceable, 0), corner, corner + 1e-4 * (corner - enforceable[0] + 1)]
    assert region.contains(points).tolist() == [True, True, False]


def test_membership_agrees_with_a_linear_program():
    rng, inside = np.random.default_rng(2), 0
    for _ in range(20):
        game = random_game(rng, "normal", (2, 2))
        corners = np.reshape(game, (2, 4))
        points = (rng.dirichlet(np.ones(4), 3) * 1.5 - 0.125) @ corners.T
        mixes = np.r_[corners, np.ones((1, 4))]
        feasible = [linprog(np.zeros(4), A_eq=mixes, b_eq=[*x, 1]).success for x in points]
        rational = (points >= [security_level(game[0]), security_level(game[1].T)]).all(1)
        assert repeated.feasible_region(game).contains(points).tolist() == feasible
        found = repeated.enforceable_region(game).contains(points)
        np.testing.assert_array_equal(found, rational & feasible)
        inside += (rational & feasible).sum()
    assert inside > 3


def test_regions_refuse_batches():
    with pytest.raises(tab.InvalidModelError, match="takes one game"):
        repeated.feasible_region((np.ones((3, 2, 2)), np.ones((2, 2))))
