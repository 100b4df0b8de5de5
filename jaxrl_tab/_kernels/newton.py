"""Inexact policy iteration, one program for each MDP, so that none waits for the slowest.

Each step takes the Bellman residual at full precision and adds a low-precision (I - γP)⁻¹ times it.
Rounding there only slows convergence, because the next residual is exact again.
"""

from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jax import Array

from jaxrl_tab._kernels import launch
from jaxrl_tab._kernels.tiles import chosen_rows, extremes, mixed_rows, resolve


class Request(NamedTuple):
    """N problems, with the first axis of every array of length N.

    A program stops once the residual's span is under `span_target + span_fraction·max|V|`.
    """

    positions: Array
    rewards: Array
    discounts: Array
    terminals: Array
    weights: Array | None
    starts: Array
    span_targets: Array
    span_fractions: Array
    step_limits: Array


@triton.jit
def _row_sums(
    rows: tl.tensor,
    stored: tl.tensor,
    STATES: tl.constexpr,
    ACTIONS: tl.constexpr,
    TILE: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Σp(V′-V), Σp|V′-V|, the nonzeros, and Σp, in each row. A negative p makes the count NaN.

    Narrow strips keep most of each sum within one thread, and few registers in use.
    """
    STRIP: tl.constexpr = 16 if STATES % 4 == 0 else 8
    state = tl.arange(0, TILE)
    starts = rows + state[:, None] * (ACTIONS * STATES)
    values = tl.load(stored + state[:, None], state[:, None] < STATES, 0.0)
    drift = tl.zeros([TILE, STRIP], values.dtype)
    spread, mass, count = drift, drift, drift
    for first in tl.static_range(0, STATES, STRIP):
        column = first + tl.arange(0, STRIP)[None, :]
        chances = tl.load(starts + column, (state[:, None] < STATES) & (column < STATES), 0.0)
        changes = tl.load(stored + column, column < STATES, 0.0) - values
        drift += chances * changes
        spread += chances * tl.abs(changes)
        mass += chances
        count += tl.where(chances > 0, 1.0, tl.where(chances < 0, float("nan"), 0.0))
    return tl.sum(drift, 1), tl.sum(spread, 1), tl.sum(count, 1), tl.sum(mass, 1)


@triton.jit
def kernel(
    tables: tl.tensor,
    positions: tl.tensor,
    rewards: tl.tensor,
    discounts: tl.tensor,
    terminals: tl.tensor,
    weights: tl.tensor,
    starts: tl.tensor,
    span_targets: tl.tensor,
    span_fractions: tl.tensor,
    step_limits: tl.tensor,
    values_out: tl.tensor,
    steps_out: tl.tensor,
    drift_out: tl.tensor,
    spread_out: tl.tensor,
    count_out: tl.tensor,
    mass_out: tl.tensor,
    STATES: tl.constexpr,
    ACTIONS: tl.constexpr,
    TILE: tl.constexpr,
    EVALUATE: tl.constexpr,
    EPSILON: tl.constexpr,
) -> None:
    problem = tl.program_id(0).to(tl.int64)
    table = tables + tl.load(positions + problem).to(tl.int64) * (STATES * ACTIONS * STATES)
    pairs = problem * (STATES * ACTIONS)
    state = tl.arange(0, TILE)
    real = state < STATES
    discount = tl.load(discounts + problem)
    acting = tl.load(terminals + problem * STATES + state, real, 1) == 0
    any_terminal = tl.max((real & ~acting).to(tl.int32), 0) > 0
    span_target, span_fraction = tl.load(span_targets + problem), tl.load(span_fractions + problem)
    step_limit = tl.minimum(tl.load(step_limits + problem), 24 + STATES)

    # The values live in memory, where each step of the work can read them in its own layout.
    stored = values_out + problem * STATES
    start = tl.load(starts + problem * STATES + state, real, 0.0)
    tl.store(stored + state, start, real)
    size = tl.max(tl.abs(start), 0)
    previous_gap = tl.full([], float("inf"), start.dtype)
    steps = 0
    running = True
    while running:
        tl.debug_barrier()
        values = tl.load(stored + state, real, 0.0)
        best = tl.full([TILE], 0.0 if EVALUATE else float("-inf"), values.dtype)
        policy = tl.zeros([TILE], tl.int32)
        for action in range(ACTIONS):
            drift, _, _, mass = _row_sums(table + action * STATES, stored, STATES, ACTIONS, TILE)
            reward = tl.load(rewards + pairs + state * ACTIONS + action, real, 0.0)
            moving = acting & (reward > float("-inf"))
            gain = tl.where(moving, reward + discount * drift / mass, (1 - discount) * reward)
            if EVALUATE:
                weight = tl.load(weights + pairs + state * ACTIONS + action, real, 0.0)
                best += tl.where(weight > 0, weight * gain, 0.0)
            else:
                policy = tl.where(gain > best, action, policy)
                best = tl.maximum(best, gain)

        residual = best - (1 - discount) * values
        high, low = extremes(residual, real)
        gap, middle = high - low, high / 2 + low / 2
        running = (steps < step_limit) & (
            gap > span_target + span_fraction * (size + tl.abs(middle) / (1 - discount))
        )
        running &= (gap > 8 * EPSILON * (size + 2 * tl.abs(middle))) | (gap < previous_gap / 2)
        if running:
            if any_terminal:
                middle = tl.max(tl.where(real & ~acting, residual, float("-inf")), 0)
            if EVALUATE:
                matrix = mixed_rows(table, weights + pairs, acting, STATES, ACTIONS, TILE)
            else:
                matrix = chosen_rows(table, policy, acting, STATES, ACTIONS, TILE)
            residual = tl.where(real, residual - middle, 0.0)
            step = resolve(matrix, acting, discount, residual, gap, STATES, TILE, False, True)
            improved = tl.load(stored + state, real, 0.0) + step
            high, low = extremes(improved, real)
            tl.debug_barrier()
            tl.store(stored + state, improved - (high / 2 + low / 2), real)
            size, previous_gap = high / 2 - low / 2, gap
            steps += 1

    tl.store(steps_out + problem, steps)
    for action in range(ACTIONS):
        drift, spread, count, mass = _row_sums(
            table + action * STATES, stored, STATES, ACTIONS, TILE
        )
        out = pairs + state * ACTIONS + action
        tl.store(drift_out + out, drift, real)
        tl.store(spread_out + out, spread, real)
        tl.store(count_out + out, count, real)
        tl.store(mass_out + out, mass + 0 * count, real)


def search(tables: Array, request: Request) -> Sequence[Array]:
    """Centred values, the steps taken, and their four `[N, S, A]` `_row_sums`."""
    count, states, actions = request.rewards.shape
    dtype, evaluate = tables.dtype, request.weights is not None
    request = request._replace(
        terminals=request.terminals.astype(jnp.int8),
        weights=request.weights if evaluate else request.rewards,  # A pointer that is never read.
    )
    # A wrong shape would read outside the arrays without a word.
    chex.assert_shape(tables, (None, states, actions, states))
    chex.assert_tree_shape_prefix(request, (count,))
    return launch.launch(
        kernel,
        (tables, *request),
        (
            jax.ShapeDtypeStruct((count, states), dtype),
            jax.ShapeDtypeStruct((count,), jnp.int32),
            *[jax.ShapeDtypeStruct((count, states, actions), dtype)] * 4,
        ),
        EVALUATE=evaluate,
        EPSILON=float(jnp.finfo(dtype).eps),
        **launch.geometry(tables),
    )
