"""Read and write a run's own tables. Indices are not checked.

Under `vmap` the tables of all the runs are addressed as one, by a single index, which a CPU does
about three times as fast as by a run and a position.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrl_tab._core.implicit import partial_jvp
from jaxrl_tab._core.resolvent import look_up
from jaxrl_tab.learn._actions import FEW


def row(table: Array, index: Any) -> Array:
    """`table[index]`."""
    index = jnp.asarray(index, jnp.int32)
    if table.ndim != 2 or table.shape[1] > FEW:
        return _take(table, index)
    width = table.shape[1]
    return jnp.stack([_take(table.ravel(), index * width + i) for i in range(width)])


def put(table: Array, index: tuple[Any, ...], value: Any) -> Array:
    """The table with `value` at an index into its first axes."""
    position = jnp.asarray(index[0], jnp.int32)
    for i, size in zip(index[1:], table.shape[1:], strict=False):
        position = position * size + jnp.asarray(i, jnp.int32)
    flat = table.reshape(-1, *table.shape[len(index) :])
    return _put(flat, position, jnp.asarray(value, table.dtype)).reshape(table.shape)


def after_reading(numbers: Any) -> Any:
    """Finish these before any table is written, or XLA may keep a copy of the table to read."""
    return lax.optimization_barrier(numbers)


def _plain_take(table: Array, index: Array) -> Array:
    return look_up(table, index)


def _plain_put(table: Array, index: Array, value: Array) -> Array:
    if index.ndim == 0:
        return lax.dynamic_update_index_in_dim(table, value, index, 0, allow_negative_indices=False)
    place = table.at[index]
    return place.set(
        value, mode="promise_in_bounds", wrap_negative_indices=False, unique_indices=True
    )


def _as_one_table(plain: Callable[..., Array]) -> Callable[..., Array]:
    joined = jax.custom_batching.custom_vmap(plain)

    @joined.def_vmap
    def _(runs: int, batched: list[bool], table: Array, index: Array, *value: Array) -> Any:
        if not (batched[0] and 0 < table.size < 2**31):
            axes = [0 if x else None for x in batched]
            return jax.vmap(plain, axes)(table, index, *value), True
        pairs = zip((index, *value), batched[1:], strict=True)
        index, *values = (x if own else lax.broadcast(x, [runs]) for x, own in pairs)
        first = lax.broadcasted_iota(np.int32, index.shape, 0) * table.shape[1]
        result = joined(table.reshape(-1, *table.shape[2:]), first + index, *values)
        return result.reshape(table.shape) if value else result, True

    @jax.custom_jvp
    def function(*arguments: Array) -> Array:
        return joined(*arguments)

    def derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
        return function(*primals), partial_jvp(lambda x: plain(*x), primals, tangents)

    function.defjvp(derivative, symbolic_zeros=True)
    return jax.jit(function, inline=True)


_take, _put = _as_one_table(_plain_take), _as_one_table(_plain_put)
