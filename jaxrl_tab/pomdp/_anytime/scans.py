"""For each belief, find the best of a pool in its block. Tiles keep the compiled shapes fixed."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrl_tab._core.precision import contract
from jaxrl_tab.pomdp._anytime.blocks import groups
from jaxrl_tab.pomdp._anytime.clock import Clock

_BELIEFS, _POOL = 128, 128
_TILES_ON_CPU, _TILES_ON_ACCELERATOR = 16, 256
_TILES_MERGED = 256
_LONGEST_FUSION = 32
_NEGLIGIBLE = 1e-30

Scores = Callable[..., list[Array]]
"""From a tile of beliefs `[W, n]` and of each array of the pool, tables `[m, n]` to maximise."""


def values(beliefs: Array, vectors: Array) -> list[Array]:
    return [contract("mw,wn->mn", vectors, beliefs)]


def sawteeth(beliefs: Array, points: Array, gains: Array) -> list[Array]:
    """For each action, a point's gain times the largest c for which c·point ≤ belief."""
    inverses = lax.optimization_barrier(1 / jnp.maximum(beliefs, _NEGLIGIBLE))
    integer = jnp.dtype(f"int{8 * beliefs.dtype.itemsize}")

    def widen(largest: Array, part: tuple[Array, ...]) -> tuple[Array, None]:
        # Positive floats are ordered as their bits, and only an integer maximum vectorises.
        ratios = (x[:, None] * y[None] for x, y in zip(*map(jnp.unstack, part), strict=True))
        bits = (lax.bitcast_convert_type(x, integer) for x in ratios)
        return functools.reduce(jnp.maximum, bits, largest), None

    count = -(-len(beliefs) // _LONGEST_FUSION)
    parts = tuple(
        jnp.pad(x, ((0, -len(x) % count), (0, 0))).reshape(count, -1, x.shape[1])
        for x in (points.T, inverses)
    )
    largest = lax.scan(widen, jnp.zeros((len(points), beliefs.shape[1]), integer), parts)[0]
    shares = lax.optimization_barrier(1 / lax.bitcast_convert_type(largest, beliefs.dtype))
    return [shares * gain[:, None] for gain in jnp.unstack(gains, axis=1)]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _best_in_tiles(scores: Scores, at_once: bool, *tiles: Array) -> tuple[Array, Array]:
    def first_best(table: Array) -> tuple[Array, Array]:
        best, index = table.max(0), lax.broadcasted_iota(jnp.int32, table.shape, 0)
        return best, jnp.where(table < best[None], len(table) - 1, index).min(0)

    def one(tile: tuple[Array, ...]) -> tuple[Array, Array]:
        best, index = zip(*map(first_best, scores(tile[0].T, *tile[1:])), strict=True)
        return jnp.stack(best), jnp.stack(index)

    return jax.vmap(one)(tiles) if at_once else lax.map(one, tiles)


def _tiles(blocks: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """`[tiles, size]` places, with repeats as padding, and the block of each tile in order."""
    padded = [np.resize(places, -(-len(places) // size) * size) for _, places in groups(blocks)]
    places = np.concatenate(padded).reshape(-1, size)
    return places, blocks[places[:, 0]]


class Scanner(NamedTuple):
    dtype: np.dtype
    clock: Clock

    def best(
        self,
        scores: Scores,
        beliefs: np.ndarray,
        blocks: np.ndarray,
        pool: tuple[np.ndarray, ...],
        pool_blocks: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`[tables, n]` each best score and its place in the pool, which has every block."""
        places, own = _tiles(blocks, _BELIEFS)
        members, theirs = _tiles(pool_blocks, _POOL)
        first, end = (np.searchsorted(theirs, own, side) for side in ("left", "right"))
        offered = [x.astype(self.dtype)[members] for x in pool]
        parts = (slice(x, x + _TILES_MERGED) for x in range(0, len(places), _TILES_MERGED))
        found = (
            self._merged(scores, beliefs[places[x]].astype(self.dtype), offered, first[x], end[x])
            for x in parts
        )
        best, where = map(np.concatenate, zip(*found, strict=True))
        back = np.empty(len(blocks), int)
        back[places.ravel()] = np.arange(places.size)
        best, where = (x.swapaxes(0, 1).reshape(x.shape[1], -1)[:, back] for x in (best, where))
        return best.astype(float), members.ravel()[where]

    def _merged(
        self,
        scores: Scores,
        asked: np.ndarray,
        offered: list[np.ndarray],
        first: np.ndarray,
        end: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compare each tile that is asked with its range of those offered."""
        ranks = np.arange((end - first).max())
        own, rank = np.nonzero(ranks < (end - first)[:, None])
        at_once = jax.default_backend() != "cpu"
        size, results = _TILES_ON_ACCELERATOR if at_once else _TILES_ON_CPU, []
        for start in range(0, len(own), size):
            self.clock.check()
            pairs = np.minimum(np.arange(start, start + size), len(own) - 1)
            tiles = (x[first[own[pairs]] + rank[pairs]] for x in offered)
            results.append(_best_in_tiles(scores, at_once, asked[own[pairs]], *tiles))
        score, index = (np.concatenate(x)[: len(own)] for x in zip(*results, strict=True))
        starts, index = (
            np.flatnonzero(rank == 0),
            index + _POOL * (first[own] + rank)[:, None, None],
        )
        best = np.maximum.reduceat(score, starts)
        return best, np.maximum.reduceat(np.where(score < best[own], 0, index), starts)
