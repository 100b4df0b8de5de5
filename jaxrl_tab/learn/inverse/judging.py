"""Many rewards explain one behaviour, so they are judged by the policies that they lead to."""

import dataclasses
from typing import Any, TypeVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_tab.mdp import planners
from jaxrl_tab.mdp._frontend import require_model
from jaxrl_tab.models.base import Model

AnyModel = TypeVar("AnyModel", bound=Model)


def with_rewards(mdp: AnyModel, rewards: ArrayLike) -> AnyModel:
    """The model that pays these `[..., S, A]` rewards, and nothing on transitions or at the end."""
    changes: dict[str, Any] = {"rewards": rewards, "terminal_values": None}
    if hasattr(require_model(mdp), "transition_rewards"):
        changes["transition_rewards"] = None
    return dataclasses.replace(mdp, legal=mdp.live(), **changes)


def regret(mdp: Model, policy: ArrayLike) -> Array:
    """`[...]` V*(start) - V^π(start) under the rewards of `mdp`, to the tolerance of `tab.solve`.

    Example:
        >>> forest = tab.problems.forest(discount=0.9)
        >>> print(tab.learn.inverse.regret(forest, [1, 1, 1]).round(1))
        28.7
    """
    earned = planners.evaluate(require_model(mdp), policy).start_value
    return jnp.broadcast_to(planners.solve(mdp).start_value, earned.shape) - earned
