"""A bare simplex method for min v subject to A·y ≤ v, Σy = 1 and y ≥ 0.

It starts from the best pure column, and so needs no first phase. The steepest edge enters. The row
with the least (value + δ) / pivot leaves, which avoids small pivots and breaks no row by more than
δ. Nothing here is trusted: the certificate hands what fails to the general simplex method.

Labels from 0 are the columns' probabilities, and those from N the rows' slacks.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.reductions import rough_argmax
from jaxrl_tab.games._minimax.certificate import Game, Normalised, Vertex, where_legal
from jaxrl_tab.games._minimax.lanes import by_label, largest, pick, positions, total


class _Tableau(NamedTuple):
    table: Array
    """Raising the variable `nonbasic[j]` by 1 lowers the variable `basic[i]` by `table[i, j]`."""
    values: Array
    costs: Array
    basic: Array
    nonbasic: Array


class _Exchange(NamedTuple):
    row: Array
    column: Array
    """Both are -1 if nothing is to change."""
    multiples: Array
    new_row: Array
    length: Array
    cost: Array
    entering: Array
    leaving: Array


def noise_level(dtype: Any) -> float:
    """δ: smaller costs and values may be rounding, in a table whose range is about 1."""
    return 1e-13 if dtype == jnp.float64 else 1e-6


def step_limit(rows: int, columns: int) -> int:
    return 20 + 5 * (rows + columns)


def search(game: Game, normalised: Normalised) -> Vertex:
    start = _opening(game, normalised)
    rows, columns = start.table.shape[:2]

    # Chosen in one round and made in the next, an exchange is stored, and the table changes in place.
    def one_round(carry: Any) -> Any:
        tableau, exchange, steps, rounds, _ = carry
        tableau, steps = _apply(tableau, exchange), steps + (exchange.row >= 0)
        exchange = _choose(tableau)
        running = anywhere(exchange.row.max() >= 0) & (rounds < step_limit(rows, columns))
        return tableau, exchange, steps, rounds + 1, running

    nothing = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(_choose, start))
    nothing = nothing._replace(row=nothing.row - 1, column=nothing.column - 1)
    carry = (start, nothing, nothing.entering, jnp.int32(0), jnp.bool_(True))
    end, _, steps, *_ = lax.while_loop(lambda carry: carry[-1], one_round, carry)
    return read_vertex(*end[1:], steps)


def read_vertex(
    values: Array, costs: Array, basic: Array, nonbasic: Array, steps: Array
) -> Vertex:
    """The row player's probabilities are the costs of the slacks."""
    rows, columns = len(basic), len(nonbasic)
    # The sign bit marks the members of the basis, which spares a pass.
    x = by_label(nonbasic - columns, -jnp.maximum(costs, jnp.finfo(costs.dtype).tiny), rows)
    y = by_label(basic, -jnp.maximum(values, jnp.finfo(costs.dtype).tiny), columns)
    weights = (jnp.where(z < -jnp.finfo(costs.dtype).tiny, -z, 0) for z in (x, y))
    return Vertex(*weights, x < 0, y < 0, steps)


def _rough_argmax(scores: Array) -> Array:
    return rough_argmax(scores, 0, largest)


def _opening(game: Game, normalised: Normalised) -> _Tableau:
    """The tableau once v and one column's probability have been eliminated."""
    table = normalised.table
    column = _rough_argmax(-normalised.ceilings)
    down = pick(table, column, 1)
    row = _rough_argmax(where_legal(game.rows, down, -4))
    across = pick(table, row)
    corner = pick(across, column)
    in_row, in_column = positions(down) == row, positions(across) == column
    table = jnp.where(in_column[None], -1, (table - down[:, None]) - (across - corner)[None])
    table = jnp.where(in_row[:, None], (~in_column[None]).astype(table.dtype), table)
    # An illegal row never blocks a step, and an illegal column never looks cheap.
    table = where_legal(None if game.rows is None else game.rows[:, None], table, 0)
    table = where_legal(None if game.columns is None else game.columns[None], table, 0)
    return _Tableau(
        table,
        jnp.where(in_row, 1, jnp.maximum(corner - down, 0)),
        where_legal(game.columns, jnp.where(in_column, 1, across - corner), 1),
        jnp.where(in_row, column, len(across) + positions(down)),
        jnp.where(in_column, len(across) + row, positions(across)),
    )


def _choose(tableau: _Tableau) -> _Exchange:
    table, values, costs, basic, nonbasic = tableau
    noise = noise_level(table.dtype)
    lengths = 1 + total(table * table, rank=2)
    column = _rough_argmax(jnp.where(costs < -noise, costs * costs / lengths, 0))
    cost, multiples = pick(costs, column), pick(table, column, 1)
    row = _rough_argmax(multiples / (values + noise))
    pivot = pick(multiples, row)
    factor = jnp.where((cost < -noise) & (pivot > 0), 1, 0) / jnp.where(pivot > 0, pivot, 1)
    return _Exchange(
        jnp.where(factor > 0, row, -1),
        jnp.where(factor > 0, column, -1),
        multiples,
        jnp.where(positions(costs) == column, 1, pick(table, row)) * factor,
        pick(values, row) * factor,
        cost,
        pick(nonbasic, column),
        pick(basic, row),
    )


def _apply(tableau: _Tableau, exchange: _Exchange) -> _Tableau:
    table, values, costs, basic, nonbasic = tableau
    row, column, multiples, new_row, length, cost, entering, leaving = exchange
    in_row, in_column = positions(values) == row, positions(costs) == column
    others = jnp.where(in_column[None], 0, table) - multiples[:, None] * new_row[None]
    return _Tableau(
        jnp.where(in_row[:, None], new_row[None], others),
        jnp.where(in_row, length, jnp.maximum(values - multiples * length, 0)),
        jnp.where(in_column, 0, costs) - cost * new_row,
        jnp.where(in_row, entering, basic),
        jnp.where(in_column, leaving, nonbasic),
    )
