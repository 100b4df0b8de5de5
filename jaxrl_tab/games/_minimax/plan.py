"""Solve a whole batch: a quick search on every game, and a careful one on those that need it."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab import _kernels
from jaxrl_tab._core.chunks import Chunker, each, scratch_budget, spread
from jaxrl_tab._core.driver import select
from jaxrl_tab._core.simplex import Program, find_vertex
from jaxrl_tab._core.whole_batch import call_on_whole_batch
from jaxrl_tab.games._minimax import pivoting
from jaxrl_tab.games._minimax.certificate import Found, Game, Vertex, judge, normalise
from jaxrl_tab.games._minimax.lanes import SPELLED

_LANE_MULTIPLE = 32
_LANE_BYTES = 2**17
_MOST_LANES = 992


def find(game: Game) -> Found:
    """Optimal strategies for one game, with no derivative. Batch it with `vmap`."""
    return call_on_whole_batch(_solve_batch, game, like=_blank((), game))


def _blank(batch: tuple[int, ...], game: Game) -> Found:
    (rows, columns), dtype = game.payoffs.shape[-2:], game.payoffs.dtype

    def zeros(dtype: Any, *shape: int) -> Array:
        return jnp.zeros(batch + shape, dtype)

    vectors = [zeros(kind, size) for kind in (dtype, bool) for size in (rows, columns)]
    vertex = Vertex._make([*vectors, zeros(jnp.int32)])
    return Found(vertex, zeros(dtype), zeros(dtype), zeros(jnp.int8), zeros(bool))


def _solve_batch(games: Game, shape: tuple[int, ...], platform: str) -> Found:
    count, (rows, columns) = math.prod(shape), games.payoffs.shape[-2:]
    blank, size = _blank((count,), games), rows * columns * games.payoffs.dtype.itemsize
    chunker = Chunker(shape, scratch_budget(platform, games))
    if platform == "cuda" and _kernels.serves_game(rows, columns):
        found = chunker.update(_by_kernel, games, blank, None, 2 * size)
    elif platform != "cpu":
        found = chunker.update(_in_lanes if max(rows, columns) <= 16 else _alone, games, blank, None, 3 * size)
    elif max(rows, columns) <= SPELLED and count >= _LANE_MULTIPLE:
        # An odd number of vectors keeps a table's rows from evicting each other from the cache.
        vectors = min(_MOST_LANES, _LANE_BYTES // size) // _LANE_MULTIPLE
        lanes = Chunker(shape, (max(vectors - 1, 0) | 1) * _LANE_MULTIPLE * size)
        found = lanes.update(_in_lanes, games, blank, None, 0, _LANE_MULTIPLE)
    else:
        found = Chunker(shape, _LANE_BYTES).update(_alone, games, blank, None, 0)
    careful = chunker._replace(budget=chunker.budget // 8)  # Few games need it.
    found = careful.update(each(_finish), games, found, ~found.settled, 8 * size + 1024)
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), found)


def _quick(game: Game, search: Callable[..., Vertex] = pivoting.search) -> Found:
    normalised = normalise(game)
    return judge(game, normalised, search(game, normalised))


def _alone(games: Game, blank: Found) -> Found:
    return each(_quick)(spread(games, len(blank.value)))


def _in_lanes(games: Game, blank: Found) -> Found:
    games = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), spread(games, len(blank.value)))
    return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), _quick(games))


def _by_kernel(games: Game, blank: Found) -> Found:
    raise NotImplementedError


def _finish(game: Game, earlier: Found) -> Found:
    """Go on from the earlier basis, by the method that refines its points and cannot cycle."""
    normalised, (rows, columns) = normalise(game), game.payoffs.shape
    start = earlier.vertex
    end = find_vertex(_program, (game._replace(payoffs=normalised.table), start))
    tight, basic = ~end.basis[columns + 1 : -1], end.basis[:columns]
    vertex = Vertex(end.dual[:rows], end.primal[:columns], tight, basic, start.steps + end.steps)
    found = judge(game, normalised, vertex)
    worse = ~(found.exploitability < jnp.nan_to_num(earlier.exploitability, nan=jnp.inf))
    return select(worse | (tight.sum() != basic.sum()), earlier, found)


def _program(parameters: tuple[Game, Vertex]) -> Program:
    """The columns' probabilities and then v, under a limit for each row and one for their sum."""
    (table, legal_rows, legal_columns, _), start = parameters
    rows, columns = table.shape
    is_value, is_sum = (jnp.arange(n + 1, dtype=jnp.int32) == n for n in (columns, rows))
    matrix = jnp.pad(table, ((0, 1), (0, 1)), constant_values=-1)
    limits = is_sum.astype(table.dtype)
    return Program(
        gains=-is_value.astype(table.dtype),
        matrix=jnp.where(is_sum[:, None], ~is_value[None], matrix),
        limits=limits if legal_rows is None else jnp.where(_and(legal_rows, True), limits, jnp.inf),
        equal=is_sum,
        usable=None if legal_columns is None else _and(legal_columns, True),
        free=is_value,
        basis=jnp.concatenate([_and(start.basic, True), _and(~start.tight, False)]),
    )


def _and(mask: Array, last: bool) -> Array:
    return jnp.append(mask, last)
