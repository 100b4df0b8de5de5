"""Rules on the values in one problem, and the messages that say where one is broken."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_tab._core.pytree import STATIC, pytree
from jaxrl_tab.models.mass import is_unit
from jaxrl_tab.models.names import GameNames, Names, describe


@pytree
@dataclasses.dataclass(frozen=True)
class Fault:
    """One rule, and a mask of where it is broken."""

    broken: Any
    message: str = dataclasses.field(metadata=STATIC)
    """A template with the fields `place` and `value`."""
    value: Any
    axes: Sequence[str] = dataclasses.field(default="SA", metadata=STATIC)
    """The mask's axes, as `describe` takes them. It may have only the first few."""

    def about(self, subject: str) -> "Fault":
        return dataclasses.replace(self, message=f"for {subject}, {self.message}")

    def at_worst_step(self) -> "Fault":
        """From arrays with a first axis for time, those of the first step that breaks the rule."""
        step = self.broken.reshape(len(self.broken), -1).any(1).argmax()
        return dataclasses.replace(self, broken=self.broken[step], value=self.value[step])

    def explain(self, names: Names | GameNames | None) -> str:
        index = tuple(np.argwhere(self.broken)[0].tolist())
        place = describe(names, index, self.axes)
        return self.message.format(place=place, value=self.value[index].item())


def none_broken(faults: Sequence[Fault]) -> Array:
    return ~functools.reduce(jnp.logical_or, (x.broken.any() for x in faults), jnp.bool_(False))


def setting_faults(arrays: Mapping[str, Any]) -> list[Fault]:
    return [
        Fault(~(arrays[name] >= 0), f"{name} is {{value}}, but must be at least 0", arrays[name])
        for name in ("tol", "max_steps")
        if name in arrays
    ]


def first_cause(faults: Sequence[Fault], names: Names | GameNames | None) -> str:
    # A sum at the very edge of the tolerance may pass in another order.
    causes = (fault.explain(names) for fault in faults if fault.broken.any())
    return next(causes, "a row of the transitions does not sum to 1")


def distribution_faults(what: str, chances: Array, axes: Sequence[str]) -> list[Fault]:
    """The rules for probabilities along the last axis."""
    total, where = chances.sum(-1), " in {place}" * (chances.ndim > 1)
    return [
        Fault(~(chances >= 0), what + " gives {place} the probability {value:g}", chances, axes),
        Fault(~is_unit(total), what + " sums to {value:g}" + where + ", not 1", total, axes),
    ]
