"""Average rewards that depend on the next state."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.implicit import own_value, partial_jvp, zero_tangent
from jaxrl_tab._core.precision import finite
from jaxrl_tab._core.reductions import sums
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.rows import Operator, Rows


class Averaging(NamedTuple):
    """What an error bound must know about each `[S, A]` expected reward."""

    size: Array
    """The mean absolute reward, which is more than the absolute mean where rewards cancel."""
    terms: Array


def expected_rewards(mdp: Model, rows: Rows) -> tuple[Array, Averaging | None]:
    """R(s, a). A reward that is not finite counts only if its transition can happen."""
    paid = getattr(mdp, "transition_rewards", None)
    if paid is None or isinstance(rows, Operator):
        return mdp.rewards, None
    mean, averaging = _over_successors(rows.probabilities, paid)
    size = finite(averaging.size + jnp.abs(mdp.rewards))
    return mdp.rewards + mean, averaging._replace(size=size)


@jax.custom_jvp
def _over_successors(transitions: Array, paid: Array) -> tuple[Array, Averaging]:
    possible = (transitions > 0) & (transitions < jnp.inf)
    shares = jnp.where(possible, transitions * paid, 0)
    parts = [
        shares,
        jnp.abs(shares),
        jnp.where(possible, transitions, 0),
        possible.astype(paid.dtype),
    ]
    earned, size, mass, terms = sums(parts, 2)
    mass = jnp.where(mass > 0, mass, 1)
    return earned / mass, Averaging(size / mass, terms)


@functools.partial(_over_successors.defjvp, symbolic_zeros=True)
def _(primals: tuple[Array, Array], tangents: Any) -> tuple[Any, Any]:
    def mean(arrays: tuple[Array, Array]) -> Array:
        chances, paid = map(finite, arrays)  # An impossible transition has a derivative too.
        mass = chances.sum(2)
        return (chances * paid).sum(2) / jnp.where(mass > 0, mass, 1)

    result = own_value(_over_successors, primals)
    return result, (partial_jvp(mean, primals, tangents), jax.tree.map(zero_tangent, result[1]))
