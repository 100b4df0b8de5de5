"""Act as if a model drawn from the posterior were true."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.precision import finite
from jaxrl_tab.learn import _actions, _tables
from jaxrl_tab.learn._dice import Dice, Stream, uniform
from jaxrl_tab.learn._settings import setting
from jaxrl_tab.learn.bayes._knowing import Knowing
from jaxrl_tab.learn.bayes.dirichlet import Dirichlet, drawn, expected
from jaxrl_tab.learn.protocol import Agent, Task, Transition
from jaxrl_tab.mdp._fixed_point import certified_values
from jaxrl_tab.mdp._search.plan import Plan
from jaxrl_tab.models.mdp import MDP
from jaxrl_tab.models.validation import prepare


class Guess(NamedTuple):
    seen: Array
    """`[G, O]` how often each outcome was."""
    q_values: Array
    """Those of the drawn model."""
    dice: Dice
    live: Array
    discount: Array
    period: Array


class PosteriorSampling(Knowing, Agent):
    """Draw transitions from the posterior, follow their optimal policy, and repeat (Strens, 2000).

    All the runs of a batch draw at the same steps, so each round is one batched solve. The
    estimates that it reports are those of the posterior's mean.

    Attributes:
        prior: A `Dirichlet`.
        rewards: An `MDP`, of which only the rewards and terminal values are read.
        period: The steps between draws; by default about 1/(1-γ).
    """

    _: dataclasses.KW_ONLY
    period: Any = setting(None, low=1)

    def init(self, key: Array, task: Task) -> Guess:
        live = task.live()
        period = task.horizon if self.period is None else self.period
        state = Guess(
            jnp.zeros(self.prior.counts.shape, jnp.int32),
            jnp.zeros(task.shape, task.dtype),
            Dice.before_first_step(key)._replace(time=jnp.int32(0)),
            live,
            jnp.asarray(task.discount, task.dtype),
            jnp.round(jnp.minimum(period, 2**30)).astype(jnp.int32),
        )
        return state._replace(q_values=self._redrawn(state))

    def _solved(self, state: Guess, chances: Array) -> Array:
        transitions = self.prior.transitions(chances).astype(state.q_values.dtype)
        rewards = (transitions * self.rewards.seen(state.discount)).sum(2)
        terminal = ~state.live.any(1)
        mdp = MDP(transitions, rewards, state.discount, legal=state.live, terminal=terminal)
        model = prepare(mdp, None, False)[0].only_if(state.discount < 1)
        return finite(certified_values(model, Plan("exact", total=False))[0].q_values)

    def _redrawn(self, state: Guess) -> Array:
        chances = drawn(state.dice.key(Stream.AGENT), self.posterior(state).counts)
        return lax.stop_gradient(self._solved(state, chances))

    def act(self, state: Guess, key: Array, observation: Any, legal: Array | None = None) -> Array:
        values = _tables.row(state.q_values, observation)
        best = _actions.ties(values, _actions.all_if_none(legal, len(values)))
        return _actions.draw(best.astype(values.dtype), uniform(key, values.dtype))

    def update(self, state: Guess, step: Transition) -> Guess:
        dice = state.dice._replace(time=state.dice.time + 1)
        state = state._replace(seen=self.counted(state.seen, step), dice=dice)
        due = dice.time % state.period == 0
        q_values = lax.cond(
            anywhere(due),
            lambda: jnp.where(due, self._redrawn(state), state.q_values),
            lambda: state.q_values,
        )
        return state._replace(q_values=q_values)

    def q_values(self, state: Guess) -> Array:
        return self._solved(state, expected(self.posterior(state).counts))

    def posterior(self, state: Guess) -> Dirichlet:
        """That of one run or of a batch."""
        counts, seen = jnp.broadcast_arrays(self.prior.counts, state.seen)
        return dataclasses.replace(self.prior, counts=counts + seen)
