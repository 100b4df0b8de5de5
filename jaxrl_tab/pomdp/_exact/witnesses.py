"""How far a vector rises above a set: max_b minⱼ b·(α - βⱼ), which is a matrix game.

Whatever the accuracy of the strategies, the belief proves a lower bound and the mixture of the βⱼ
an upper one. An optimal mixture needs at most S vectors, so each game has only a few rivals, which
are replaced by those that are best at its last belief. Then one compiled shape serves every set.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_tab.games._minimax import pivoting
from jaxrl_tab.games._minimax.certificate import Game, normalise

Table = np.ndarray[Any, Any]

MOST_ROUNDS = 40
"""A vector that is undecided after so many games keeps the bounds that it has."""


class Contest(NamedTuple):
    """What is known about each of M vectors."""

    beliefs: Table
    """`[M, S]`."""
    lower: Table
    """`[M]` the vector's lead at that belief."""
    upper: Table
    """`[M]` no belief gives it a greater lead."""
    support: Table
    """`[M, K]` the rivals that prove that, and -1 in other places."""

    @classmethod
    def opening(cls, beliefs: Table) -> "Contest":
        unknown = np.full(len(beliefs), np.inf)
        return cls(beliefs, -unknown, unknown, np.full((len(beliefs), 0), -1))

    def only(self, chosen: Table) -> "Contest":
        return Contest(*(x[chosen] for x in self))


def _vertex(game: Game) -> tuple[jax.Array, jax.Array]:
    """The quick search of `minimax`. Its careful one would take five times as long to compile."""
    table = normalise(game)
    start = pivoting.opening(game, table, pivoting.best_column(table))
    noise, limit = pivoting.noise_level(np.float64), pivoting.usual_steps(*game.payoffs.shape)
    end, steps = pivoting.walk(start, noise, limit)
    return end.vertex(steps)[:2]


_vertices = jax.jit(jax.vmap(_vertex, (Game(0, None, None, None),)))  # type: ignore[arg-type]


def game_shape(states: int, rivals: int) -> tuple[int, int, int]:
    """The games in one call, and their rows and columns. Each shape is compiled anew."""
    rows = max(8, 1 << (states - 1).bit_length())
    columns = min(2 * rows, 64 if rivals <= 64 else 512 if rivals <= 512 else 2 * rows)
    return min(64, max(1, 2**15 // (rows * columns))), rows, columns


def solve_games(payoffs: Table) -> tuple[Table, Table]:
    """Both players' strategies in each of the `[M, S, K]` games."""
    count, states, rivals = payoffs.shape
    batch, rows, columns = game_shape(states, rivals)
    padded = np.zeros((-(-count // batch), batch, rows, columns))
    padded.reshape(-1, rows, columns)[:count, :states, :rivals] = payoffs
    legal = np.arange(rows) < states, np.arange(columns) < rivals
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        found = [_vertices(Game(part, *legal, None)) for part in padded]
    x, y = map(np.concatenate, zip(*found, strict=True))
    return _distributions(x[:count, :states]), _distributions(y[:count, :rivals])


def _distributions(weights: Table) -> Table:
    """Uniform where a search failed, since any strategy proves something."""
    weights = np.where(np.isfinite(weights).all(1) & weights.any(1), weights.T, 1).T
    return weights / weights.sum(1, keepdims=True)


def play(vectors: Table, others: Table, last: Contest, own: Table | None = None) -> Contest:
    """One more game for each vector, which ignores the entry of `others` that is its `own`."""
    each = np.arange(len(vectors))[:, None]

    def heights(beliefs: Table) -> Table:
        table = np.empty((len(beliefs), len(others) + 1))
        np.matmul(beliefs, others.T, out=table[:, :-1])
        if own is not None:
            table[each, own[:, None]] = -np.inf
        return table

    count = len(others) - (own is not None)
    width = min(count, game_shape(vectors.shape[1], count)[2])
    scores = heights(last.beliefs)
    scores[each, last.support] = np.inf  # The spare column takes the -1s.
    rivals = np.argpartition(scores[:, :-1], -width, axis=1)[:, -width:]
    leads = vectors[:, None] - others[rivals]
    beliefs, mixtures = solve_games(leads.swapaxes(1, 2))
    lower = (beliefs * vectors).sum(1) - heights(beliefs)[:, :-1].max(1)
    upper = np.fmin(last.upper, (mixtures[:, None] @ leads)[:, 0].max(1))
    return Contest(beliefs, lower, upper, np.where(mixtures > 0, rivals, -1))


def blocks(count: int, entries: int) -> list[slice]:
    """Parts of `count` vectors, small enough to stay in the cache at so many numbers for each."""
    size = 64 * min(max(1, 2**13 // entries), 32)
    return [slice(first, first + size) for first in range(0, count, size)]


def leads(
    vectors: Table,
    others: Table | None,
    beliefs: Table,
    is_open: Callable[[Table, Table], Table],
) -> tuple[Table, Table, Table]:
    """Beliefs, lower and upper bounds, improved from `beliefs` while `is_open(lower, upper)`.

    Without `others`, each vector meets the rest of its own set.
    """
    beliefs, lower, upper, _ = Contest.opening(beliefs.copy())
    field = vectors if others is None else others
    for block in blocks(len(vectors), len(field) + vectors.shape[1] ** 2):
        pending, contest = np.arange(len(vectors))[block], Contest.opening(beliefs[block])
        for _ in range(MOST_ROUNDS):
            contest = play(vectors[pending], field, contest, pending if others is None else None)
            beliefs[pending], lower[pending], upper[pending] = contest[:3]
            if not (undecided := is_open(lower, upper)[pending]).any():
                break
            pending, contest = pending[undecided], contest.only(undecided)
    return beliefs, lower, upper
