"""What the traced planners share: the limits of an iteration, and an allowance for rounding."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.arrays import whole_number
from jaxrl_tab._core.precision import contract, roundoff
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.pomdp import POMDP
from jaxrl_tab.pomdp._tables import Tables, discount_faults, require_pomdp


def checked_steps(pomdp: POMDP, horizon: Any) -> int | None:
    require_pomdp(pomdp)
    return None if horizon is None else whole_number("horizon", horizon, 1)


def horizon_rules(horizon: int | None, *_: Any, pomdp: POMDP, **__: Any) -> list[Fault]:
    return discount_faults(pomdp) if horizon is None else []


def discounted(model: Tables) -> Tables:
    """The model, made harmless if `horizon_rules` refuses it."""
    return model._replace(discount=jnp.where(model.discount < 1, model.discount, 0))


def rounding_rate(model: Tables) -> Array:
    """The most that a backup is off by, normalising included, as a share of its terms' sizes."""
    terms = (model.transitions > 0).sum(2).max() + (model.observations > 0).sum(2).max()
    return (2 * terms + 6).astype(model.rewards.dtype) * roundoff(model.rewards.dtype)


def nudged(rate: Array, terms: Array) -> Array:
    """Moved by this signed share of each, so that a rounded mean of them errs to that side."""
    return terms + lax.stop_gradient(rate * jnp.abs(terms))


def remainder(model: Tables, change: Array) -> tuple[Array, Array]:
    """The least and the most that the fixed point adds to an iterate, given its last change."""
    ends = (model.transitions[:, 0].sum(1) == 0).any()
    low, high = change.min(), change.max()
    low, high = jnp.where(ends & (low > 0), 0, low), jnp.where(ends & (high < 0), 0, high)
    ahead = model.discount / (1 - model.discount)
    return ahead * low, ahead * high


def at_start(model: Tables, vectors: Array) -> Array:
    """The best value at the initial belief, from `[N, S]` or from `[H, N, S]`."""
    return contract("ns,s->n", vectors[0] if vectors.ndim == 3 else vectors, model.initial).max()
