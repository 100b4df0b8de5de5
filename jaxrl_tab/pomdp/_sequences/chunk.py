"""N sequences that take their steps together, and how their beliefs lie in memory."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.lanes import VECTOR, side_by_side, stored
from jaxrl_tab._core.reductions import short_sum
from jaxrl_tab._core.resolvent import look_up
from jaxrl_tab.pomdp._sequences import products
from jaxrl_tab.pomdp._sequences.data import Mode, Model, Sequences
from jaxrl_tab.pomdp._sequences.exponents import power

_MOST_STATES_IN_LANES = 16
_MOST_ROWS_IN_LANES = 256


def in_lanes(sizes: tuple[int, ...], count: int, mode: Mode) -> bool:
    """Whether this many sequences of a model of these sizes are to lie side by side."""
    num_actions, _, states = sizes
    small = states <= _MOST_STATES_IN_LANES and num_actions * states <= _MOST_ROWS_IN_LANES
    return mode.platform == "cpu" and small and count >= VECTOR


class Chunk(NamedTuple):
    """Beliefs are `[N, S]`, or `[S, N]` if that is the only way to fill a CPU's vectors."""

    model: Model
    data: Sequences
    mode: Mode

    @property
    def axis(self) -> int:
        """That of the states."""
        return int(not in_lanes(self.model.sizes, len(self.data.start), self.mode))

    @property
    def one(self) -> float:
        """A probability of 1, in units."""
        return 1.0 if self.mode.differentiable else 2.0 ** (self.info.maxexp - 8)

    @property
    def info(self) -> Any:
        return jnp.finfo(self.data.start.dtype)

    def turned(self, beliefs: Array) -> Array:
        """From `[N, S]` to the working order, or back."""
        return beliefs if self.axis else beliefs.swapaxes(-1, -2)

    def matrices(self) -> Array:
        """The transitions, as `times` takes them."""
        table = self.model.transitions
        if self.axis:
            return table
        return side_by_side(table) if table.ndim > 3 else table[..., None]

    def times(self, matrices: Array, vectors: Array, actions: Array) -> Array:
        if self.axis:
            return products.in_rows(matrices, vectors, actions)
        return products.in_lanes(matrices, vectors, actions, not self.mode.differentiable)

    def total(self, vectors: Array) -> Array:
        if self.axis or self.mode.differentiable:
            return vectors.sum(self.axis, keepdims=True)
        return stored(short_sum(jnp.positive, vectors, axis=0))[None]

    def steps(self) -> tuple[Array, Array, Array]:
        """For each time: the actions, the rows of the observations' table, and which are live."""
        actions, observations, live = self.data.steps(self.model)
        rows = actions * self.model.sizes[1] + observations
        if self.model.own().observations is not None:
            rows += math.prod(self.model.sizes[:2]) * lax.broadcasted_iota(jnp.int32, rows.shape, 0)
        return actions.T, rows.T, jnp.expand_dims(live.T, 1 + self.axis)

    def likelihoods(self, rows: Array) -> Array:
        table = self.model.observations
        return self.turned(look_up(table.reshape(-1, table.shape[-1]), rows))

    def first(self) -> Array:
        start = self.data.start
        scaled = start * self.one * power(-self.data.underflow, start.dtype)
        if not self.mode.differentiable:
            scaled = jnp.where(start > 0, jnp.maximum(scaled, 1), 0)
        return self.turned(scaled)
