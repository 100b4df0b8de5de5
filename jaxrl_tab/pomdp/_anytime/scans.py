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
_TILES_ON_CPU, _TILES_ON_ACCELERATOR = 32, 1024
_LONGEST_FUSION = 64
_NEGLIGIBLE = 1e-30

Scores = Callable[..., list[Array]]
"""From a tile of beliefs `[W, n]` and of each array of the pool, tables `[m, n]` to maximise."""


def values(beliefs: Array, vectors: Array) -> list[Array]:
    return [contract("mw,wn->mn", vectors, beliefs)]


def sawteeth(beliefs: Array, points: Array, gains: Array) -> list[Array]:
    """For each action, a point's gain times the largest c for which c·point ≤ belief."""
    inverses = lax.optimization_barrier(1 / jnp.maximum(beliefs, _NEGLIGIBLE))
    integer = jnp.dtype(f"int{8 * beliefs.dtype.itemsize}")

    def widen(largest: Array, part: tuple[Array, Array]) -> tuple[Array, None]:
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
        asked = beliefs.astype(self.dtype)[places]
        offered = [x.astype(self.dtype)[members] for x in pool]
        at_once = jax.default_backend() != "cpu"
        size = _TILES_ON_ACCELERATOR if at_once else _TILES_ON_CPU
        for rank in range((end - first).max()):
            pending = np.flatnonzero(first + rank < end)
            results = []
            for start in range(0, len(pending), size):
                self.clock.check()
                chunk = np.resize(pending[start : start + size], size)
                tiles = asked[chunk], *(x[first[chunk] + rank] for x in offered)
                results.append(_best_in_tiles(scores, at_once, *tiles))
            score, index = (np.concatenate(x)[: len(pending)] for x in zip(*results, strict=True))
            index += ((first[pending] + rank) * _POOL)[:, None, None]
            if rank == 0:
                best, where = score, index
            else:
                where[pending] = np.where(score > best[pending], index, where[pending])
                best[pending] = np.maximum(score, best[pending])
        back = np.empty(len(blocks), int)
        back[places.ravel()] = np.arange(places.size)
        best, where = (x.swapaxes(0, 1).reshape(x.shape[1], -1)[:, back] for x in (best, where))
        return best.astype(float), members.ravel()[where]
