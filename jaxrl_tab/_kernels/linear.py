"""Iterative refinement of (I - γP)x = b or its transpose, one program for each system."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jax import Array

from jaxrl_tab._kernels import launch
from jaxrl_tab._kernels.tiles import chosen_rows, mixed_rows, resolve


@triton.jit
def _norm(vector, TRANSPOSED: tl.constexpr):
    total = tl.sum(tl.abs(vector), 0)
    return total if TRANSPOSED else tl.max(tl.abs(vector), 0) + 0 * total  # `max` alone drops NaN.


@triton.jit
def kernel(
    tables, positions, policies, discounts, terminals, vectors, targets, x_out, misfit_out,
    STATES: tl.constexpr, ACTIONS: tl.constexpr, TILE: tl.constexpr, MIXED: tl.constexpr, TRANSPOSED: tl.constexpr,
):  # fmt: skip
    problem = tl.program_id(0).to(tl.int64)
    table = tables + tl.load(positions + problem).to(tl.int64) * (STATES * ACTIONS * STATES)
    state = tl.arange(0, TILE)
    real = state < STATES
    own = problem * STATES + state
    discount, target = tl.load(discounts + problem), tl.load(targets + problem)
    acting = tl.load(terminals + own, real, 1) == 0
    if MIXED:
        matrix = mixed_rows(
            table, policies + problem * (STATES * ACTIONS), acting, STATES, ACTIONS, TILE
        )
    else:
        matrix = chosen_rows(table, tl.load(policies + own, real, 0), acting, STATES, ACTIONS, TILE)
    reach = tl.where(acting, discount / tl.sum(matrix, 1), 0.0)

    vector = tl.load(vectors + own, real, 0.0)
    residual = vector
    left = _norm(residual, TRANSPOSED)
    x = tl.zeros_like(vector)
    misfit = tl.full([], float("inf"), vector.dtype)
    running = True
    while running:
        x += resolve(matrix, acting, discount, residual, left, STATES, TILE, TRANSPOSED, False)
        if TRANSPOSED:
            moved = tl.sum(matrix * (reach * x)[:, None], 0)
        else:
            moved = reach * tl.sum(matrix * x[None, :], 1)
        residual = vector + (moved - x)
        left, previous = _norm(residual, TRANSPOSED), misfit
        misfit = tl.where(left == 0, 0.0, left / _norm(x, TRANSPOSED))
        running = (misfit > target) & (misfit < previous / 2)

    tl.store(x_out + own, x, real)
    tl.store(misfit_out + problem, misfit)


def solve(
    tables: Array,
    positions: Array,
    policy: Array,
    discount: Array,
    terminal: Array,
    vectors: Array,
    target: Array,
    *,
    transposed: bool,
) -> Sequence[Array]:
    """x, and the norm of its residual over its own, for the chains in `tables[positions]`."""
    return launch.launch(
        kernel,
        (tables, positions, policy, discount, terminal.astype(jnp.int8), vectors, target),
        [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (vectors, target)],
        MIXED=jnp.issubdtype(policy.dtype, jnp.floating),
        TRANSPOSED=transposed,
        **launch.geometry(tables),
    )
