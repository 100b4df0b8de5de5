"""An MDP as a linear program in its flows x(s,a): what leaves a state is what arrives there."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.simplex import Program
from jaxrl_tab.mdp._dynamics import dense_transitions
from jaxrl_tab.mdp._frontend import require_model
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.validation import Prepared

_MOST_ENTRIES = 2**26


def require_small(mdp: Model) -> Model:
    """Refuse a model whose dense tableau would take gigabytes, and hours to pivot on."""
    states, actions = require_model(mdp).num_states, mdp.num_actions
    if states * actions * states > _MOST_ENTRIES:
        raise ValueError(
            f"{states} states and {actions} actions are too many for a dense tableau: S·A·S may be "
            f"at most {_MOST_ENTRIES:,}. tab.solve has no such limit"
        )
    return mdp


class Flows(NamedTuple):
    """The parts of the program. A terminal state's flow collects its value, and goes nowhere."""

    model: Prepared
    supply: Array
    """`[S]` the flow that starts in each state."""
    usable: Array
    """`[S, A]` the flows that may be positive."""
    preferences: Array
    """`[S, A]` the search starts from the policy that is greedy in these."""
    costs: Array | None = None
    """`[S, A, C]`."""
    limits: Array | None = None

    def program(self) -> Program:
        """The S balances and then the C limits, in S·A variables."""
        model, (states, actions) = self.model, self.usable.shape
        leaving = jnp.eye(states, dtype=self.supply.dtype)[:, None]
        columns = leaving - model.discounts[..., None] * dense_transitions(model)
        limits = self.supply
        if self.costs is not None and self.limits is not None:
            columns = jnp.concatenate([columns, self.costs], 2)
            limits = jnp.concatenate([limits, self.limits])
        greedy = jnp.where(self.usable, self.preferences, -jnp.inf).argmax(1)
        chosen = jax.nn.one_hot(greedy, actions, dtype=bool) & self.usable
        is_balance = jnp.arange(len(limits)) < states
        return Program(
            gains=model.rewards.ravel(),
            matrix=columns.reshape(states * actions, -1).T,
            limits=limits,
            equal=is_balance,
            usable=self.usable.ravel(),
            basis=jnp.concatenate([chosen.ravel(), ~is_balance]),
        )
