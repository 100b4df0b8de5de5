"""What one player gains by leaving their automaton, beside how much of that rounding could explain.

A gain in every round adds up to 1/(1-γ) times as much, so advantages must be accurate on the scale
of one round's payoff, and not on that of the values.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.precision import contract, roundoff
from jaxrl_tab.games.repeated._reduction import resolvent

_ROUNDINGS = 4


class Choices(NamedTuple):
    """An MDP over S pairs of states. Choice 0 follows the automaton, and 1 + a plays action a."""

    moves: Array
    """`[S, K, S]`."""
    rewards: Array
    """`[S, K]`."""
    sizes: Array
    """`[S, K]` the expected absolute payoffs, to which rounding is proportional."""


class Assessment(NamedTuple):
    """A doubt is how far a few roundings, of inputs or of arithmetic, can move a number."""

    policy: Array
    visits: Array
    """`[S, S]` (I - γP)⁻¹."""
    values: Array
    corrections: Array
    """`[S]` to add to the values, and mostly below their last bit."""
    value_doubt: Array
    advantages: Array
    """`[S, K]` the gain from making another choice once."""
    local_doubt: Array
    """`[S, K]` the part of the `doubt` that arises in the round itself."""
    doubt: Array


def chosen(table: Array, policy: Array) -> Array:
    return table[jnp.arange(len(policy), dtype=jnp.int32), policy]


def assess(choices: Choices, policy: Array, discount: Array) -> Assessment:
    moves, rewards, sizes = choices
    visits = resolvent(discount * chosen(moves, policy), jnp.full_like(sizes[:, 0], 1 - discount))
    unit = _unit(discount)

    def total(table: Array) -> Array:
        return contract("st,t->s", visits, chosen(table, policy))

    def changes(values: Array) -> Array:
        return values[None, None] - values[:, None, None]

    def backup(values: Array) -> Array:
        """γPV - V, from differences that are exact between states of nearly equal value."""
        return discount * (moves * changes(values)).sum(2) - (1 - discount) * values[:, None]

    values = total(rewards)
    residuals = rewards + backup(values)
    corrections = total(residuals)
    residuals += backup(corrections)

    rounded = sizes + (moves * abs(changes(values))).sum(2) + (1 - discount) * abs(values)[:, None]
    rounded *= unit
    local = rounded + chosen(rounded, policy)[:, None]
    extra = discount * contract("skt,tu->sku", moves - chosen(moves, policy)[:, None], visits)
    later = contract("skt,t->sk", abs(extra), chosen(rounded, policy))
    through_discount = abs((unit * extra * changes(values)).sum(2))
    return Assessment(
        policy=policy,
        visits=visits,
        values=values,
        corrections=corrections,
        value_doubt=total(rounded),
        advantages=residuals - chosen(residuals, policy)[:, None],
        local_doubt=local,
        doubt=local + later + through_discount,
    )


def improved(found: Assessment, margin: Array) -> Array:
    """The policy with the best other choice, wherever that gains more than the margin."""
    surplus = found.advantages - margin
    return jnp.where(surplus.max(1) > 0, lax.argmax(surplus, 1, jnp.int32), found.policy)


def best_policy(
    choices: Choices, discount: Array, known: Assessment, policy: Array, frozen: Array
) -> tuple[Assessment, Array]:
    """Policy iteration from `policy`, unless it is `frozen`, and whether that came to rest.

    At first it takes gains that are in doubt, since round a cycle they may add up to a sure one.
    Then it takes only sure ones, so that ties cannot keep it going.
    """
    eager_steps = 8 + len(policy)

    def improve(carry: tuple[Assessment, Array, Array]) -> tuple[Assessment, Array, Array]:
        _, policy, steps = carry
        found = assess(choices, policy, discount)
        margin = jnp.where(steps < eager_steps, found.local_doubt, found.doubt)
        return found, jnp.where(frozen, policy, improved(found, margin)), steps + 1

    found, policy, _ = lax.while_loop(
        lambda x: (x[0].policy != x[1]).any() & (x[2] < 8 * eager_steps),
        improve,
        (known, policy, jnp.zeros_like(policy[0])),
    )
    return found, (found.policy == policy).all()


def gains(new: Assessment, old: Assessment, discount: Array) -> tuple[Array, Array]:
    """`[S]` by how much `new` is worth more, and the doubt: the surer of two ways to find that."""
    difference = (new.values - old.values) + (new.corrections - old.corrections)
    slopes = [contract("st,t->s", x.visits, _unit(discount) * x.values) for x in (new, old)]
    doubt = new.value_doubt + old.value_doubt + abs(slopes[0] - slopes[1])
    departures = jnp.stack([chosen(x, new.policy) for x in (old.advantages, old.doubt)])
    departures = jnp.where((new.policy != old.policy)[None], departures, 0)
    summed, summed_doubt = contract("st,it->is", new.visits, departures)
    return jnp.where(summed_doubt < doubt, summed, difference), jnp.minimum(summed_doubt, doubt)


def _unit(like: Array) -> float:
    return _ROUNDINGS * roundoff(like.dtype)
