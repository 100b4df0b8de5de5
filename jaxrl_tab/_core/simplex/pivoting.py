"""The primal simplex method, from any basis.

While a basic variable has the wrong sign, the objective is to shrink the sum of such errors, so no
artificial variables are needed. The steepest edge enters (Goldfarb and Reid, 1977), and the largest
pivot among the rows that nearly tie leaves (Harris, 1973). After a long run of steps of length 0,
the lowest labels are chosen instead, which cannot cycle (Bland, 1977).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.elimination import Pivot, first_largest, one_hot
from jaxrl_tab._core.precision import contract, roundoff
from jaxrl_tab._core.simplex.program import Constraints
from jaxrl_tab._core.simplex.tableau import Tableau

PATIENCE = 2
"""Steps of length 0 in a row, for each row and column, before Bland's rule takes over."""


class Noisy(NamedTuple):
    """Numbers, and how far from 0 rounding alone may have put each."""

    value: Array
    noise: Array

    def take(self, labels: Array) -> "Noisy":
        return Noisy(self.value[labels], self.noise[labels])

    def sign(self) -> Array:
        return jnp.where(jnp.abs(self.value) > self.noise, jnp.sign(self.value), 0)


class Walk(NamedTuple):
    tableau: Tableau
    values: Noisy
    """`[M]` the basic variables."""
    prices: Noisy
    """`[N]` what the objective loses as each nonbasic variable rises."""
    steps: Array
    idle: Array
    """The number of steps since the last that had a length."""


class Ending(NamedTuple):
    """Why a walk ended."""

    stuck: Array
    """Whether there was no step to take."""
    edge: Array
    """`[N]` the direction of the last edge considered. If no row blocks it, it is a ray."""
    repairs: Array
    """`[M]` the direction in which each basic variable must move to have the right sign."""


def walk(
    constraints: Constraints, start: Walk, last_step: Array, tolerance: Array
) -> tuple[Walk, Ending]:
    """Pivot until no step improves the objective, or up to `last_step`.

    Entries below `tolerance` times the size of their column count as 0.
    """

    def one_step(carry: tuple[Walk, Ending, Array]) -> tuple[Walk, Ending, Array]:
        state = carry[0]
        cautious = state.idle >= PATIENCE * sum(constraints.matrix.shape)
        signs, basic = state.values.sign(), state.tableau.basic
        allowed = jnp.where(signs > 0, constraints.can_rise[basic], constraints.can_fall[basic])
        repairs = jnp.where(allowed, 0, -signs)
        column, edge = _entering(constraints, state, repairs, cautious, tolerance)
        falls = edge[column] * state.tableau.table[:, column]
        falls = jnp.where(jnp.abs(falls) > tolerance * jnp.abs(falls).max(), falls, 0)
        row, length = _leaving(constraints, state, repairs, falls, cautious)
        stuck = ~(length < jnp.inf)
        moving = ~stuck & (state.steps < last_step)
        pivot = Pivot.at(state.tableau.table, row, column, moving)
        state = _moved(state, pivot, falls, jnp.where(moving, length, 0), edge[column])
        return state, Ending(stuck, edge, repairs), anywhere(moving)

    blank = Ending(jnp.bool_(False), start.prices.value, start.values.value)
    carry = (start, blank, jnp.bool_(True))
    end, ending, _ = lax.while_loop(lambda carry: carry[-1], one_step, carry)
    return end, ending


def _entering(
    constraints: Constraints, state: Walk, repairs: Array, cautious: Array, tolerance: Array
) -> tuple[Array, Array]:
    """A column, and a vector that holds its direction: 0 if no column improves the objective."""
    table, _, labels = state.tableau
    repair_prices = contract("mn,m->n", table, repairs)
    lengths = jnp.sqrt(1 + (table * table).sum(0))
    repairing = (repairs != 0).any()
    prices = Noisy(
        jnp.where(repairing, repair_prices, state.prices.value),
        jnp.where(repairing, tolerance * lengths, state.prices.noise),
    )
    directions = -prices.sign()
    allowed = jnp.where(directions > 0, constraints.can_rise[labels], constraints.can_fall[labels])
    directions = jnp.where(allowed, directions, 0)
    scores = jnp.where(cautious, -labels, jnp.abs(prices.value) / lengths)
    column = first_largest(jnp.where(directions != 0, scores, -jnp.inf))
    return column, jnp.where(one_hot(column, labels), directions, 0)


def _leaving(
    constraints: Constraints, state: Walk, repairs: Array, falls: Array, cautious: Array
) -> tuple[Array, Array]:
    """A row, and the length of the step that takes it to 0: infinite if there is none."""
    labels, (values, noise) = state.tableau.basic, state.values
    can_cross = jnp.where(falls > 0, constraints.can_fall[labels], constraints.can_rise[labels])
    blocks = (falls != 0) & ~can_cross & (repairs * falls <= 0)
    room, speeds = jnp.sign(falls) * values, jnp.abs(falls)
    longest = jnp.where(blocks, jnp.maximum(room + noise / 2, 0) / speeds, jnp.inf).min()
    lengths = jnp.maximum(room, 0) / speeds
    candidates = (blocks | (repairs * falls < 0)) & (lengths <= longest)
    row = first_largest(jnp.where(candidates, jnp.where(cautious, -labels, speeds), -jnp.inf))
    return row, jnp.where(candidates, lengths, jnp.inf)[row]


def _moved(state: Walk, pivot: Pivot, falls: Array, length: Array, direction: Array) -> Walk:
    values, prices, moving = state.values, state.prices, pivot.row >= 0
    unit = 16 * roundoff(falls.dtype)
    price_changes = prices.value[pivot.column] * pivot.new_row
    progress = length * jnp.abs(falls[pivot.row]) > values.noise[pivot.row]
    return Walk(
        state.tableau.exchange(pivot),
        Noisy(
            jnp.where(pivot.in_row, direction * length, values.value - length * falls),
            jnp.maximum(values.noise, unit * length * jnp.abs(falls).max()),
        ),
        Noisy(
            jnp.where(pivot.in_column, 0, prices.value) - price_changes,
            jnp.maximum(prices.noise, unit * jnp.abs(price_changes).max()),
        ),
        state.steps + moving,
        jnp.where(progress, 0, state.idle + moving),
    )
