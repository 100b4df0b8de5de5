import jax
import numpy as np
import pytest

import jaxrl_tab as tab
from tests.games import normal_forms as forms

_SHAPE, _BATCH = (6, 6, 2), 60


def _pure(games):
    return np.asarray(tab.games.pure_equilibria(forms.padded(games, _SHAPE, _BATCH)))


def test_the_published_counts_of_pure_equilibria():
    rows, games = zip(*forms.published(), strict=True)
    counts = _pure(games).sum((1, 2, 3))[: len(rows)]
    assert counts.tolist() == [int(row["n_pure_nash_pygambit"]) for row in rows]


def test_pure_equilibria_are_the_joint_actions_without_regret():
    games = forms.hard_games(0, _BATCH, (3, 4, 2), units=False)
    for game, mask in zip(games, _pure(games), strict=True):
        expected = [
            list(cell)
            for cell in np.ndindex(game.shape[1:])
            if not forms.regrets(
                game, [np.eye(n)[a] for a, n in zip(cell, game.shape[1:], strict=True)]
            ).any()
        ]
        assert np.argwhere(mask).tolist() == expected


def test_best_responses_in_any_units():
    games, rng = forms.hard_games(1, _BATCH, _SHAPE), np.random.default_rng(0)
    batch = forms.padded(games, _SHAPE, _BATCH)
    weights = [np.asarray(legal) * rng.integers(1, 3, legal.shape) for legal in batch.legal]
    strategies = [x / x.sum(1, keepdims=True) for x in weights]
    found = jax.device_get(tab.games.best_responses(batch, strategies))
    for index, game in enumerate(games):
        own, ranges = forms.cropped(strategies, index, game), forms.ranges(game)
        assert (np.abs(found.regret[index] - forms.regrets(game, own)) <= 1e-6 * ranges).all()
        for player, values in enumerate(forms.action_values(game, own)):
            noise, count = 1e-5 * np.abs(game[player]).max(), len(values)
            expected = np.append(values, [-np.inf] * (_SHAPE[player] - count))
            np.testing.assert_allclose(found.action_values[player][index], expected, atol=noise)
            assert abs(found.payoffs[index, player] - values @ own[player]) <= noise
            best, losses = found.best[player][index], values.max() - expected
            assert best[losses == 0].all()
            assert (losses[best] <= 1e-5 * ranges[player] + 1e-9 * noise).all()


def test_strategies_must_be_distributions_over_legal_actions():
    game = tab.NormalFormGame(tuple(forms.CHICKEN), legal=([True, False], None))
    with pytest.raises(tab.InvalidModelError, match=r"strategies\[1\] sums to 2"):
        tab.games.best_responses(game, ([1, 0], [1, 1]))
    with pytest.raises(tab.InvalidModelError, match="illegal player 0's action 1"):
        tab.games.best_responses(game, ([0, 1], [1, 0]))
