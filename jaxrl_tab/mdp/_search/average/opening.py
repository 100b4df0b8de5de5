"""Relative value iteration (White, 1963), whose sweeps are much cheaper than evaluations."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.driver import select
from jaxrl_tab._core.reductions import extremes
from jaxrl_tab.mdp._search.problem import best_action
from jaxrl_tab.mdp._search.total.choices import Choices


def opening(choices: Choices) -> tuple[Array, Array]:
    """A first policy, and the span of the last change as a fraction of that of the rewards."""
    problem = choices.problem
    rewards = jnp.where(choices.open, choices.rewards, -jnp.inf)
    values = jnp.where(problem.terminal, problem.rewards.max(1), rewards.max(1))
    first_span = values.max() - values.min()
    enough = 1e-3 * first_span

    def sweep(carry: Any) -> Any:
        values, old, count, span = carry
        table = rewards + choices.carry(values)
        change = jnp.where(problem.terminal, 0, table.max(1) - values)
        high, low = extremes(change)
        # A partial step damps periods, and taking out the least change keeps the values small.
        values += 0.9 * (change - low)
        table, span = select(span > enough, (table, high - low), (old, span))
        return values, table, count + 1, span

    def proceed(carry: Any) -> Array:
        return anywhere(carry[-1] > enough) & (carry[-2] < 8 + 2 * math.isqrt(len(values)))

    start = (values, rewards, jnp.int32(0), jnp.full_like(enough, jnp.inf))
    _, table, _, span = lax.while_loop(proceed, sweep, start)
    first_open = best_action(choices.open.astype(table.dtype))
    policy = jnp.where(jnp.isfinite(table.max(1)), best_action(table), first_open)
    return policy, span / first_span
