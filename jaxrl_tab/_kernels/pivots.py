"""Pivot the tableaus of small zero-sum games, several to a program, in registers."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import triton
import triton.language as tl
from jax import Array

from jaxrl_tab._kernels import launch


@triton.jit
def _places(
    game: tl.tensor, entry: tl.tensor, SIZE: tl.constexpr, LANES: tl.constexpr
) -> tl.tensor:
    """An entry's offset, if the games lie along the first axis, or are `LANES` along the last."""
    return game * SIZE + entry if LANES == 0 else entry.to(tl.int64) * LANES + game


@triton.jit
def _at(vectors: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(chosen, vectors, 0), 1)[:, None]


@triton.jit
def kernel(
    tables: tl.tensor,
    values_in: tl.tensor,
    costs_in: tl.tensor,
    basic_in: tl.tensor,
    nonbasic_in: tl.tensor,
    values_out: tl.tensor,
    costs_out: tl.tensor,
    basic_out: tl.tensor,
    nonbasic_out: tl.tensor,
    steps_out: tl.tensor,
    COUNT: tl.constexpr,
    LANES: tl.constexpr,
    GAMES: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    NOISE: tl.constexpr,
    LIMIT: tl.constexpr,
) -> None:
    game = tl.program_id(0).to(tl.int64) * GAMES + tl.arange(0, GAMES)[:, None]
    i, j = tl.arange(0, TILE_M)[None, :], tl.arange(0, TILE_N)[None, :]
    rows, columns = (game < COUNT) & (i < M), (game < COUNT) & (j < N)
    at_rows, at_columns = _places(game, i, M, LANES), _places(game, j, N, LANES)
    # Padding is rows that never block a step and columns that never look cheap.
    cells = _places(game[:, :, None], i[:, :, None] * N + j[:, None, :], M * N, LANES)
    table = tl.load(tables + cells, rows[:, :, None] & columns[:, None, :], 0)
    values, basic = tl.load(values_in + at_rows, rows, 1), tl.load(basic_in + at_rows, rows, 0)
    costs = tl.load(costs_in + at_columns, columns, 1)
    nonbasic = tl.load(nonbasic_in + at_columns, columns, 0)

    steps, rounds = tl.zeros([GAMES, 1], tl.int32), 0
    while (tl.min(costs) < -NOISE) & (rounds < LIMIT):
        scores = tl.where(costs < -NOISE, costs * costs / (1 + tl.sum(table * table, 1)), -1)
        in_column = j == tl.argmax(scores, 1)[:, None]
        cost = _at(costs, in_column)
        multiples = tl.sum(tl.where(in_column[:, None, :], table, 0), 2)
        in_row = i == tl.argmax(multiples / (values + NOISE), 1)[:, None]
        pivot = _at(multiples, in_row)
        moving = (cost < -NOISE) & (pivot > 0)
        factor = tl.where(moving, 1 / pivot, 0)
        new_row = tl.where(in_column, 1, tl.sum(tl.where(in_row[:, :, None], table, 0), 1)) * factor
        length = _at(values, in_row) * factor
        entering, leaving = _at(nonbasic, in_column), _at(basic, in_row)

        in_row, in_column = in_row & moving, in_column & moving
        table = tl.where(in_column[:, None, :], 0, table)
        table -= multiples[:, :, None] * new_row[:, None, :]
        table = tl.where(in_row[:, :, None], new_row[:, None, :], table)
        values = tl.where(in_row, length, tl.maximum(values - multiples * length, 0))
        costs = tl.where(in_column, 0, costs) - cost * new_row
        basic, nonbasic = tl.where(in_row, entering, basic), tl.where(in_column, leaving, nonbasic)
        steps += moving.to(tl.int32)
        rounds += 1

    tl.store(values_out + at_rows, values, rows)
    tl.store(basic_out + at_rows, basic, rows)
    tl.store(costs_out + at_columns, costs, columns)
    tl.store(nonbasic_out + at_columns, nonbasic, columns)
    tl.store(steps_out + game, steps, game < COUNT)


def walk(tableaus: Sequence[Array], in_lanes: bool, noise: float, limit: int) -> Sequence[Array]:
    """From the five arrays of some tableaus, their last four at the end, and the steps taken.

    The games lie along the first axis, or along the last if they are `in_lanes`.
    """
    shape = tableaus[0].shape
    count, rows, columns = (shape[2], *shape[:2]) if in_lanes else shape
    tile_m, tile_n = (max(2, triton.next_power_of_2(n)) for n in (rows, columns))
    # In lanes a thread holds a whole game. Otherwise it holds 16 entries, or more of a large game.
    games = 64 if in_lanes else max(1, 1024 // (tile_m * tile_n))
    outputs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in tableaus[1:]]
    return launch.launch(
        kernel,
        tableaus,
        [*outputs, jax.ShapeDtypeStruct((count,), jnp.int32)],
        programs=-(-count // games),
        COUNT=count,
        LANES=count * in_lanes,
        GAMES=games,
        M=rows,
        N=columns,
        TILE_M=tile_m,
        TILE_N=tile_n,
        NOISE=noise,
        LIMIT=limit,
        num_warps=max(2, tile_m * tile_n // 2048),
    )
