import numpy as np
import pytest
from scipy.optimize import linprog

import jaxrl_tab as tab
from tests.games import normal_forms as forms

_ONLY_BY_A_MIX = np.array([[[3, 0], [0, 3], [1, 1]], [[1, 0], [0, 1], [5, 0]]], float)[..., None]
_GUESSES = np.indices((4, 4, 1))[:2]
_UNDERCUTTING = -np.abs(_GUESSES - _GUESSES[::-1] / 3)


def _dominated(gains, weak, mixed):
    if not mixed:
        return ((gains >= 0).all(1) & gains.any(1) if weak else (gains > 0).all(1)).any()
    # Weights of any size: a strict gain can be scaled up to 1, and so can a weak one's total.
    rows = np.vstack([gains.T, gains.sum(1)])
    limits = np.append(np.full(gains.shape[1], not weak), 1)
    return linprog(np.ones(len(gains)), -rows, -limits).success


def _survivors(game, weak, mixed):
    alive = [np.arange(n) for n in game.shape[1:]]
    while True:
        tables = [forms.by_own_action(x[np.ix_(*alive)], i) for i, x in enumerate(game)]
        kept = [[not _dominated(x - row, weak, mixed) for row in x] for x in tables]
        if all(map(all, kept)):
            return [x.tolist() for x in alive]
        alive = [x[mask] for x, mask in zip(alive, kept, strict=True)]


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("weak", [False, True])
def test_it_agrees_with_the_definition_in_any_units(weak, mixed):
    special = [np.concatenate([x, 0 * x[:1]]) for x in (_ONLY_BY_A_MIX, _UNDERCUTTING)]
    games = special + forms.hard_games(0, 10, (4, 4, 2), units=False)
    batch = forms.padded(games + [(x + 4) * 2.0**-60 for x in games], (4, 4, 2), 24)
    masks = [np.asarray(x) for x in tab.games.iterated_dominance(batch, weak=weak, mixed=mixed)]
    for index, game in enumerate(games):
        expected = _survivors(game, weak, mixed)
        for copy in (index, index + len(games)):
            assert [np.flatnonzero(x[copy]).tolist() for x in masks] == expected
    assert masks[0][0, 2] != mixed
    assert masks[0][1].tolist() == [True, False, False, False]
