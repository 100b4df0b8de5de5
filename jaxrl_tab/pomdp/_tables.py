"""One POMDP in the form that algorithms use."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_tab._core.precision import finite
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.pomdp import POMDP
from jaxrl_tab.models.tasks import check_values

_TRACED = "pomdp.point_based is the planner that has no such limit"


class Tables(NamedTuple):
    """Normalised and finite, even if the model is invalid.

    Nothing follows a terminal state: its rows are 0, and every action there pays its terminal
    value. So a value is linear in the belief, and taking an action shows that the episode ran on.
    """

    transitions: Any
    """`[S, A, S]`."""
    observations: Any
    """`[A, S, Z]`."""
    rewards: Any
    """`[S, A]` expected rewards."""
    discount: Any
    initial: Any
    final: Any
    """`[S]` what is paid when a horizon runs out."""


def normalised(chances: Array) -> Array:
    """Distributions along the last axis. What is not a probability counts as 0, and so may all."""
    chances = jnp.where((chances >= 0) & (chances <= 2), chances, 0)
    total = chances.sum(-1, keepdims=True)
    return chances / jnp.where(total > 0.5, total, jnp.inf)


def tables(pomdp: POMDP) -> Tables:
    """Each array is cleaned apart from the others, so one that a batch shares is not copied."""
    transitions, rewards = normalised(pomdp.transitions), finite(pomdp.rewards)
    ones = jnp.ones(pomdp.num_states, rewards.dtype)
    final = 0 * ones if pomdp.terminal_values is None else finite(pomdp.terminal_values)
    if pomdp.transition_rewards is not None:
        rewards += (transitions * finite(pomdp.transition_rewards)).sum(2)
    if pomdp.terminal is not None:
        transitions = jnp.where(pomdp.terminal[:, None, None], 0, transitions)
        rewards = jnp.where(pomdp.terminal[:, None], final[:, None], rewards)
    discount = jnp.where((pomdp.discount >= 0) & (pomdp.discount <= 1), pomdp.discount, 0)
    initial = ones / len(ones) if pomdp.initial is None else normalised(pomdp.initial)
    return Tables(transitions, normalised(pomdp.observations), rewards, discount, initial, final)


def require_pomdp(model: Any) -> POMDP:
    if not isinstance(model, POMDP):
        raise TypeError(f"expected a POMDP, not {type(model).__name__}")
    return model


def discount_faults(model: POMDP) -> list[Fault]:
    """The rule for planning without a horizon."""
    return [Fault(model.discount == 1, "a POMDP at discount 1 needs horizon=", model.discount)]


def on_host(pomdp: POMDP, caller: str, *, endless: bool) -> Tables:
    """The checked tables of one model in NumPy's float64, for work whose size depends on them."""
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(require_pomdp(pomdp))):
        raise TypeError(f"{caller} runs on the host, not under jit, vmap or grad; {_TRACED}")
    if pomdp.batch_shape:
        raise ValueError(f"{caller} takes one POMDP, not a batch; {_TRACED}")
    check_values(pomdp, discount_faults if endless else None)
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        given = jax.tree.map(np.asarray, pomdp)
        wide = jax.tree.map(lambda x: x if x.dtype == bool else x.astype(float), given)
        return jax.tree.map(np.asarray, jax.jit(tables)(wide))
