"""Sums along a Markov chain, by removing its states in turn (Grassmann, Taksar and Heyman, 1985).

A row of the table holds the chances of moving to each of S states, then the chance of stopping, and
then what is collected on the way. A state is removed by adding its row to those that lead to it.
The chance of leaving it is a sum over the other entries, and never 1 minus that of staying. As
nothing is subtracted, accuracy does not depend on how slowly the chain stops or mixes.

A state that cannot be left is the last of a closed class. It stays, and its row is one return trip.
Axes are counted from the front, so a last axis may hold many chains.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

Payoffs = tuple[Array, ...]
"""One number for each player."""


class Chain(NamedTuple):
    """A Markov chain with `[S, S]` moves, `[S, 2]` payoffs and an `[S]` start.

    A tiny one is spelled out as lists of scalars, whose arithmetic vectorises over a batch.
    """

    moves: Any
    payoffs: Any
    initial: Any


def earnings(chain: Chain, discount: Array | None) -> Payoffs:
    """Σₜ γᵗ·E[payoffs in round t], or without a discount their long-run average."""
    if isinstance(chain.initial, list):
        return _spelled_total(chain, discount) if discount is not None else _spelled_average(chain)
    states, rounds = len(chain.initial), jnp.ones_like(chain.payoffs[:, :1])
    kept = 1 if discount is None else discount
    rows = jnp.concatenate([kept * chain.moves, (1 - kept) * rounds, chain.payoffs, rounds], 1)
    start = jnp.concatenate([chain.initial, jnp.zeros_like(rows[0, states:])])
    table = _removed(jnp.concatenate([rows, start[None]]), states)
    if discount is None:
        return tuple((table[-1, :states, None] * (table[:-1, -3:-1] / table[:-1, -1:])).sum(0))
    return tuple(table[-1, -3:-1] / table[-1, states][None])


def resolvent(moves: Array, discount: Array) -> Array:
    """(I - γP)⁻¹, with a small relative error in every entry."""
    states = len(moves)
    stops = jnp.full_like(moves[:, :1], 1 - discount)
    table = jnp.concatenate([discount * moves, stops, jnp.eye(states, dtype=moves.dtype)], 1)
    table = _removed(table, states)
    return table[:, states + 1 :] / table[:, states, None]


def _removed(table: Array, states: int) -> Array:
    columns = lax.broadcasted_iota(jnp.int32, table.shape[1:], 0)

    # Clearing a removed state's column would make reverse mode keep a whole mask for each step.
    def remove(carry: tuple[Array, Array], k: Array) -> tuple[tuple[Array, Array], None]:
        table, removed = carry
        row = jnp.where(removed | (columns == k), 0, table[k])
        leaving = row[: states + 1].sum(0)[None]
        row *= _reciprocal(leaving)
        removed |= (columns == k) & (leaving > 0)
        return (table + table[:, k, None] * row[None], removed), None

    start = (table, jnp.zeros_like(table[0], bool))
    table, removed = lax.scan(remove, start, jnp.arange(states, dtype=jnp.int32))[0]
    return jnp.where(removed[None], 0, table)


def _spelled_total(chain: Chain, discount: Array) -> Payoffs:
    """Every state is sure to go, so the table shrinks."""
    pairs = zip(chain.moves, chain.payoffs, strict=True)
    table = [[*(discount * x for x in moves), 1 - discount, *paid] for moves, paid in pairs]
    table.append([*chain.initial, 0, 0, 0])
    while len(table) > 1:
        (_, *pivot), *others = table
        scale = 1 / sum(pivot[:-2])
        table = [_plus(row, weight * scale, pivot) for weight, *row in others]
    return tuple(table[0][1:])


def _spelled_average(chain: Chain) -> Payoffs:
    pairs = zip(chain.moves, chain.payoffs, strict=True)
    table: list[Any] = [[*moves, *paid, 1] for moves, paid in pairs]
    table.append([*chain.initial, 0, 0, 0])
    for k in range(len(chain.initial)):
        pivot: list[Any] = [0 if j == k else x for j, x in enumerate(table[k])]
        scale = _reciprocal(sum(pivot[:-3]))
        table = [_plus(row, row[k] * scale, pivot) for row in table]
        for row in table:
            row[k] = jnp.where(scale > 0, 0, row[k])
    shares = [(share / row[-1], row) for share, row in zip(table[-1], table[:-1], strict=False)]
    return tuple(sum(share * row[i] for share, row in shares) for i in (-3, -2))


def _plus(row: list[Any], weight: Array, pivot: list[Any]) -> list[Any]:
    return [x + weight * y for x, y in zip(row, pivot, strict=True)]


def _reciprocal(chance: Any) -> Array:
    return jnp.where(chance > 0, 1 / jnp.where(chance > 0, chance, 1), 0)
