"""The recursions for one sequence, in numbers that carry an integer exponent and never underflow.

Logarithms would serve too, but lose digits as they grow. Zero entries have no derivative here.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.driver import select
from jaxrl_tab._core.resolvent import look_up
from jaxrl_tab.pomdp._sequences.data import Counts, Found, Mode, Model, Sequences
from jaxrl_tab.pomdp._sequences.loops import scan

LOWEST = -(2**29)
"""The exponent of 0. A sum of three fits in 32 bits."""


def least_kept(dtype: Any) -> float:
    """The smallest probability that an update returns as it is."""
    return 2.0 ** (jnp.finfo(dtype).minexp + 26)


def power(exponent: Array, dtype: Any) -> Array:
    """2^exponent exactly, or 0 if that underflows."""
    info = jnp.finfo(dtype)
    biased = (exponent + info.maxexp - 1).clip(0, 2 * info.maxexp - 2).astype(f"int{info.bits}")
    return lax.bitcast_convert_type(biased << info.nmant, dtype)


class Scientific(NamedTuple):
    """mantissa·2^exponent."""

    mantissa: Array
    exponent: Array

    @classmethod
    def of(cls, number: Array, exponent: Array | int = 0) -> "Scientific":
        info = jnp.finfo(number.dtype)
        bits = lax.bitcast_convert_type(lax.stop_gradient(number), f"int{info.bits}")
        own = (bits >> info.nmant).astype(jnp.int32) - (info.maxexp - 1)
        positive = own >= info.minexp
        mantissa = jnp.where(positive, number, 0) * power(-own, number.dtype)
        return cls(mantissa, jnp.where(positive, jnp.maximum(exponent + own, LOWEST), LOWEST))

    def times(self, other: "Scientific") -> "Scientific":
        return Scientific(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def over(self, other: "Scientific") -> "Scientific":
        """The quotient, where 0/0 is 0."""
        divisor = jnp.where(other.mantissa > 0, other.mantissa, jnp.inf)
        return Scientific.of(self.mantissa / divisor, self.exponent - other.exponent)

    def sum(self, axis: int = 0) -> "Scientific":
        top = self.exponent.max(axis, keepdims=True)
        terms = Scientific(self.mantissa, self.exponent - top).plain()
        return Scientific.of(terms.sum(axis), top.squeeze(axis))

    def expand(self, axis: int) -> "Scientific":
        return jax.tree.map(lambda x: jnp.expand_dims(x, axis), self)

    def plain(self) -> Array:
        return self.mantissa * power(self.exponent, self.mantissa.dtype)

    def log(self) -> Array:
        positive = self.mantissa > 0
        log = jnp.log(jnp.where(positive, self.mantissa, 1))
        return jnp.where(positive, log + self.exponent.astype(log.dtype) * math.log(2), -jnp.inf)


def _tables(model: Model, action: Array, observation: Array) -> tuple[Scientific, Scientific]:
    likelihoods = look_up(model.observations, (action, observation))
    return Scientific.of(look_up(model.transitions, action)), Scientific.of(likelihoods)


def _over_steps(step: Any, carry: Any, steps: Any, mode: Mode, beliefs: Any = None) -> Any:
    """Forwards, or backwards if there are `beliefs`."""
    if mode.differentiable:  # Or each step would keep its matrices.
        step = jax.checkpoint(step, prevent_cse=False)
    return scan(step, carry, (*steps, beliefs), mode, reverse=beliefs is not None)


def _forward(model: Model, data: Sequences, mode: Mode, keep: bool) -> tuple[Array, Any, Any]:
    """The log-likelihood, the last belief, and those before it if they are to be kept."""

    def step(belief: Scientific, inputs: Any) -> Any:
        action, observation, live, _ = inputs
        matrix, likelihoods = _tables(model, action, observation)
        joint = belief.expand(1).times(matrix).sum().times(likelihoods)
        chance = joint.sum()
        outputs = jnp.where(live, chance.log(), 0), belief if keep else None
        return select(live, joint.over(chance), belief), outputs

    start = Scientific.of(data.start, -data.underflow)
    last, (logs, beliefs) = _over_steps(step, start, data.steps(model), mode)
    return logs.sum(), last, beliefs


def _backward(model: Model, data: Sequences, mode: Mode, counted: bool) -> tuple[Array, Array, Any]:
    """The log-likelihood, the smoothed beliefs, and the transitions' counts if they are wanted."""
    log_likelihood, last, beliefs = _forward(model, data, mode, True)

    def step(carry: Any, inputs: Any) -> Any:
        (later, moves), (action, observation, live, belief) = carry, inputs
        matrix, likelihoods = _tables(model, action, observation)
        weighted = matrix.times(Scientific.of(*likelihoods.times(later)).expand(0))
        earlier = weighted.sum(1)
        chance = belief.times(earlier).sum()
        earlier = select(live, earlier.over(chance), later)
        if counted:
            pairs = belief.over(chance).expand(1).times(weighted).plain()
            moves = moves + jnp.where(live & (each_action == action), pairs[None], 0)
        return (earlier, moves), belief.times(earlier).plain()

    each_action = jnp.arange(len(model.transitions), dtype=jnp.int32)[:, None, None]
    ones = Scientific.of(jnp.ones_like(last.mantissa))
    start = ones, jnp.zeros_like(model.transitions) if counted else None
    (_, moves), smoothed = _over_steps(step, start, data.steps(model), mode, beliefs)
    return log_likelihood, jnp.concatenate([smoothed, last.plain()[None]]), moves


def infer(model: Model, data: Sequences, mode: Mode, goal: str) -> Found:
    if goal == "smooth":
        return Found(*_backward(model, data, mode, False)[:2])
    log_likelihood, last, beliefs = _forward(model, data, mode, goal == "filter")
    if goal == "filter":
        return Found(log_likelihood, jnp.concatenate([beliefs.plain(), last.plain()[None]]))
    if goal == "likelihood":
        return Found(log_likelihood)
    kept = jnp.maximum(last.exponent, int(math.log2(least_kept(last.mantissa.dtype))))
    underflow = jnp.where(last.mantissa > 0, kept - last.exponent, 0)
    return Found(log_likelihood, Scientific(last.mantissa, kept).plain(), underflow)


def count(model: Model, data: Sequences, mode: Mode) -> tuple[Counts, Array]:
    """The counts and the log-likelihood."""
    log_likelihood, smoothed, moves = _backward(model, data, mode, True)
    actions, observations, live = data.steps(model)
    after = jnp.where(live[:, None], smoothed[1:], 0)
    seen = jnp.zeros_like(model.observations).at[actions, observations].add(after)
    return Counts(moves, seen, smoothed[0]), log_likelihood
