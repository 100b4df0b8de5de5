"""Complementary pivoting on the two best-response polytopes of a bimatrix game.

With positive payoffs A and B, they are Bᵀx + s = 1 and Ay + r = 1, in variables that are at least
0. Row i labels xᵢ and rᵢ, and column j labels yⱼ and sⱼ with m + j. A pair of vertices other than
the origin is an equilibrium, up to scale, if each label has a variable that is 0.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.elimination import Pivot, first_largest
from jaxrl_tab._core.precision import contract, roundoff
from jaxrl_tab._core.simplex.tableau import Tableau
from jaxrl_tab.games.incentives import Incentives, regret_tolerance


class Found(NamedTuple):
    strategies: tuple[Array, ...]
    support: Array
    regret: Array
    steps: Array
    attempts: Array


def _start(matrix: Array, basic: Array, nonbasic: Array) -> Tableau:
    nudges = jnp.asarray(1 + np.random.default_rng(0).random(len(matrix)), matrix.dtype)
    table = jnp.column_stack([matrix, jnp.ones_like(nudges), nudges])
    return Tableau(table, basic, jnp.pad(nonbasic, (0, 2), constant_values=-1))


def _pivot(tableau: Tableau, label: Array, wanted: Array) -> tuple[Tableau, Array]:
    table, unit = tableau.table, roundoff(tableau.table.dtype)
    column = first_largest((tableau.nonbasic == label).astype(jnp.int8))
    falls, values, nudges = table[:, column], jnp.maximum(table[:, -2], 0), table[:, -1]
    blocks = falls > 128 * unit * jnp.abs(falls).max()
    longest = jnp.where(blocks, (values + 16 * unit) / falls, jnp.inf).min()
    tied = blocks & (values <= longest * falls)
    row = first_largest(jnp.where(tied, -nudges / falls, -jnp.inf))
    return tableau.exchange(Pivot.at(table, row, column, wanted)), jnp.where(
        wanted, tableau.basic[row], label
    )


def _vertex(start: Tableau, end: Tableau) -> tuple[Array, Array]:
    own = start.nonbasic[:-2, None] == end.basic[None]
    point = jnp.where(own, end.table[None, :, -2], 0).sum(1)
    slacks = 1 - contract("mn,n->m", start.table[:, :-2], point)
    errors = jnp.where(end.nonbasic[:-2, None] == start.basic[None], slacks[None], 0).sum(1)
    values = end.table[:, -2] + contract("mn,n->m", end.table[:, :-2], errors)
    point = jnp.maximum(jnp.where(own, values[None], 0).sum(1), 0)
    return point / point.sum(), own.any(1)


def search(argument: tuple[Incentives, Array, Array]) -> Found:
    game, first, max_steps = argument
    (m, n), legal = game.tables[0].shape, jnp.concatenate(game.masks)
    labels = jnp.arange(m + n, dtype=jnp.int32)
    a, b = (jnp.where(legal[:m, None] & legal[None, m:], x + 2, 0) for x in game.tables)
    starts = _start(b.T, labels[m:], labels[:m]), _start(a, labels[:m], labels[m:])
    tolerance = regret_tolerance(a)

    def unfinished(found: Found) -> Array:
        return ~(found.regret <= tolerance) & (found.steps < max_steps)

    def attempt(found: Found) -> Found:
        rank = jnp.where(labels < first, legal, False).sum(dtype=jnp.int32) + found.attempts
        sweep = found.attempts // legal.sum(dtype=jnp.int32)
        dropped = first_largest((jnp.cumsum(legal) > rank % legal.sum()).astype(jnp.int8))
        cap = jnp.minimum(4 * (m + n) << jnp.minimum(sweep, 10), max_steps - found.steps)

        def both(carry: tuple) -> tuple:
            p, q, label, steps, _ = carry
            going = unfinished(found) & (steps < cap) & ((label != dropped) | (steps == 0))
            wanted = going & ((steps > 0) | (dropped < m))
            p, label = _pivot(p, label, wanted)
            steps += wanted
            wanted = going & (steps < cap) & ((label != dropped) | (steps == 0))
            q, label = _pivot(q, label, wanted)
            return p, q, label, steps + wanted, anywhere(wanted & (label != dropped))

        p, q, label, steps, _ = lax.while_loop(
            lambda x: x[-1], both, (*starts, dropped, jnp.int32(0), jnp.bool_(True))
        )
        (x, rows), (y, columns) = _vertex(starts[0], p), _vertex(starts[1], q)
        regret = jnp.where(label == dropped, game.regret((x, y)).max(), jnp.inf)
        better = regret < found.regret
        return Found(
            tuple(jnp.where(better, u, v) for u, v in zip((x, y), found.strategies, strict=True)),
            jnp.where(better, jnp.concatenate([rows, columns]), found.support),
            jnp.where(better, regret, found.regret),
            found.steps + steps,
            found.attempts + 1,
        )

    uniform = tuple(x.astype(a.dtype) / x.sum(dtype=a.dtype) for x in game.masks)
    blank = Found(uniform, legal, jnp.asarray(jnp.inf, a.dtype), jnp.int32(0), jnp.int32(0))
    return lax.while_loop(unfinished, attempt, blank)
