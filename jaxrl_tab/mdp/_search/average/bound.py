"""Prove a bound on the error of a gain.

Let U have PU ≤ U for every choice. A choice with PU < U is recurrent under no policy, so no gain is
above U + δ, where δ is the most of r + Ph - h - U over the other choices, for any h. The mirror
image bounds the policy's own gain from below. A constant U gives the bounds of Odoni (1969). Where
the gain varies, U is the gain plus a little for each step that the policy has yet to take before
its class is decided.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab.mdp._search.certificate import unit_error
from jaxrl_tab.mdp._search.problem import over_actions
from jaxrl_tab.mdp._search.total.choices import Choices


class Table(NamedTuple):
    """`[S, C]` numbers with bounds on their rounding: 0 in terminal states, and -inf if illegal."""

    value: Array
    error: Array


def one_step_changes(choices: Choices, rewards: Array, known_error: Array, values: Array) -> Table:
    """r + Pv - v."""
    value, error = choices.advantages(rewards, known_error, values)
    return Table(jnp.where(choices.problem.terminal[:, None], 0, value), error)


def slopes(choices: Choices, values: Array) -> Table:
    """Pv - v."""
    nothing = jnp.zeros_like(choices.problem.rewards)
    return one_step_changes(choices, nothing, nothing, values)


def even_bound(gain: Array, taken: Array, earning: Table) -> Array:
    """The bound from a constant U, given r + Ph - h. It always holds."""
    high = (earning.value + earning.error).max()
    low = jnp.where(taken, earning.value - earning.error, jnp.inf).min()
    bound = jnp.maximum(high - gain.min(), gain.max() - low)
    return _rounded_up(bound, jnp.maximum(jnp.abs(high), jnp.abs(low)))


def uneven_bound(
    choices: Choices, gain: Array, levels: Array, delay: Array, taken: Array, earning: Table
) -> Array:
    """The bound from U = `levels` + ε·`delay`, or inf if some choice may lead up that U."""
    unit, slope = unit_error(gain), slopes(choices, levels)
    unevenness = over_actions(taken.astype(gain.dtype), jnp.abs(slope.value) + slope.error).max()
    nudge = 4 * (unevenness + unit * jnp.abs(levels).max()) * delay

    def one_side(sign: Array, counted: Array) -> Array:
        top = (sign * levels).max()
        ceiling = jnp.minimum(sign * levels + nudge, top)
        # Magnified exactly, so that no rise times its probability can underflow.
        rise = slopes(choices, jnp.ldexp(ceiling, 64 - jnp.frexp(jnp.abs(ceiling).max())[1]))
        most = rise.value + rise.error
        holds = (~counted | (most <= 0) | (ceiling == top)[:, None]).all()
        surplus = sign * earning.value + earning.error - ceiling[:, None]
        excess = jnp.where(counted & (most >= 0), surplus, -jnp.inf).max()
        return jnp.where(holds, (ceiling - sign * gain).max() + excess, jnp.inf)

    signs, counted = jnp.array([1, -1], gain.dtype), jnp.stack([earning.value > -jnp.inf, taken])
    return _rounded_up(jax.vmap(one_side)(signs, counted).max(), jnp.abs(gain).max())


def _rounded_up(bound: Array, size: Array) -> Array:
    unit, tiny = unit_error(bound), jnp.finfo(bound.dtype).tiny
    bound = bound * (1 + 8 * unit) + 4 * unit * size + jnp.where(size > 0, tiny / unit, 0)
    return jnp.where(jnp.isfinite(bound), bound, jnp.inf)
