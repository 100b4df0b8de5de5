import functools

import jax
import numpy as np
import pytest

import jaxrl_tab as tab
from tests.games import normal_forms as forms

_LABELLED = 2048


def _assert_equilibria(games, found, tolerance=1e-5):
    found = jax.device_get(found)
    assert found.converged.all()
    for index, game in enumerate(games):
        strategies = forms.cropped(found.strategies, index, game)
        assert all(x.min() >= 0 and abs(x.sum() - 1) < 1e-6 for x in strategies)
        regrets, ranges = forms.regrets(game, strategies), forms.ranges(game)
        assert (regrets <= tolerance * ranges).all(), index
        assert (np.abs(found.regret[index, : len(game)] - regrets) <= 1e-6 * ranges).all()
        payoffs = (game * functools.reduce(np.multiply.outer, strategies)).reshape(len(game), -1)
        error = np.abs(found.payoffs[index, : len(game)] - payoffs.sum(1))
        assert (error <= 1e-5 * np.abs(game).reshape(len(game), -1).max(1)).all()


def _from_labels(games, labels, **options):
    labels = np.resize(labels, _LABELLED)
    return tab.games.lemke_howson(forms.padded(games, (6, 6), _LABELLED), label=labels, **options)


def test_lemke_howson_solves_degenerate_games_in_any_units_from_any_label():
    games = forms.hard_games(0, _LABELLED, (6, 6))
    _assert_equilibria(games, _from_labels(games, np.random.default_rng(0).permutation(12)))


def test_lemke_howson_solves_the_published_games():
    games = [game for _, game in forms.published() if len(game) == 2 for _ in range(12)]
    _assert_equilibria(games, _from_labels(games, np.arange(12)))


def test_lemke_howson_finds_the_known_answers_at_every_scale():
    scales = 10.0 ** np.arange(-10, 11)
    found = jax.device_get(_from_labels([x * forms.SEVENTHS for x in scales] + [forms.SEGMENT], 0))
    np.testing.assert_allclose(found.payoffs[:21, 0] / scales, 1 / 7, rtol=1e-5)
    np.testing.assert_allclose(found.strategies[0][:21, 0], 3 / 7, rtol=1e-5)
    np.testing.assert_allclose(found.strategies[1][:21, 0], 2 / 7, rtol=1e-5)
    np.testing.assert_allclose(found.payoffs[21], 0, atol=1e-6)


def test_huge_penalties_do_not_excuse_a_regret():
    rng = np.random.default_rng(0)
    games = rng.normal(size=(100, 2, 4, 4)).astype(np.float32).astype(float)
    games[rng.random(games.shape) < 0.1] = -1e7
    found = jax.device_get(_from_labels(list(games), 0))
    for index, game in enumerate(games):
        strategies = forms.cropped(found.strategies, index, game)
        size = np.abs(game * np.multiply.outer(*strategies)).sum()
        assert forms.regrets(game, strategies).max() <= 1e-2 + 1e-4 * size


def test_the_label_picks_the_equilibrium():
    found = jax.device_get(_from_labels([forms.CHICKEN], [0, 1, 6, 7]))
    np.testing.assert_allclose(found.payoffs[:4], [[2, 7], [7, 2], [7, 2], [2, 7]])
    assert found.steps[:4].tolist() == [2, 2, 2, 2]


def test_too_few_pivots_warn_and_leave_strategies_with_their_regret():
    with pytest.warns(tab.ConvergenceWarning, match="max_steps"):
        found = jax.device_get(_from_labels([forms.SEVENTHS], 0, max_steps=2))
    assert (found.status == tab.Status.MAX_STEPS).all()
    regrets = forms.regrets(forms.SEVENTHS, forms.cropped(found.strategies, 0, forms.SEVENTHS))
    np.testing.assert_allclose(found.regret[0], regrets, atol=1e-5)
    assert regrets.max() > 0.1


def test_second_derivatives_are_those_of_the_closed_form(x64):
    a, b = forms.SEVENTHS
    direction = np.random.default_rng(0).normal(size=(2, 2))

    def solved(t):
        return tab.games.lemke_howson((a + t * direction, b + t * direction.T)).payoffs[0]

    def slope(t):
        return jax.value_and_grad(solved)(t)

    (value, first), (_, second) = jax.jit(lambda t: jax.jvp(slope, (t,), (1.0,)))(0.0)
    low, middle, high = (1 / np.linalg.inv(a + t * direction).sum() for t in (-1e-4, 0, 1e-4))
    expected = [middle, (high - low) / 2e-4, (high - 2 * middle + low) / 1e-8]
    np.testing.assert_allclose([value, first, second], expected, rtol=1e-5)


@jax.jit
def _approximate(game, max_steps=2000):
    """The results, and their derivatives as player 0's first payoff rises."""

    def solve(step):
        payoffs = (game.payoffs[0].at[:, 0, 0, 0].add(step), *game.payoffs[1:])
        changed = tab.NormalFormGame(payoffs, legal=game.legal)
        return tab.games.approximate_equilibrium(changed, max_steps=max_steps)

    return jax.jvp(solve, (0.0,), (1.0,))


def _in_threes(games, max_steps=2000):
    return jax.device_get(_approximate(forms.padded(games, (3, 3, 3), 96), max_steps))


def test_approximate_equilibrium_solves_hard_games_of_three_players():
    games = [*forms.hard_games(1, 93, (3, 3, 3)), forms.CHICKEN, forms.LOPSIDED, np.zeros((3,) * 4)]
    found, slopes = _in_threes(games)
    _assert_equilibria(games, found)
    np.testing.assert_allclose(
        slopes.payoffs[-1], [found.distribution[-1, 0, 0, 0], 0, 0], atol=1e-6
    )


def test_approximate_equilibrium_finds_and_differentiates_an_irrational_one():
    game = next(game for row, game in forms.published() if row["file"] == "nau2004_sec4.nfg")
    step = np.zeros_like(game)
    step[0, 0, 0, 0] = 0.01
    found, slopes = _in_threes([game, game - step, game + step])
    root = np.sqrt(601)
    expected = [(53 - root) / 46, (root - 13) / 24, (root - 23) / 4]
    np.testing.assert_allclose([x[0, 0] for x in found.strategies], expected, atol=1e-6)
    differences = (found.payoffs[2] - found.payoffs[1]) / 0.02
    np.testing.assert_allclose(slopes.payoffs[0], differences, atol=2e-4)


def test_approximate_equilibrium_admits_to_stopping_early():
    games = forms.hard_games(2, 96, (3, 3, 3), units=False)
    found, _ = _in_threes(games, max_steps=2)
    assert set(found.status.tolist()) == {tab.Status.CONVERGED, tab.Status.MAX_STEPS}
    for index, game in enumerate(games):
        regrets = forms.regrets(game, forms.cropped(found.strategies, index, game))
        np.testing.assert_allclose(found.regret[index], regrets, atol=1e-5)
        assert not found.converged[index] or (regrets <= 1e-5 * forms.ranges(game)).all()


def test_an_invalid_game_spoils_no_other():
    found, _ = _in_threes([np.full((2, 2, 2), np.inf), forms.SEVENTHS])
    assert found.status[:2].tolist() == [tab.Status.INVALID, tab.Status.CONVERGED]
    assert np.isnan(found.payoffs[0]).all()
    np.testing.assert_allclose(found.payoffs[1], [1 / 7, -1 / 7, 0], atol=1e-5)


def test_bad_requests_name_their_cause():
    with pytest.raises(ValueError, match=r"2 players.*approximate_equilibrium"):
        tab.games.lemke_howson(tuple(np.zeros((3, 2, 2, 2))))
    with pytest.raises(ValueError, match="5001 actions in all"):
        tab.games.approximate_equilibrium(tuple(np.zeros((2, 1, 5000))))
    with pytest.raises(tab.InvalidModelError, match=r"label is 12.*0 to 11"):
        _from_labels([forms.CHICKEN], 12)
