"""Several reductions in one pass.

A reduction of several operands compiles to one kernel that never stores them. A lone `sum` or `max`
on a CPU stores its terms first, and may take three kernels.
"""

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


def _reduce(
    combine: Callable[..., Array], unit: float, terms: Sequence[Array], axis: int
) -> Sequence[Array]:
    units = tuple(jnp.asarray(unit, x.dtype) for x in terms)
    return lax.reduce(tuple(terms), units, lambda x, y: tuple(map(combine, x, y)), [axis])
