"""What the graph of a problem decides, whatever the sizes of its rewards and probabilities."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.driver import closure
from jaxrl_tab.mdp._search.problem import best_action
from jaxrl_tab.mdp._search.total.choices import Choices


class Structure(NamedTuple):
    policy: Array
    """Choices that surely stop, from every state."""
    allowed: Array
    """`[S, C]`: the choices that keep a finite value finite."""
    endless: Array
    """`[S]`: ±inf where the value is infinite, NaN where it may not exist, and else 0."""


def analyse(choices: Choices, may_stop: Array, preferred: Array) -> Structure:
    """Find the states with no finite value, and a policy that ends from all the others.

    The policy keeps to the `[S, C + 1]` `preferred` choices where it can.
    """
    paying = choices.lasting & (choices.rewards > 0)

    def keep_paying(states: Array) -> Array:
        inside = choices.staying(choices.lasting & (choices.rewards >= 0), states)
        return choices.reaching(inside, (inside & paying).any(1))

    gaining = closure(keep_paying, jnp.broadcast_to(paying.any(), may_stop.shape))

    def avoid_traps(carry: Any) -> Any:
        _, _, trapped, _ = carry
        safe = choices.open & (choices.carry(trapped) == 0)
        policy, ending = _attract(choices, safe, may_stop, preferred)
        return policy, safe, ~ending, anywhere((ending == trapped).any())

    start = (jnp.zeros_like(may_stop, jnp.int32), choices.open, jnp.zeros_like(may_stop), True)
    policy, safe, trapped, _ = lax.while_loop(lambda carry: carry[-1], avoid_traps, start)
    # A trap that only costs is worth -inf, and is avoided. One that also pays may be worth more.
    unknown = choices.reaching(choices.open, gaining | (trapped & paying.any(1)))
    marks = jnp.array([jnp.inf, jnp.nan, -jnp.inf], choices.leak.dtype)
    endless = jnp.select([gaining, unknown, trapped], list(marks))
    lost = unknown | trapped
    policy = jnp.where(lost, safe.shape[1], policy)
    return Structure(policy, safe & ~lost[:, None], endless)


def _attract(
    choices: Choices, allowed: Array, may_stop: Array, preferred: Array
) -> tuple[Array, Array]:
    """Grow the set of states that can end, each by its likeliest way into the set."""

    def extend(carry: Any) -> Any:
        policy, ending, relaxed, _ = carry
        chance = jnp.where(allowed, choices.carry(ending) + jnp.maximum(choices.leak, 0), 0)
        chance = jnp.column_stack([chance, may_stop.astype(chance.dtype)])
        chance = jnp.where(~ending[:, None] & (preferred | relaxed), chance, 0)
        joining = chance.max(1) > 0
        stuck = ~joining.any()
        policy = jnp.where(joining, best_action(chance), policy)
        return policy, ending | joining, stuck, anywhere(~(stuck & relaxed))

    nobody = jnp.zeros_like(may_stop)
    start = (jnp.zeros_like(may_stop, jnp.int32), nobody, nobody[0], True)
    return lax.while_loop(lambda carry: carry[-1], extend, start)[:2]
