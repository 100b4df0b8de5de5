"""Multiply N vectors, each by the matrix of its own action."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.lanes import stored
from jaxrl_tab._core.precision import contract
from jaxrl_tab._core.reductions import short_sum
from jaxrl_tab._core.resolvent import look_up

_FEW_TERMS = 16
_LARGEST_STACK = 2**14
"""For one vector, reading this many entries in place is faster than fetching a part of them."""
_COPY = 12
"""Fetching a matrix takes about as long as multiplying this many vectors by it."""
_SORT = 8000
"""Sorting one vector by its action takes about as long as this many multiplications."""


def in_rows(matrices: Array, vectors: Array, actions: Array) -> Array:
    """`vectors[n] @ matrices[actions[n]]`, as `[N, S]`, by the method with the least work."""
    (num_actions, states, _), count = matrices.shape, len(vectors)
    if count == 1 and states <= _FEW_TERMS:
        matrix = look_up(matrices, actions[0])
        return stored(short_sum(jnp.multiply, vectors.T, matrix, axis=0))[None]
    if count == 1 and num_actions > 1 and matrices.size > _LARGEST_STACK:
        return contract("ns,st->nt", vectors, look_up(matrices, actions[0]))
    size = max(1, round(math.sqrt(_COPY * count / num_actions)))
    costs: dict[Any, float] = {
        _by_all: num_actions * (count + _COPY),
        _by_own: count * (1 + _COPY),
        _in_blocks: (count / size + num_actions) * (size + _COPY) + count * _SORT / states**2,
    }
    method = min(costs, key=costs.__getitem__)
    if method is _by_all or count == 1:
        return _by_all(matrices, vectors, actions)
    # A derivative would keep the fetched matrices of every step.
    extra = (size,) * (method is _in_blocks)
    return jax.checkpoint(lambda x, y: method(x, y, actions, *extra), prevent_cse=False)(
        matrices, vectors
    )


def in_lanes(matrices: Array, vectors: Array, actions: Array, spelled: bool = True) -> Array:
    """The same for `[S, N]` vectors, and `[A, S, S, 1]` or `[A, S, S, N]` matrices.

    A short sum is faster if it is `spelled` out, but its transpose is slower.
    """
    num_actions, states, _, count = matrices.shape
    if num_actions > 1:
        own = jnp.arange(num_actions, dtype=jnp.int32)[:, None, None] == actions[None, None]
        vectors = jnp.where(own, vectors[None], 0).reshape(num_actions * states, -1)
    stacked = matrices.reshape(-1, states, count)
    if count == 1 and not (spelled and len(stacked) <= _FEW_TERMS):
        return contract("ts,sn->tn", stacked[..., 0].T, vectors)
    return stored(short_sum(jnp.multiply, stacked, vectors[:, None], axis=0))


def _by_all(matrices: Array, vectors: Array, actions: Array) -> Array:
    """One product with all the matrices, in which other actions meet zeros."""
    num_actions, states, _ = matrices.shape
    if num_actions > 1:
        own = jnp.arange(num_actions, dtype=jnp.int32)[None, :, None] == actions[:, None, None]
        vectors = jnp.where(own, vectors[:, None], 0).reshape(-1, num_actions * states)
    return contract("ns,st->nt", vectors, matrices.reshape(-1, states))


def _by_own(matrices: Array, vectors: Array, actions: Array) -> Array:
    return contract("ns,nst->nt", vectors, look_up(matrices, actions))


def _in_blocks(matrices: Array, vectors: Array, actions: Array, size: int) -> Array:
    """Deal the vectors into blocks of this size, each of one action."""
    num_actions, count = len(matrices), len(vectors)
    blocks = (count + num_actions * (size - 1)) // size

    order = jnp.arange(count, dtype=jnp.int32)
    own = jax.nn.one_hot(actions, num_actions, dtype=jnp.int32)
    ranks = (lax.cumsum(own) * own).sum(1, dtype=jnp.int32) - 1
    needed = -(-own.sum(0, dtype=jnp.int32) // size)
    ends = lax.cumsum(needed)
    slots = look_up(ends - needed, actions) * size + ranks
    sources = jnp.zeros(blocks * size, jnp.int32).at[slots].set(order, unique_indices=True)
    owners = (ends[None, :-1] <= jnp.arange(blocks, dtype=jnp.int32)[:, None]).sum(1, jnp.int32)
    dealt = look_up(vectors, sources).reshape(blocks, size, -1)
    products = contract("bns,bst->bnt", dealt, look_up(matrices, owners))
    return look_up(products.reshape(blocks * size, -1), slots)
