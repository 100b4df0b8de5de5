"""What the Bayesian agents share: a prior over the transitions, and rewards that they know."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.precision import finite
from jaxrl_tab.learn import _tables
from jaxrl_tab.learn._settings import Settings, setting
from jaxrl_tab.learn.bayes.dirichlet import Dirichlet
from jaxrl_tab.learn.protocol import Task, Transition
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.mdp import MDP


def known_rewards(given: Any) -> Any:
    """`[..., S, A, S]` what a learner is paid on each transition, from an `MDP` or as it is."""
    if not isinstance(given, Model):
        return given
    if not isinstance(given, MDP) or given.continuation is not None:
        raise TypeError("Bayesian learning needs a dense MDP without a continuation")
    terms = [given.rewards[..., None], jnp.zeros(given.num_states, given.rewards.dtype)]
    if given.transition_rewards is not None:
        terms.append(given.transition_rewards)
    if given.terminal is not None and given.terminal_values is not None:
        ended, worth, discount = jnp.broadcast_arrays(
            given.terminal, given.terminal_values, jnp.asarray(given.discount)[..., None]
        )
        terms.append(jnp.where(ended, discount * worth, 0)[..., None, None, :])
    first, *others = jnp.broadcast_arrays(*map(finite, terms))
    return sum(others, first)


def _checked_prior(prior: Any) -> Dirichlet:
    if not isinstance(prior, Dirichlet):
        raise TypeError(f"the prior must be a Dirichlet, not {type(prior).__name__}")
    return prior


class Knowing(Settings):
    prior: Any = setting(convert=_checked_prior)
    rewards: Any = setting(axes="SAS", convert=known_rewards)

    def faults(self, task: Task) -> list[Fault]:
        endless = jnp.asarray(task.discount)
        fault = Fault(endless == 1, "Bayesian learning needs a discount below 1", endless)
        return [*self.prior.faults(), fault]

    def accepts(self, step: Transition) -> Array:
        return self.prior.evidence(step.observation, step.action, step.next_observation)[1].any()

    def counted(self, seen: Array, step: Transition) -> Array:
        """`[G, O]` integers, with one more for this step. Floats would stop growing."""
        group, outcome = self.prior.evidence(step.observation, step.action, step.next_observation)
        return _tables.put(
            seen, (group,), _tables.after_reading(_tables.row(seen, group) + outcome)
        )
