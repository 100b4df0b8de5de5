"""Courses of action that last for many steps."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxrl_tab._core.arrays import are_indices, as_array
from jaxrl_tab._core.pytree import pytree
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.structured import Declared, Structured
from jaxrl_tab.models.validation import normalised_policy, policy_faults

_AXES = ("option", "S")


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class Options(Structured):
    """K options of an MDP (Sutton, Precup and Singh, 1999). Each takes at least one step.

    Attributes:
        initiation: `[..., K, S]` bool, where each may begin.
        policy: `[..., K, S]` integer actions or `[..., K, S, A]` probabilities. It counts only
            where the option may begin or go on.
        stopping: `[..., K, S]` the chance that it stops on arriving in each state.
    """

    initiation: Array
    policy: Array
    stopping: Array

    def __post_init__(self) -> None:
        vars(self).update(
            initiation=as_array("initiation", self.initiation),
            policy=as_array("policy", self.policy),
            stopping=as_array("stopping", self.stopping, floating=True),
        )
        if isinstance(self.stopping, Array) and not jnp.issubdtype(
            self.stopping.dtype, jnp.floating
        ):
            vars(self)["stopping"] = self.stopping * 1.0
        self.check()

    def kinds(self) -> Mapping[str, str]:
        return {"initiation": "mask"} | ({"policy": "indices"} if are_indices(self.policy) else {})

    def axes(self) -> dict[str, Declared]:
        policy = _AXES if are_indices(self.policy) else (*_AXES, "A")
        return {"initiation": _AXES, "policy": policy, "stopping": _AXES}

    @property
    def num_options(self) -> int:
        return self.initiation.shape[-2]

    def faults(self) -> list[Fault]:
        return [_stopping_fault(self.stopping)]


def _stopping_fault(stopping: Array) -> Fault:
    message = "the stopping probability of {place} is {value:g}, but must be from 0 to 1"
    return Fault(~((stopping >= 0) & (stopping <= 1)), message, stopping, _AXES)


def option_faults(initiation: Array, policy: Array, stopping: Array, live: Array) -> list[Fault]:
    """The rules for one set of options, in a model with these `[S, A]` live actions."""
    idle = ~(initiation | (stopping < 1)) | ~live.any(1)[None]
    faults = jax.vmap(lambda own, x: list(policy_faults(own, live, x)))(policy, idle)
    return [
        _stopping_fault(stopping),
        *(dataclasses.replace(x, axes=(*_AXES, "A")) for x in faults),
    ]


def action_chances(policy: Array, live: Array, dtype: DTypeLike) -> Array:
    """`[K, S, A]` normalised probabilities, whatever was given where an option does not act."""
    if are_indices(policy):
        return jax.nn.one_hot(policy, live.shape[1], dtype=dtype)
    return jax.vmap(normalised_policy, (0, None))(policy.astype(dtype), live)
