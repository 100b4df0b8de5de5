"""Courses of action that last for many steps."""

import dataclasses
from collections.abc import Mapping

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.arrays import as_array
from jaxrl_tab._core.pytree import pytree
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.structured import Declared, Structured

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
        if getattr(self.stopping, "dtype", float) == bool or _are_integers(self.stopping):
            vars(self)["stopping"] = self.stopping.astype(float)
        self.check()

    def kinds(self) -> Mapping[str, str]:
        return {"initiation": "mask"} | (
            {"policy": "indices"} if _are_integers(self.policy) else {}
        )

    def axes(self) -> dict[str, Declared]:
        policy = _AXES if _are_integers(self.policy) else (*_AXES, "A")
        return {"initiation": _AXES, "policy": policy, "stopping": _AXES}

    @property
    def num_options(self) -> int:
        return self.initiation.shape[-2]

    def faults(self) -> list[Fault]:
        outside = ~((self.stopping >= 0) & (self.stopping <= 1))
        message = "the stopping probability of {place} is {value:g}, but must be from 0 to 1"
        return [Fault(outside, message, self.stopping, _AXES)]


def _are_integers(array: Array) -> bool:
    return jnp.issubdtype(getattr(array, "dtype", float), jnp.integer)
