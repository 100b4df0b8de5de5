"""Predictive state representations (Littman, Sutton and Singh, 2001)."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.arrays import as_array
from jaxrl_tab._core.pytree import STATIC, pytree
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.mass import is_unit
from jaxrl_tab.models.names import Names
from jaxrl_tab.models.structured import Declared, Structured

Test = tuple[tuple[int, int], ...]
"""Pairs of an action and the observation that follows it."""

STATE = ("component",)
_AXES: dict[str, Any] = {
    "operators": ("A", "Z", "component", "component"),
    "normaliser": STATE,
    "initial": STATE,
    "outcomes": ("test", "component"),
    "floor": (),
    "restart": STATE,
}


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class PSR(Structured):
    """A linear model of observations, whose state x has K numbers and names no hidden state.

    P(z | x, a) = w·M[a, z]·x, and then x becomes M[a, z]·x / P(z | x, a).

    Attributes:
        operators: `[..., A, Z, K, K]` M.
        normaliser: `[..., K]` w. Every state has w·x = 1.
        initial: `[..., K]` the first state.
        outcomes: `[..., K, K]`, from `to_psr`. `outcomes @ x` is the chance of each core test.
        floor: `[...]`, for a model that is only an estimate. Smaller predictions are raised to it,
            and all are then scaled to sum to 1.
        restart: `[..., K]` what replaces a state that gave an observation no more than `floor`. By
            default it is `initial`.
        core_tests: From `to_psr`, K tests whose chances determine those of all others.
        names: Those of the actions and observations.
    """

    operators: Array
    normaliser: Array
    initial: Array
    _: dataclasses.KW_ONLY
    outcomes: Array | None = None
    floor: Array | None = None
    restart: Array | None = None
    core_tests: tuple[Test, ...] | None = dataclasses.field(default=None, metadata=STATIC)
    names: Names | None = dataclasses.field(default=None, metadata=STATIC)

    def __post_init__(self) -> None:
        vars(self).update({x: as_array(x, vars(self)[x], floating=True) for x in _AXES})
        self.check()

    def axes(self) -> dict[str, Declared]:
        return _AXES

    @property
    def rank(self) -> int:
        return self.initial.shape[-1]

    @property
    def num_actions(self) -> int:
        return self.operators.shape[-4]

    @property
    def num_observations(self) -> int:
        return self.operators.shape[-3]

    def faults(self) -> list[Fault]:
        table, message = self.operators, "the operator of {place} holds {value}"
        faults = [Fault(~jnp.isfinite(table), message, table, _AXES["operators"])]
        if self.floor is not None:
            outside = ~((self.floor > 0) & (self.floor < 1))
            faults.append(Fault(outside, "floor is {value:g}, not between 0 and 1", self.floor))
        return faults + state_faults(self, initial=self.initial, restart=self.restart)


def state_faults(psr: PSR, **states: Array | None) -> list[Fault]:
    totals = {name: (psr.normaliser * x).sum() for name, x in states.items() if x is not None}
    return [
        Fault(~is_unit(total), f"normaliser · {name} is {{value:g}}, not 1", total)
        for name, total in totals.items()
    ]
