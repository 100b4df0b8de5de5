"""Shared handling of the problems' arguments."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxrl_tab._core.batching import map_leading_axes
from jaxrl_tab._core.shapes import check_shapes

_MOST_ENTRIES = 2**28


def check_sizes(least: int = 1, **sizes: Any) -> None:
    for name, size in sizes.items():
        if not isinstance(size, numbers.Integral) or int(size) < least:
            raise ValueError(f"{name} must be an integer of at least {least}, not {size!r}")


def check_table(*shape: int) -> None:
    """Refuse a table of one model that is too large to build."""
    if math.prod(map(int, shape)) > _MOST_ENTRIES:
        sizes = " × ".join(f"{x:,}" for x in shape)
        raise ValueError(
            f"this needs a table of {sizes}, and the limit is {_MOST_ENTRIES:,} entries"
        )


def check_range(highest: float, **parameters: Any) -> None:
    """Refuse concrete values outside [0, highest]. Traced ones are left to the solvers' checks."""
    for name, parameter in parameters.items():
        array = jnp.asarray(parameter)
        inside = ((array >= 0) & (array <= highest)).all()
        if not isinstance(inside, jax.core.Tracer) and not inside:
            raise ValueError(f"{name} must be between 0 and {highest:g}")


def tabulate(
    function: Callable[..., Array], dtype: DTypeLike, **parameters: tuple[Any, str]
) -> Array:
    """`function` of each `(value, axis letters)`, mapped over their batch axes.

    Each table is built from only its own parameters, so a sweep over costs shares the transitions.
    """
    arrays = {name: jnp.asarray(value, dtype) for name, (value, _) in parameters.items()}
    check_shapes({name: (arrays[name].shape, axes) for name, (_, axes) in parameters.items()})
    ranks = [len(axes) for _, axes in parameters.values()]
    return jax.jit(lambda *x: map_leading_axes(function, x, ranks))(*arrays.values())
