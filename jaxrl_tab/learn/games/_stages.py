"""Solve one state's game of estimates, with no favour for actions that are listed first.

A sort, a scatter or a `contract` in a step would keep a run from being one CPU kernel.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.driver import select
from jaxrl_tab._core.precision import roundoff
from jaxrl_tab._core.resolvent import look_up
from jaxrl_tab._core.status import Status
from jaxrl_tab.games._markov.solvers import stage_solver
from jaxrl_tab.games.incentives import regret_tolerance
from jaxrl_tab.games.matrix import solve_matrix
from jaxrl_tab.learn import _actions
from jaxrl_tab.learn.games.seats import Seat
from jaxrl_tab.models.normal_form import NormalFormGame, joint

MINIMAX = "minimax"


class Play(NamedTuple):
    """The solution of a stage game of k tables: one for `MINIMAX`, and else one for each player."""

    values: Array
    distribution: Array
    solved: Array


def resolved(stage: Any, zero_sum: bool) -> Any:
    """`MINIMAX`, or what `tab.solve` takes. Minimax-Q is foe-Q that needs only one table."""
    if stage in (None, MINIMAX, "foe") and zero_sum:
        return MINIMAX
    return "nash" if stage is None else "foe" if stage == MINIMAX else stage


def draw_orders(stage: Any, key: Array, states: int, seat: Seat) -> tuple[Array, ...] | None:
    """For each player, `[S, Ai]` the order in which the solver sees the actions.

    A state keeps its order, or the choice among its equilibria would jump at each visit. A user's
    function may care which action is which, and so gets none.
    """
    if callable(stage):
        return None
    scores = jax.random.bits(key, (len(seat.actions), states, max(seat.actions)), jnp.uint32)
    return tuple(
        jnp.argsort(scores[i, :, :n]).astype(jnp.int32) for i, n in enumerate(seat.actions)
    )


def solve_again(
    stage: Any, old: Play, tables: Array, masks: tuple[Array, ...], orders: Any
) -> Play:
    """After a change in the tables. Minimax play is kept if it is still optimal, as it often is."""
    if stage != MINIMAX:
        return solve_stage(stage, tables, masks, orders)
    table, chances = jnp.where(joint(masks), tables[0], 0), lax.stop_gradient(old.distribution)
    earned, conceded = (
        (table * chances.sum(0)[None]).sum(1),
        (table * chances.sum(1)[:, None]).sum(0),
    )
    gap = _actions.best(earned, masks[0]) + _actions.best(-conceded, masks[1])
    rounding = 4 * roundoff(table.dtype) * (chances * jnp.abs(table)).sum()
    optimal = (gap <= rounding) & (joint(masks) | (chances == 0)).all() & jnp.isfinite(rounding)
    kept = Play((old.distribution * table).sum()[None], old.distribution, optimal)

    def solve() -> Play:
        return select(optimal, kept, solve_stage(stage, tables, masks, orders))

    return lax.cond(anywhere(~optimal), solve, lambda: kept)


def solve_stage(stage: Any, tables: Array, masks: tuple[Array, ...], orders: Any) -> Play:
    """For `[k, A0, A1, …]` tables, and each player's mask and order."""
    tables = jnp.where(joint(masks)[None], tables, 0)
    for player, order in enumerate(orders or ()):
        tables = look_up(tables, (slice(None),) * (player + 1) + (order,))
    masks = masks if orders is None else tuple(map(look_up, masks, orders))
    values, distribution, sound = _solution(stage, tables, masks)
    solved = sound & jnp.isfinite(values).all() & jnp.isfinite(distribution).all()
    distribution, middle = jnp.where(solved, distribution, 0), range(1, len(masks))
    for player, mask in enumerate(masks):
        shares = _shares(jnp.moveaxis(tables, player + 1, 0), mask)
        if orders is not None:  # Back to the game's own order.
            shares = look_up(shares, _ranks(orders[player]))
        # This moves an axis from the front to the back.
        distribution = (distribution[..., None] * jnp.expand_dims(shares.T, middle)).sum(0)
    return Play(values, distribution, solved)


def _solution(stage: Any, tables: Array, masks: tuple[Array, ...]) -> tuple[Array, Array, Array]:
    if stage == MINIMAX:
        found = solve_matrix(tables[0], *masks)
        distribution = joint([found.row_strategy, found.column_strategy])
        return found.value[None], distribution, found.status == Status.CONVERGED.value
    result = stage_solver(stage)(NormalFormGame(tuple(tables), legal=masks))
    shapes = {"payoffs": tables.shape[:1], "distribution": tables.shape[1:], "status": ()}
    for field, shape in shapes.items():
        if not hasattr(result, field) or jnp.shape(getattr(result, field)) != shape:
            raise TypeError(f"the stage solver's result needs `{field}` of shape {list(shape)}")
    values, distribution = (x.astype(tables.dtype) for x in (result.payoffs, result.distribution))
    sound = result.status == Status.CONVERGED.value
    if hasattr(result, "regret"):  # Rounding may stall the proof that an equilibrium is the best.
        allowed = regret_tolerance(tables) * jnp.ptp(tables.reshape(len(tables), -1), 1)
        sound |= (result.status == Status.STALLED.value) & (result.regret <= allowed).all()
    return values, distribution, sound


def _shares(payoffs: Array, legal: Array) -> Array:
    """`[A, A]`: splits each action's chance evenly among those that pay everyone the same.

    That changes no payoff and no incentive, and makes play uniform where nothing is known yet.
    """
    rows = payoffs.reshape(len(payoffs), -1)
    alike = ((rows[:, None] == rows[None]).all(2) & legal[:, None] & legal[None]).astype(rows.dtype)
    return alike / jnp.maximum(alike.sum(0, keepdims=True), 1)


def _ranks(order: Array) -> Array:
    """The inverse permutation."""
    return (order[None] == jnp.arange(len(order))[:, None]).argmax(1)
