"""A problem as a table of choices in each state, of which the last is to stop.

To stop is to take a terminal state's value, or to idle for ever among actions that pay nothing. A
policy under evaluation is the only other choice in its states.
"""

import functools

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.driver import closure
from jaxrl_tab._core.precision import roundoff
from jaxrl_tab.mdp._search import expectation
from jaxrl_tab.mdp._search.certificate import advantages
from jaxrl_tab.mdp._search.problem import Problem, over_actions
from jaxrl_tab.models.mass import is_unit

_DAMPING = 64
"""Chains leak this many roundoffs, so none is singular. The next residual makes up for it."""


class Choices:
    """Tables are `[S, C]` for the C choices that move, or `[S, C + 1]` where they say so."""

    def __init__(self, problem: Problem) -> None:
        count, mass = expectation.census(problem.rows)
        self.valid = ~(problem.live & ~is_unit(mass)).any()
        self.problem = problem = problem._replace(terminal=problem.terminal | ~self.valid)
        self._back_up = functools.partial(expectation.back_up, problem.rows, count, mass)
        self._factors = jnp.where(problem.live, problem.discounts / mass, 0)
        self.open = self.merged(problem.live.astype(mass.dtype)) > 0
        self.rewards = self.merged(problem.rewards)
        self.leak = self.merged(jnp.broadcast_to(1 - problem.discounts, problem.live.shape))
        self.lasting = self.open & (self.leak <= 0)

    def merged(self, table: Array) -> Array:
        """From `[S, A]` to `[S, C]`, with 0 where the row is not live."""
        table, policy = jnp.where(self.problem.live, table, 0), self.problem.policy
        return table if policy is None else over_actions(policy, table)[:, None]

    def carry_by_action(self, values: Array) -> Array:
        return self._factors * self.problem.rows.expect(values.astype(self.leak.dtype))

    def carry(self, values: Array) -> Array:
        """The discounted expectation of `values`. For a mask, the chance of entering it."""
        return self.merged(self.carry_by_action(values))

    def advantages(
        self, rewards: Array, known_error: Array | float, values: Array
    ) -> tuple[Array, Array]:
        """Q - V and its error bound, under other `[S, A]` rewards."""
        problem = self.problem._replace(rewards=jnp.where(self.problem.live, rewards, -jnp.inf))
        advantage, error = advantages(problem, values, self._back_up(values), known_error)
        return jnp.where(self.open, self.merged(advantage), -jnp.inf), self.merged(error)

    def chain(self, policy: Array, stopped: Array) -> expectation.Chain:
        """The chain of `[S]` choices or `[S, C]` probabilities, with empty rows where it stops."""
        damped = (1 - _DAMPING * roundoff(self.leak.dtype)) * self.problem.discounts
        actions = policy if self.problem.policy is None else self.problem.policy
        return expectation.chain_of(self.problem.rows, actions, damped, stopped)

    def staying(self, allowed: Array, states: Array) -> Array:
        """The `allowed` choices that can keep the process among `states` for ever."""

        def shrink(inside: Array) -> Array:
            return inside & (self.carry(~inside.any(1)) == 0)

        return closure(shrink, allowed & states[:, None])

    def reaching(self, allowed: Array, targets: Array) -> Array:
        """The states from which `allowed` choices may lead to `targets`."""
        return closure(lambda found: found | (allowed & (self.carry(found) > 0)).any(1), targets)

    def gaining(self, least_advantage: Array) -> Array:
        """The states that can go on for ever, raising values at each step. They are infinite."""
        optimum = self.problem._replace(policy=None)

        def shrink(states: Array) -> Array:
            inside = self.lasting & (self.carry(~states) == 0)
            return states & (optimum.choose(jnp.where(inside, least_advantage, -jnp.inf)) > 0)

        return closure(shrink, ~self.problem.terminal)
