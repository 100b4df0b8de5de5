"""Rules by which modules, each with its own action values, agree on one action."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_tab._core.lanes import stored
from jaxrl_tab._core.precision import finite
from jaxrl_tab._core.pytree import pytree
from jaxrl_tab.learn import _actions
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.tasks import Given, Task, run

Rule = Callable[[Sequence[Array], Array], Array]
"""From each module's `[A]` values and the legal actions, to `[A]` scores."""

_AXES = ("module", "S", "A")


def _greatest_mass(values: Sequence[Array], legal: Array) -> Array:
    return functools.reduce(jnp.add, values)


def _top_q(values: Sequence[Array], legal: Array) -> Array:
    return functools.reduce(jnp.maximum, values)


def _negotiated_w(values: Sequence[Array], legal: Array) -> Array:
    table, mass = jnp.stack(values), _greatest_mass(values, legal)

    def wishes(own: Array) -> tuple[Array, Array]:
        """Its values with ties broken by the mass, and the action that is then best."""
        tied = _actions.ties(own, legal)
        scores = own - jnp.where(tied, _actions.best(mass, tied) - mass, 0)
        return scores, _actions.greedy(jnp.where(tied, mass, -jnp.inf))

    scores, favourites = jax.vmap(wishes)(table)
    best = jax.vmap(_actions.best, (0, None))(table, legal)
    # Row k: what each module loses if k leads.
    losses = stored(best[None] - jax.vmap(_actions.pick, (None, 0))(table.T, favourites))
    rivals, threats = _actions.greedy(losses), losses.max(1)
    leader, stake = jnp.int32(0), jnp.zeros_like(threats[0])
    for _ in values:  # The stake only rises, so no leader is deposed twice.
        threat = _actions.pick(threats, leader)
        leader = jnp.where(threat > stake, _actions.pick(rivals, leader), leader)
        stake = jnp.maximum(stake, threat)
    return _actions.pick(scores, leader)


_RULES = {"greatest_mass": _greatest_mass, "top_q": _top_q, "negotiated_w": _negotiated_w}


def rule_named(name: Any) -> Rule:
    if not isinstance(name, str) or name not in _RULES:
        raise ValueError(f"rule must be one of {list(_RULES)}, not {name!r}")
    return _RULES[name]


@pytree
@dataclasses.dataclass(frozen=True, kw_only=True)
class Vote:
    """What the modules decide in each state. `...` stands for the batch axes.

    Attributes:
        policy: `[..., S]` the first action with the highest score.
        scores: `[..., S, A]` in the units of the values; -inf where an action is illegal.
    """

    policy: Array
    scores: Array


def vote(q_values: ArrayLike, *, rule: str = "greatest_mass") -> Vote:
    """Choose an action in each state from the values of K modules (Humphrys, 1996).

    Args:
        q_values: `[..., K, S, A]`. An action is illegal if any module gives it -inf.
        rule: "greatest_mass" scores an action by Σₖ Qₖ, and "top_q" by maxₖ Qₖ. In "negotiated_w"
            module 0 leads at first, with a stake of 0. Whichever module loses most by the leader's
            action, Wₖ = max Qₖ - Qₖ(a), takes the lead with that stake if it is higher. The scores
            are the last leader's values, with its ties broken by the mass.

    Example:
        >>> q_values = [[[9, 8, 8]], [[0, 5, 4]], [[0, 1, 4]]]
        >>> rules = "greatest_mass", "top_q", "negotiated_w"
        >>> [int(tab.learn.vote(q_values, rule=x).policy[0]) for x in rules]
        [2, 0, 1]
    """
    return run(Task(_vote, (rule_named(rule),), _rules), q_values=Given(q_values, _AXES))


def _rules(_: Rule, q_values: Array) -> list[Fault]:
    return [Fault(~(q_values < jnp.inf), "the value of {place} is {value}", q_values, _AXES)]


def _vote(rule: Rule, q_values: Array) -> Vote:
    return tally(rule, jnp.unstack(finite(q_values)), (q_values > -jnp.inf).all(0))


def tally(rule: Rule, tables: Sequence[Array], legal: Array) -> Vote:
    """The rule in every state of one problem."""
    scores = jnp.where(legal, jax.vmap(rule)(tables, legal), -jnp.inf)
    return Vote(policy=_actions.greedy(scores), scores=scores)
