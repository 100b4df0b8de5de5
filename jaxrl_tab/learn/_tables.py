"""Read and write a run's own tables. Indices are not checked.

Under `vmap` the tables of all the runs are addressed as one, by a single index, which a CPU does
about three times as fast as by a run and a position.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching

from jaxrl_tab._core.implicit import own_value, partial_jvp
from jaxrl_tab._core.resolvent import look_up
from jaxrl_tab._core.whole_batch import lower_locally


def row(table: Array, index: Any) -> Array:
    """`table[index]`."""
    return _take(table, jnp.asarray(index, jnp.int32))


def entry(table: Array, index: tuple[Any, ...]) -> Array:
    """`table[index]`, for an index into its first axes."""
    return _take(*_flattened(table, index))


def put(table: Array, index: tuple[Any, ...], value: Any) -> Array:
    """The table with `value` there."""
    return _put(*_flattened(table, index), jnp.asarray(value, table.dtype)).reshape(table.shape)


def _flattened(table: Array, index: tuple[Any, ...]) -> tuple[Array, Array]:
    position = jnp.asarray(index[0], jnp.int32)
    for i, size in zip(index[1:], table.shape[1:], strict=False):
        position = position * size + jnp.asarray(i, jnp.int32)
    return table.reshape(-1, *table.shape[len(index) :]), position


def after_reading(numbers: Any) -> Any:
    """Finish these before any table is written, or XLA may keep a copy of the table to read."""
    return lax.optimization_barrier(numbers)


def _scatter(table: Array, index: Array, value: Array) -> Array:
    if index.ndim == 0:
        return lax.dynamic_update_index_in_dim(table, value, index, 0, allow_negative_indices=False)
    place = table.at[index]
    return place.set(
        value, mode="promise_in_bounds", wrap_negative_indices=False, unique_indices=True
    )


def _in_turn(table: Array, index: Array, value: Array) -> Array:
    """Unlike a scatter, this can be part of a loop that is one CPU kernel."""
    width = math.prod(table.shape[1:])
    if table.size >= 2**31:
        return _scatter(table, index, value)

    def write(flat: Array, given: tuple[Array, Array]) -> tuple[Array, None]:
        # A loop carries the table flat, and only a write in that shape is made in place.
        start, entries = given[0] * width, given[1].ravel()
        return lax.dynamic_update_slice(flat, entries, [start], allow_negative_indices=False), None

    if index.ndim == 0:
        return write(table.ravel(), (index, value))[0].reshape(table.shape)
    writes = index.ravel(), value.reshape(-1, width)
    return lax.scan(write, table.ravel(), writes, unroll=4)[0].reshape(table.shape)


def _as_one_table(
    name: str, plain: Callable[..., Array], on_cpu: Callable[..., Array]
) -> Callable[..., Array]:
    primitive = Primitive(name)

    def add_axis(operands: Sequence[Array], axes: Sequence[int | None]) -> tuple[Array, int]:
        runs = next(x.shape[i] for x, i in zip(operands, axes, strict=True) if i is not None)
        shared = axes[0] is None
        entries = operands[0].size * (runs if shared else 1)
        if (shared and name == "take") or not 0 < entries < 2**31:
            return jax.vmap(plain, tuple(axes))(*operands), 0
        table, index, *value = (
            lax.broadcast(x, [runs]) if axis is None else jnp.moveaxis(x, axis, 0)
            for x, axis in zip(operands, axes, strict=True)
        )
        first = lax.broadcasted_iota(np.int32, index.shape, 0) * table.shape[1]
        result = primitive.bind(table.reshape(-1, *table.shape[2:]), first + index, *value)
        return result.reshape(table.shape) if value else result, 0

    primitive.def_impl(plain)
    primitive.def_abstract_eval(lambda *operands: jax.make_jaxpr(plain)(*operands).out_avals[0])
    batching.primitive_batchers[primitive] = add_axis
    lower_locally(primitive, lambda *x: [plain(*x)], None)
    lower_locally(primitive, lambda *x: [on_cpu(*x)], "cpu")

    @jax.custom_jvp
    def function(*operands: Array) -> Array:
        return primitive.bind(*operands)

    def derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
        return own_value(function, primals), partial_jvp(lambda x: plain(*x), primals, tangents)

    function.defjvp(derivative, symbolic_zeros=True)
    return jax.jit(function, inline=True)


_take, _put = _as_one_table("take", look_up, look_up), _as_one_table("put", _scatter, _in_turn)
