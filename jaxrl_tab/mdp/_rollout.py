"""One episode of one model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.resolvent import look_up
from jaxrl_tab.models.sampling import Actor, Lottery, Sampler
from jaxrl_tab.models.validation import Prepared

_BLOCK = 64
"""The steps whose random numbers are drawn at once."""


class Stage(NamedTuple):
    """All that one step reads."""

    actor: Actor
    sampler: Sampler
    discount: Array
    continuation: Array | None
    terminal: Array
    terminal_values: Array | None

    @classmethod
    def over_time(cls, stages: Prepared, rewards: Array, paid: Array | None) -> "Stage":
        """Each leaf starts with an axis for time, of length 1 if it does not vary."""
        assert stages.policy is not None
        rewards = rewards if rewards.ndim == 3 else rewards[None]
        paid = paid if paid is None or paid.ndim == 4 else paid[None]
        return cls(
            Actor.of(stages.policy),
            Sampler.of(stages.rows, rewards, paid),
            stages.discount,
            stages.continuation,
            stages.terminal,
            stages.terminal_values,
        )

    def at(self, time: Array | int) -> "Stage":
        return jax.tree.map(lambda x: x[0] if len(x) == 1 else x[time], self)


class _Progress(NamedTuple):
    state: Array
    length: Array
    weight: Array
    """The product of the discounts so far."""
    total: Array


def roll_out(
    key: Array, stages: Stage, initial: Array, start: Array | None, steps: int, record: bool
) -> tuple[Array, Array, dict[str, Array]]:
    """The return, the length and, if it is to `record` them, the states, actions and rewards."""
    dtype, (for_start, for_steps) = initial.dtype, jax.random.split(key)
    if start is None:
        start = Lottery.of(initial).draw(jax.random.uniform(for_start, (), dtype))

    def step(now: _Progress, given: tuple[Array, Array]) -> tuple[_Progress, Any]:
        time, uniforms = given
        stage = stages.at(time)
        running = (now.length == time) & (time < steps) & ~look_up(stage.terminal, now.state)
        action = stage.actor.act(uniforms[-1], now.state)
        state, reward = stage.sampler.step(uniforms[0], now.state, action)
        discount = stage.discount
        if stage.continuation is not None:
            discount *= look_up(stage.continuation, (now.state, action))
        reward = jnp.where(running, reward, 0)
        after = _Progress(
            jnp.where(running, state, now.state),
            now.length + running.astype(jnp.int32),
            now.weight * jnp.where(running, discount, 1),
            now.total + now.weight * reward,
        )
        return after, (now.state, jnp.where(running, action, -1), reward) if record else None

    length = min(_BLOCK, steps + 1)

    def block(now: _Progress, index: Array) -> tuple[_Progress, Any]:
        shape = (length, 1 + stages.actor.is_random)
        uniforms = jax.random.uniform(jax.random.fold_in(for_steps, index), shape, dtype)
        return lax.scan(step, now, (index * length + jnp.arange(length, dtype=jnp.int32), uniforms))

    first = _Progress(start, jnp.int32(0), jnp.ones((), dtype), jnp.zeros((), dtype))
    last, path = lax.scan(block, first, jnp.arange(steps // length + 1, dtype=jnp.int32))
    returns = last.total
    if (worth := stages.terminal_values) is not None:
        returns += last.weight * worth[jnp.minimum(last.length, len(worth) - 1), last.state]
    if not record:
        return returns, last.length, {}
    states, actions, rewards = (x.ravel() for x in path)
    kept = {"states": states[: steps + 1], "actions": actions[:steps], "rewards": rewards[:steps]}
    return returns, last.length, kept
