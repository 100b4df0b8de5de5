import itertools

import jax
import numpy as np
import pytest
from scipy.optimize import linprog

import jaxrl_tab as tab
from tests.games import normal_forms as forms

_SHAPE, _BATCH = (6, 6, 2), 40


@jax.jit
def _with_slopes(game, weights):
    """The results, and their derivatives as player 0's first payoff rises."""

    def solve(step):
        payoffs = (game.payoffs[0].at[:, 0, 0, 0].add(step), *game.payoffs[1:])
        changed = tab.NormalFormGame(payoffs, legal=game.legal)
        return tab.games.correlated_equilibrium(changed, objective=weights)

    return jax.jvp(solve, (0.0,), (1.0,))


def _weighted(games, players, actions=0):
    weights = tab.games.Weights(
        np.broadcast_to(np.float32(players), (_BATCH, 3)),
        np.broadcast_to(np.float32(actions), (_BATCH, *_SHAPE)),
    )
    return jax.device_get(_with_slopes(forms.padded(games, _SHAPE, _BATCH), weights))


def _temptations(game, player, coarse):
    """`[advice, deviation, joint actions]` as fractions of the player's range."""
    table, count = game[player], game.shape[1 + player]
    gains = np.zeros((count, count, *table.shape))
    for cell, other in itertools.product(np.ndindex(table.shape), range(count)):
        changed = (*cell[:player], other, *cell[player + 1 :])
        gains[(0 if coarse else cell[player], other, *cell)] = table[changed] - table[cell]
    return gains.reshape(count, count, -1) / (np.ptp(table) or 1)


def _assert_best(game, distribution, goals, coarse=False):
    chances = distribution[tuple(map(slice, game.shape[1:]))].ravel().astype(float)
    assert chances.min() >= 0
    assert abs(chances.sum() - 1) < 1e-5
    gains = [_temptations(game, player, coarse) for player in range(len(game))]
    assert max((x @ chances).max(1).sum() for x in gains) <= 1e-5
    goals = goals.reshape(-1, len(chances))
    goals = (goals - goals.min()) / (np.ptp(goals) or 1)
    rows = np.vstack([-goals, *(x.reshape(-1, len(chances)) for x in gains)])
    least = np.append(np.zeros_like(chances), 1)
    rows = np.column_stack([rows, np.arange(len(rows)) < len(goals)])
    best = -linprog(-least, rows, np.zeros(len(rows)), [1 - least], [1]).fun
    assert (goals @ chances).min() >= best - 1e-4


def test_the_published_extremes_of_welfare():
    rows, games = zip(*forms.published(), strict=True)
    for sign, column in ((1, "ce_max_welfare_highs"), (-1, "ce_min_welfare_highs")):
        found, _ = _weighted(games, sign)
        assert found.converged.all()
        for row, game, payoffs in zip(rows, games, found.payoffs, strict=False):
            assert abs(payoffs.sum() - float(row[column])) <= 2e-6 * forms.ranges(game).sum(), row


def test_chicken_and_its_derivatives():
    for sign, welfare in ((1, 10.5), (-1, 7.2)):
        step = 0.01 * (np.arange(8) == 0).reshape(2, 2, 2)
        found, slopes = _weighted([forms.CHICKEN + k * step for k in (0, -1, 1)], sign)
        assert found.payoffs[0].sum() == pytest.approx(welfare, abs=1e-5)
        differences = (found.payoffs[2] - found.payoffs[1]) / 0.02
        np.testing.assert_allclose(slopes.payoffs[0], differences, atol=1e-3)


@pytest.mark.parametrize("seed", range(2))
def test_custom_objectives_on_degenerate_games_in_any_units(seed):
    games, rng = forms.hard_games(seed, _BATCH, (5, 4, 2)), np.random.default_rng(seed)
    scales = np.array([np.abs(game).reshape(3, -1).max(1) for game in games])
    players = rng.normal(size=(_BATCH, 3)) / np.where(scales > 0, scales, 1)
    actions = rng.normal(size=(_BATCH, *_SHAPE)) * seed
    found, _ = _weighted(games, players, actions)
    assert found.converged.all()
    for game, chances, weights, bonus in zip(
        games, found.distribution, players, actions, strict=True
    ):
        goals = (
            np.tensordot(np.float32(weights), game, 1) + bonus[tuple(map(slice, game.shape[1:]))]
        )
        _assert_best(game, chances, goals)


def test_coarse_and_egalitarian():
    games = forms.hard_games(2, _BATCH, (3, 3, 3), units=False)
    found = tab.games.correlated_equilibrium(
        forms.padded(games, (3, 3, 3), _BATCH), objective="egalitarian", coarse=True
    )
    for game, chances in zip(games, np.asarray(found.distribution), strict=True):
        _assert_best(game, chances, game, coarse=True)


def test_a_weight_that_is_not_finite_spoils_only_its_own_problem():
    found, _ = _weighted([forms.CHICKEN], np.where(np.arange(_BATCH) == 0, np.nan, 1)[:, None])
    assert found.status[:2].tolist() == [tab.Status.INVALID, tab.Status.CONVERGED]


def test_bad_requests_name_their_cause():
    solve, chicken = tab.games.correlated_equilibrium, tuple(forms.CHICKEN)
    with pytest.raises(ValueError, match=r"objective must be.*Weights"):
        solve(chicken, objective=np.ones(2))
    with pytest.raises(ValueError, match="3 weights for 2 players"):
        solve(chicken, objective=tab.games.Weights(players=[1, 1, 1]))
    with pytest.raises(ValueError, match="coarse=True has fewer"):
        solve(tuple(np.zeros((2, 64, 64))))
