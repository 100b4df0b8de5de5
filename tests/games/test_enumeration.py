import itertools
from fractions import Fraction

import jax
import numpy as np
import pytest

import jaxrl_tab as tab
from tests.games import normal_forms as forms


def _listed(game, **options):
    found = tab.games.nash_equilibria(tab.NormalFormGame(tuple(game), **options), exact=True)
    return [(*x, *y) for x, y in found]


def _corners(table):
    """Of x ≥ 0 and xᵀ·table ≤ 1, by solving every square system."""
    size = len(table)
    rows = np.vstack([-np.eye(size), table.T - table.min() + 1])
    limits = np.arange(len(rows)) >= size
    corners = {}
    for tight in map(list, itertools.combinations(range(len(rows)), size)):
        if limits[tight].any() and abs(np.linalg.det(rows[tight])) > 1e-9:
            point = np.linalg.solve(rows[tight], limits[tight])
            if (room := limits - rows @ point).min() > -1e-9:
                corners[tuple(room < 1e-9)] = point / point.sum()
    return corners.items()


def test_it_agrees_with_brute_force_on_degenerate_and_generic_games():
    for game in [forms.SEGMENT, *forms.hard_games(0, 60, (4, 5), units=False)]:
        pairs = itertools.product(_corners(game[1]), _corners(game[0].T))
        expected = [[*x, *y] for (p, x), (q, y) in pairs if (np.roll(q, len(x)) | p).all()]
        found = np.array(_listed(game), float)
        assert len(found) == len(expected)
        assert np.abs(found[:, None] - expected).max(2).min(0).max() < 1e-4


def test_floats_find_what_fractions_find():
    for game in forms.hard_games(1, 40, (7, 7)):
        quick = [np.concatenate(pair) for pair in tab.games.nash_equilibria(tuple(game))]
        np.testing.assert_allclose(quick, np.array(_listed(game), float), rtol=1e-6)


def test_the_published_counts():
    for row, game in forms.published():
        if len(game) == 2:
            assert len(_listed(game)) == int(row["n_extreme_nash_pygambit_enummixed_exact"]), row


def test_the_known_answers():
    # A·y ≤ 0 forces y₁ = y₃ and y₀ = y₂ + y₃, so each player's optimal strategies are a segment.
    ends = [[Fraction(x, 6) for x in end] for end in ((3, 0, 3, 0), (2, 2, 0, 2))]
    assert _listed(forms.SEGMENT) == [(*x, *y) for x in ends for y in ends]
    assert (Fraction(2, 7), Fraction(5, 7), 1, 0) in _listed(forms.LOPSIDED)
    for power in range(-10, 11):
        assert _listed(10.0**power * forms.SEVENTHS) == [
            tuple(Fraction(x, 7) for x in (3, 4, 2, 5))
        ]
    x, y = tab.games.nash_equilibria(tuple(forms.CHICKEN))[1]
    assert x.dtype == np.float32
    np.testing.assert_allclose(x @ forms.CHICKEN @ y, 14 / 3, rtol=1e-6)
    assert len(_listed([np.eye(9)] * 2)) == 2**9 - 1


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize(
    ("scale", "offset"), [(0.1, 0.2), (1 / 3, 1 / 7), (1e-9, 7e-9), (0.125, 1e6), (0.01, 1234.56)]
)
def test_rounding_breaks_no_tie(scale, offset, wide):
    game = np.array([[[0, 4], [1, 3], [3, 1], [4, 0]], [[3, 0], [1, 2], [0, 3], [2, 1]]])
    rounded = np.round(game * scale + offset, 12) if scale != 1 / 3 else (7 * game + 3) / 21
    with jax.enable_x64(wide):
        assert _listed(rounded) == _listed(game)


def test_a_difference_of_one_bit_is_no_tie():
    nearly = np.array([[1, 1], [1, 1 + 2**-23]])
    assert len(_listed([nearly, nearly])) == 2


def test_illegal_actions_are_ignored_and_never_played():
    game = np.insert(forms.SEVENTHS, 1, np.nan, axis=1)
    legal = (np.array([True, False, True]), None)
    assert _listed(game, legal=legal) == [tuple(Fraction(x, 7) for x in (3, 0, 4, 2, 5))]
    with pytest.raises(tab.InvalidModelError, match="player 0's action 1"):
        _listed(game)


def test_what_it_cannot_do_points_elsewhere():
    with pytest.raises(ValueError, match=r"too large.*lemke_howson"):
        _listed(np.zeros((2, 16, 16)))
    with pytest.raises(ValueError, match=r"batch.*lemke_howson"):
        _listed(np.zeros((2, 3, 2, 2)))
    with pytest.raises(ValueError, match="approximate_equilibrium"):
        _listed(np.zeros((3, 2, 2, 2)))
    with pytest.raises(TypeError, match=r"host.*lemke_howson"):
        jax.jit(tab.games.nash_equilibria)(tuple(forms.CHICKEN))
