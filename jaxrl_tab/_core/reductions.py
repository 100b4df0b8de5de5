"""Several reductions in one pass.

A reduction of several operands compiles to one kernel that never stores them. A lone `sum` or `max`
on a CPU stores its terms first, and may take three kernels.
"""

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax


def sums(terms: Sequence[Array], axis: int) -> Sequence[Array]:
    return _reduce(lax.add, 0, terms, axis)


def maxima(terms: Sequence[Array], axis: int) -> Sequence[Array]:
    return _reduce(lax.max, -jnp.inf, terms, axis)


def extremes(array: Array) -> tuple[Array, Array]:
    """The largest and smallest along the first axis."""
    high, minus_low = maxima([array, -array], 0)
    return high, -minus_low


def short_sum(term: Callable[..., Array], *arrays: Array, axis: int) -> Array:
    """The sum of `term(*arrays)` along an axis. If that is short it is spelled out, and fuses."""
    length = arrays[0].shape[axis]
    if length > 32:
        return term(*arrays).sum(axis)
    slices = ([lax.index_in_dim(x, i, axis, keepdims=False) for x in arrays] for i in range(length))
    return functools.reduce(lax.add, (term(*parts) for parts in slices))


def _reduce(
    combine: Callable[..., Array], unit: float, terms: Sequence[Array], axis: int
) -> Sequence[Array]:
    units = tuple(jnp.asarray(unit, x.dtype) for x in terms)
    return lax.reduce(tuple(terms), units, lambda x, y: tuple(map(combine, x, y)), [axis])
