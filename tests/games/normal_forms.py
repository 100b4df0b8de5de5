"""Hard games in normal form, all padded to a few shapes, and independent answers for them."""

import csv
import functools
import itertools
from pathlib import Path

import numpy as np
import pytest

import jaxrl_tab as tab

CHICKEN = np.array([[[6, 2], [7, 0]], [[6, 7], [2, 0]]], float)
LOPSIDED = np.array([[[-3, 3], [-3, 5]], [[2, 7], [4, 2]]], float)
SEVENTHS = np.multiply.outer([1, -1], [[3.0, -1], [-2, 1]])
SEGMENT = np.multiply.outer(
    [1, -1], [[0.0, 1, 0, -1], [-1, 0, 1, 1], [0, -1, 0, 1], [1, -1, -1, 0]]
)


def published():
    """Each row of the table of known answers, with its game's `[n, A0, A1, …]` payoffs."""
    folder = Path(__file__).parents[3] / "shared" / "data" / "nfg"
    if not folder.exists():
        pytest.skip("the shared model files are absent")
    with (folder / "REFERENCE.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    return [(row, np.array(tab.load(folder / row["file"]).payoffs, float)) for row in rows]


def hard_games(seed, count, largest, *, units=True):
    """With ties, near ties and zero sums, and with each player's own scale and offset."""
    rng, games = np.random.default_rng(seed), []
    for index in range(count):
        shape = (len(largest), *(max(rng.integers(1, n + 1, 2)) for n in largest))
        game = rng.normal(size=shape) if index % 3 == 0 else rng.integers(-1, 2, shape) * 1.0
        if rng.random() < 0.3:
            game[-1] = -game[:-1].sum(0)
        if units:
            game += rng.choice([0, 1e-7]) * rng.normal(size=shape)
            for table in game:
                table[...] = (table + rng.choice([0, 1e4])) * 10.0 ** rng.choice([-20, 0, 0, 20])
        games.append(game.astype(np.float32).astype(float))
    return games


def padded(games, shape, batch, dtype=np.float32):
    """One batch that repeats the games, with NaN for illegal actions and 0 for absent players."""
    payoffs = np.full((len(shape), batch, *shape), np.nan, dtype)
    legal = [np.zeros((batch, n), bool) for n in shape]
    assert len(games) <= batch
    for index, game in zip(range(batch), itertools.cycle(games)):
        game = game.reshape(game.shape + (1,) * (len(shape) - len(game)))
        place = tuple(map(slice, game.shape[1:]))
        payoffs[(slice(None), index, *place)] = 0
        payoffs[(slice(len(game)), index, *place)] = game
        for mask, part in zip(legal, place, strict=True):
            mask[index, part] = True
    return tab.NormalFormGame(tuple(payoffs), legal=legal)


def cropped(strategies, index, game):
    """One game's strategies in float64, without the padding."""
    return [
        np.asarray(x, float)[index, :n] for x, n in zip(strategies, game.shape[1:], strict=False)
    ]


def by_own_action(table, player):
    return np.moveaxis(table, player, 0).reshape(table.shape[player], -1)


def action_values(game, strategies):
    def against(player):
        others = strategies[:player] + strategies[player + 1 :]
        return functools.reduce(np.multiply.outer, others, np.ones(1)).ravel()

    return [by_own_action(table, i) @ against(i) for i, table in enumerate(game)]


def regrets(game, strategies):
    values = action_values(np.array([x - x.max() for x in game]), strategies)
    return np.array(
        [(x.max() - x) @ chances for x, chances in zip(values, strategies, strict=True)]
    )


def ranges(game):
    return np.ptp(game.reshape(len(game), -1), axis=1)
