"""Iterative refinement of (I - γP)x = b or its transpose, one program for each system."""

from collections.abc import Sequence
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jax import Array

from jaxrl_tab._kernels import launch
from jaxrl_tab._kernels.tiles import chosen_rows, mixed_rows, resolve


class Request(NamedTuple):
    """N systems on the chains of `tables[positions]`, each with its own entry in every array."""

    positions: Array
    policies: Array
    discounts: Array
    terminals: Array
    vectors: Array
    targets: Array


@triton.jit
def _norm(vector: tl.tensor, TRANSPOSED: tl.constexpr) -> tl.tensor:
    total = tl.sum(tl.abs(vector), 0)
    return total if TRANSPOSED else tl.max(tl.abs(vector), 0) + 0 * total  # `max` alone drops NaN.


@triton.jit
def kernel(
    tables: tl.tensor,
    positions: tl.tensor,
    policies: tl.tensor,
    discounts: tl.tensor,
    terminals: tl.tensor,
    vectors: tl.tensor,
    targets: tl.tensor,
    x_out: tl.tensor,
    misfit_out: tl.tensor,
    STATES: tl.constexpr,
    ACTIONS: tl.constexpr,
    TILE: tl.constexpr,
    MIXED: tl.constexpr,
    TRANSPOSED: tl.constexpr,
) -> None:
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


def solve(tables: Array, request: Request, *, transposed: bool) -> Sequence[Array]:
    """x, and the norm of its residual over its own, which is NaN after a failure."""
    chex.assert_tree_shape_prefix(request, request.targets.shape)
    return launch.launch(
        kernel,
        (tables, *request._replace(terminals=request.terminals.astype(jnp.int8))),
        [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (request.vectors, request.targets)],
        MIXED=jnp.issubdtype(request.policies.dtype, jnp.floating),
        TRANSPOSED=transposed,
        **launch.geometry(tables),
    )
