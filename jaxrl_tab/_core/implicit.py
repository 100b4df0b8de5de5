"""Pieces of custom derivative rules."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero


def partial_jvp(function: Callable[[Any], Any], primal: Any, tangent: Any) -> Any:
    """The tangent of `function(primal)`, with no work for leaves whose tangent is symbolic zero."""
    leaves, structure = jax.tree.flatten(primal)
    tangents = jax.tree.leaves(tangent)
    moving = [i for i, x in enumerate(tangents) if not _is_zero(x)]

    def of_moving(*arrays: Any) -> Any:
        replaced = dict(zip(moving, arrays, strict=True))
        return function(
            jax.tree.unflatten(structure, [replaced.get(i, x) for i, x in enumerate(leaves)])
        )

    return jax.jvp(of_moving, [leaves[i] for i in moving], [tangents[i] for i in moving])[1]


def zero_tangent(array: jax.Array) -> Any:
    """The tangent of a result that has no derivative."""
    return SymbolicZero(jax.typeof(array).to_tangent_aval())


@jax.custom_jvp
def with_derivative(checked: jax.Array, recomputed: jax.Array) -> jax.Array:
    """The numbers that passed the check. Unless it is differentiated, the other is never run."""
    return checked


with_derivative.defjvp(lambda primals, tangents: (with_derivative(*primals), tangents[1]))


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, SymbolicZero) or tangent.dtype == jax.dtypes.float0
