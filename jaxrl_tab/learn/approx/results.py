"""What the methods without a runner return."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.pytree import pytree
from jaxrl_tab._core.status import Judged
from jaxrl_tab.learn._actions import greedy
from jaxrl_tab.learn.protocol import masked


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class Fit(Judged):
    """Weights, and what they give each numbered state. What a method lacks is None.

    Attributes:
        weights: `[..., F]`, or `[..., A, F]` for action values over features of states.
        values: `[..., S]`.
        q_values: `[..., S, A]`; -inf where an action is illegal.
        policy: `[..., S]` greedy actions, or `[..., S, A]` probabilities.
        steps: `[...]` the iterations made.
        status: `[...]` codes from `Status`.
        history: `[..., T]` a measure of progress, which the method describes.
    """

    weights: Any
    values: Array | None = None
    q_values: Array | None = None
    policy: Array | None = None
    steps: Array
    status: Array
    history: Array | None = None


def greedy_tables(q_values: Array, legal: Array | None) -> dict[str, Any]:
    """Those fields of a `Fit`. A state without a legal action has ended, and is worth 0."""
    q_values = masked(q_values, legal)
    values = q_values.max(1)
    values = jnp.where(values == -jnp.inf, 0, values)
    return {"q_values": q_values, "values": values, "policy": greedy(q_values)}
