"""What the Bayesian agents share: a prior over the transitions, and rewards that they know."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.precision import finite
from jaxrl_tab.learn import _tables
from jaxrl_tab.learn._settings import Settings, setting
from jaxrl_tab.learn.bayes.dirichlet import Dirichlet
from jaxrl_tab.learn.protocol import Task, Transition
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.mdp import MDP


class Payments(Settings):
    """What an MDP pays."""

    moving: Any = setting(axes="SAS")
    ending: Any = setting(axes="S")
    """Its terminal values."""

    @staticmethod
    def of(mdp: Any) -> "Payments":
        if isinstance(mdp, Payments):
            return mdp
        if not isinstance(mdp, MDP) or mdp.continuation is not None:
            raise TypeError("the rewards must come from a dense MDP without a continuation")
        nothing = jnp.zeros(mdp.num_states, mdp.rewards.dtype)
        extra = nothing if mdp.transition_rewards is None else mdp.transition_rewards
        moving = jnp.add(*jnp.broadcast_arrays(finite(mdp.rewards)[..., None], finite(extra)))
        if mdp.terminal is None or mdp.terminal_values is None:
            return Payments(moving, nothing)
        ended, worth = jnp.broadcast_arrays(mdp.terminal, mdp.terminal_values)
        return Payments(moving, jnp.where(ended, worth, 0))

    def seen(self, discount: Array) -> Array:
        """`[S, A, S]` what a learner is paid on each transition."""
        return self.moving + discount * self.ending[None, None]


def _checked_prior(prior: Any) -> Dirichlet:
    if not isinstance(prior, Dirichlet):
        raise TypeError(f"the prior must be a Dirichlet, not {type(prior).__name__}")
    return prior


class Knowing(Settings):
    prior: Any = setting(convert=_checked_prior)
    rewards: Any = setting(convert=Payments.of)

    def faults(self, task: Task) -> list[Fault]:
        endless = jnp.asarray(task.discount)
        fault = Fault(endless == 1, "Bayesian learning needs a discount below 1", endless)
        blank = self.prior.counts.sum(1)[self.prior.groups] == 0
        blank &= True if task.legal is None else task.legal
        return [*self.prior.faults(), fault, Fault(blank, "the counts of {place} are all 0", blank)]

    def accepts(self, step: Transition) -> Array:
        return self.prior.evidence(step.observation, step.action, step.next_observation)[1].any()

    def counted(self, seen: Array, step: Transition) -> Array:
        """`[G, O]` integers, with one more for this step. Floats would stop growing."""
        group, outcome = self.prior.evidence(step.observation, step.action, step.next_observation)
        return _tables.put(
            seen, (group,), _tables.after_reading(_tables.row(seen, group) + outcome)
        )
