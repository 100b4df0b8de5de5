"""Cycles of two joint actions: the shortest for a given share, and the automata that play one."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab.games.repeated.automaton import Automaton

_UNIT = 2**30
_MOST_TERMS = 46
"""Euclid's algorithm ends sooner on numbers up to the unit."""
_MOST_ENTRIES = 2**28


def simplest_fraction(low: Array, high: Array) -> tuple[Array, Array]:
    """The p/q with the least q in [low, high] ∩ [0, 1], from the ends' continued fractions."""
    ends = jnp.round(jnp.clip(jnp.stack([low, high]), 0, 1) * _UNIT).astype(jnp.int32)
    one = jnp.ones_like(ends[0])

    def next_term(_: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        tops, bottoms, older, newer, done = carry
        floors = tops // jnp.maximum(bottoms, 1)
        ceiling = floors[0] + (floors[0] * bottoms[0] < tops[0])
        fits = ceiling <= floors[1]
        convergent = older + jnp.where(fits, ceiling, floors[0]) * newer
        rests = tops - floors[0] * bottoms
        return bottoms[::-1], rests[::-1], newer, jnp.where(done, newer, convergent), done | fits

    convergents = jnp.stack([0 * one, one]), jnp.stack([one, 0 * one])
    start: tuple[Array, ...] = (ends, jnp.full_like(ends, _UNIT), *convergents, one < 0)
    top, bottom = lax.fori_loop(0, _MOST_TERMS, next_term, start)[3]
    return top, bottom


def cycle_automata(
    actions: Array, rounds: Array, fallback: tuple[Array, ...]
) -> tuple[Automaton, Automaton]:
    if isinstance(rounds, jax.core.Tracer):
        raise TypeError(
            "the automata's size depends on the payoffs; build them outside jit and vmap"
        )
    period = int(jax.device_get(rounds).sum(-1).max(initial=0))
    entries = rounds.size // 2 * (period + 1) ** 2 * fallback[0].shape[-1] * fallback[1].shape[-1]
    if entries > _MOST_ENTRIES:
        raise ValueError(
            f"a cycle of {period} rounds needs over 2²⁸ transition probabilities; raise tol, take "
            "fewer games, or play from actions, rounds and fallback"
        )
    first, second = _unrolled(period, actions, rounds, *fallback)
    return Automaton(*first), Automaton(*second)


@functools.partial(jax.jit, static_argnums=0)
def _unrolled(
    last: int, actions: Array, rounds: Array, *fallback: Array
) -> list[tuple[Array, ...]]:
    """State t is round t of the cycle. The states from its period up to `last` fall back."""
    states = jnp.arange(last + 1, dtype=jnp.int32)

    def one(actions: Array, rounds: Array, own: Array, rival: Array) -> tuple[Array, Array]:
        in_cycle = (states < rounds.sum())[:, None]
        agreed = actions[(states >= rounds[0]).astype(jnp.int32)]
        outputs = jnp.where(
            in_cycle, jax.nn.one_hot(agreed[:, 0], len(own), dtype=own.dtype), own[None]
        )
        kept = in_cycle & jax.nn.one_hot(agreed[:, 1], len(rival), dtype=bool)
        successors = jnp.where(kept, (states[:, None] + 1) % rounds.sum(), last)
        transitions = jax.nn.one_hot(successors, last + 1, dtype=own.dtype)
        return outputs, transitions[:, None].repeat(len(own), 1)

    each = jnp.vectorize(one, signature="(j,p),(j),(a),(b)->(q,a),(q,a,b,q)")
    return [each(actions, rounds, *fallback), each(actions[..., ::-1], rounds, *fallback[::-1])]
