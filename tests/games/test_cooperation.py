import jax
import numpy as np
import pytest
from scipy.optimize import linprog

import jaxrl_tab as tab
from tests.games import normal_forms as forms


def test_the_known_values():
    for game, expected in (
        (([[0, 0], [0, 4]], [[2, 0], [2, 0]]), [1, 3]),
        (([[20, 40], [100, 50]], [[40, 200], [80, 100]]), [95, 145]),
    ):
        np.testing.assert_allclose(tab.games.coco(game).payoffs, expected, rtol=1e-6)


def test_values_payments_and_gradients_against_a_linear_program():
    games = forms.hard_games(0, 24, (4, 3), units=False)
    batch = forms.padded(games, (4, 3), len(games))

    def first_values(payoffs):
        deal = tab.games.coco(tab.NormalFormGame(payoffs, legal=batch.legal))
        return deal.payoffs[:, 0].sum(), deal

    slopes, deal = jax.device_get(jax.jit(jax.grad(first_values, has_aux=True))(batch.payoffs))
    assert deal.converged.all()
    for index, (a, b) in enumerate(games):
        half = (a - b) / 2
        value = 1 / -linprog(-np.ones(a.shape[1]), half + 9, np.ones(len(a))).fun - 9
        expected = (a + b).max() / 2 + np.array([value, -value])
        np.testing.assert_allclose(deal.payoffs[index], expected, atol=1e-5)
        x, y = forms.cropped(deal.strategies, index, games[index])
        np.testing.assert_allclose(
            x @ games[index] @ y + deal.side_payments[index], expected, atol=1e-5
        )
        threats = np.outer(*(x[index] for x in deal.threats))
        for slope, sign in zip(slopes, (1, -1), strict=True):
            expected = (deal.distribution[index] + sign * threats) / 2
            np.testing.assert_allclose(slope[index], expected, atol=1e-5)


def test_it_needs_two_players():
    with pytest.raises(ValueError, match="coco needs 2 players"):
        tab.games.coco(tuple(np.zeros((3, 2, 2, 2))))
