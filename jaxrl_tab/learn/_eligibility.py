"""Eligibility traces over a flat table. A CPU would not vectorise a short axis of actions."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.pytree import STATIC
from jaxrl_tab.learn import _tables
from jaxrl_tab.learn._settings import Settings, setting
from jaxrl_tab.learn.protocol import Transition
from jaxrl_tab.learn.rates import Harmonic, rate

KINDS = ("dutch", "accumulating", "replacing")


class Trace(NamedTuple):
    weights: Array
    """Each entry's share in the next error. A visit's step size is part of it."""
    decay: Array
    """A factor on the weights that is still to be applied, which spares a pass over them."""
    bootstrap: Array
    """The estimate on which the last step's target rested."""

    @classmethod
    def empty(cls, table: Array) -> "Trace":
        zero = jnp.zeros((), table.dtype)
        return cls(jnp.zeros(table.size, table.dtype), zero, zero)

    def only_if(self, kept: Array) -> "Trace":
        return self._replace(decay=jnp.where(kept, self.decay, 0))


def marked(table: Array, position: Any) -> Array:
    """A mask of one position in a vector."""
    return lax.iota(jnp.int32, len(table)) == position


class DefaultRate(Harmonic):
    """`Harmonic`, which an agent with accumulating traces may lower."""


class Traced(Settings):
    """What the agents with eligibility traces have in common.

    Each entry has a trace z, which falls by γλ at each step and is cleared when an episode ends.
    A step's error δ moves every estimate by δ·z.

    Attributes:
        trace_decay: λ, from 0 to 1.
        traces: What a visit with the step size α does to z. "accumulating" adds α, and "replacing"
            sets it to α. "dutch" adds α·(1 - z) and corrects δ, so that estimates move exactly
            towards their λ-returns (true online TD(λ); van Seijen and Sutton, 2014).
        step_size: By default `Harmonic()`. Accumulating traces can diverge if α is above 1 - γλ, so
            their default starts from there.
    """

    _: dataclasses.KW_ONLY
    trace_decay: Any = setting(0.8, low=0, high=1)
    traces: str = dataclasses.field(default="dutch", metadata=STATIC)
    step_size: Any = rate(DefaultRate())

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.traces not in KINDS:
            raise ValueError(f"traces must be one of {', '.join(KINDS)}, not {self.traces!r}")

    def tempered(self, size: Array, horizon: Array) -> Array:
        """The step size, with 1/α raised by the length of a trace if the default needs that."""
        if self.traces != "accumulating" or not isinstance(self.step_size, DefaultRate):
            return size
        decay = self.trace_decay * (1 - 1 / horizon)
        return (size / (1 + size * decay / (1 - decay))).astype(size.dtype)

    def credited(
        self, table: Array, trace: Trace, step: Transition, at: Any, size: Array, next_value: Array
    ) -> tuple[Array, Trace]:
        """The table and the trace after a step from the position `at`."""
        target = step.target(next_value).astype(table.dtype)
        value, old = _tables.row(table, at), trace.decay * _tables.row(trace.weights, at)
        if self.traces == "dutch":
            # The earlier returns trade their old bootstrap for this target.
            error, weight = target - trace.bootstrap, old + size * (1 - old)
            value += old * error
            value += size * (target - value)
        else:
            error, weight = target - value, size + old * (self.traces == "accumulating")
            value += weight * error
        decay = jnp.where(step.ended, 0, step.discount * self.trace_decay).astype(table.dtype)
        at, error, value, weight, kept, next_value = _tables.after_reading(
            (at, trace.decay * error, value, weight, trace.decay, next_value)
        )
        table = _tables.put(table + error * trace.weights, (at,), value)
        return table, Trace(_tables.put(kept * trace.weights, (at,), weight), decay, next_value)
