"""Solve a whole batch: a quick search on every game, and a careful one on those that need it."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab import _kernels
from jaxrl_tab._core.chunks import Chunker, anywhere, each, scratch_budget, spread
from jaxrl_tab._core.driver import select
from jaxrl_tab._core.status import Status
from jaxrl_tab._core.whole_batch import call_on_whole_batch
from jaxrl_tab.games._minimax import pivoting
from jaxrl_tab.games._minimax.certificate import Found, Game, Vertex, is_swamped, judge, normalise
from jaxrl_tab.games._minimax.lanes import SPELLED

_LANE_MULTIPLE = 32
_CPU_TABLE_BYTES = 2**17
_MOST_LANES = 992
_ATTEMPTS = 6


def find(game: Game) -> Found:
    """Optimal strategies for one game, with no derivative. Batch it with `vmap`."""
    return call_on_whole_batch(_solve_batch, game, like=_blank((), game))


def _blank(batch: tuple[int, ...], game: Game) -> Found:
    (rows, columns), dtype = game.payoffs.shape[-2:], game.payoffs.dtype

    def zeros(dtype: Any, *shape: int) -> Array:
        return jnp.zeros(batch + shape, dtype)

    vectors = [zeros(kind, size) for kind in (dtype, bool) for size in (rows, columns)]
    vertex = Vertex._make([*vectors, zeros(jnp.int32)])
    return Found(vertex, zeros(dtype), zeros(dtype), zeros(jnp.int8), zeros(bool), zeros(dtype))


def _solve_batch(games: Game, shape: tuple[int, ...], platform: str) -> Found:
    count, (rows, columns) = math.prod(shape), games.payoffs.shape[-2:]
    size, side = rows * columns * games.payoffs.dtype.itemsize, max(rows, columns)
    budget = scratch_budget(platform, games)
    by_kernel = platform == "cuda" and _kernels.serves_game(rows, columns)
    if platform != "cpu":
        in_lanes, chunker = side <= (8 if by_kernel else 16), Chunker(shape, budget)
    elif in_lanes := side <= SPELLED and count >= _LANE_MULTIPLE:
        # An odd number of vectors keeps a table's rows from evicting each other from the cache.
        vectors = min(_MOST_LANES, _CPU_TABLE_BYTES // size) // _LANE_MULTIPLE
        chunker = Chunker(shape, (max(vectors - 1, 0) | 1) * _LANE_MULTIPLE * 3 * size)
    else:
        chunker = Chunker(shape, 3 * _CPU_TABLE_BYTES)
    quick = functools.partial(_quick, in_lanes, by_kernel)
    multiple = _LANE_MULTIPLE if in_lanes else 1
    found = chunker.update(quick, games, _blank((count,), games), None, 2 * size, multiple)
    careful = Chunker(shape, budget // 16 if platform == "cpu" else budget)  # Few games need it.
    found = careful.update(each(_finish), games, found, ~found.settled, 8 * size + 2048)
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), found)


def _quick(in_lanes: bool, by_kernel: bool, games: Game, blank: Found) -> Found:
    """A search of one chunk that rounding may mislead, and that gives up if it cycles."""
    games = spread(games, len(blank.value))
    noise = pivoting.noise_level(games.payoffs.dtype)
    limit = pivoting.usual_steps(*games.payoffs.shape[1:])
    over: Any = (lambda function: function) if in_lanes else jax.vmap
    if in_lanes:
        games = jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), games)
    normalised = over(normalise)(games)
    start = over(pivoting.opening)(games, normalised, over(pivoting.best_column)(normalised))
    if by_kernel:
        from jaxrl_tab._kernels import pivots

        *vectors, steps = pivots.walk(start, in_lanes, noise, limit)
        vertex = over(pivoting.Tableau.vertex)(pivoting.Tableau(None, *vectors), steps)
    else:
        vertex = over(functools.partial(pivoting.walk, noise=noise, limit=limit))(start)
    found = over(judge)(games, normalised, vertex)
    return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), found) if in_lanes else found


def _finish(game: Game, earlier: Found) -> Found:
    """Search again with more digits, and with δ set by the payoffs in play once those are known."""
    normalised, patience = normalise(game), pivoting.usual_steps(*game.payoffs.shape)

    def attempt(carry: Any) -> Any:
        best, attempts, running, swamped = carry
        scale = jnp.where(best.status == Status.CONVERGED.value, 16 * best.focus, 1)
        # With so large a δ, a game that has stopped makes no pivot.
        noise = jnp.where(running, pivoting.noise_level(scale.dtype) * scale, 8)
        # Rounding depends on the path, so each attempt starts from the next best column.
        column = jnp.argsort(normalised.ceilings)[attempts % (normalised.ceilings < 4).sum()]
        start = pivoting.opening(game, normalised, column.astype(jnp.int32), wide=True)
        vertex = pivoting.walk(start, noise, 100 * patience, patience)
        found = judge(game, normalised, vertex._replace(steps=best.vertex.steps + vertex.steps))
        better = running & (found.exploitability < jnp.nan_to_num(best.exploitability, nan=jnp.inf))
        best = select(better, found, best)
        swamped &= is_swamped(game, normalised.table, found)
        return best, attempts + 1, running & ~best.settled, swamped

    start = (earlier, jnp.int32(0), ~earlier.settled, ~earlier.settled)
    best, *_, swamped = lax.while_loop(
        lambda x: anywhere(x[2]) & (x[1] < _ATTEMPTS), attempt, start
    )
    return best._replace(
        status=jnp.where(swamped & ~best.settled, Status.STALLED.value, best.status)
    )
