"""The functions under contract. A new one joins with a line in `CONTRACTS`."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import jaxrl_tab as tab
from tests.support import random_transitions


@dataclasses.dataclass(frozen=True)
class MDPs:
    """A source of models. A source for another type of model needs the same three members."""

    states: int = 5
    shared_field = "transitions"

    def build(self, batch=(), dtype=np.float32, seed=0, large=False):
        """Every array has the batch axes, except that a `large` model shares its largest."""
        rng = np.random.default_rng(seed)
        states = 192 if large else self.states
        own = () if large else batch
        rows = [random_transitions(rng, "garnet", states, 3) for _ in np.ndindex(own)]
        legal = np.broadcast_to(np.arange(3 * states).reshape(states, 3) != 5, (*batch, states, 3))
        terminal = np.broadcast_to(np.arange(states) == 3, (*batch, states))
        return tab.MDP(
            jnp.asarray(np.reshape(rows, (*own, states, 3, states)), dtype),
            jnp.asarray(rng.random((*batch, states, 3)), dtype),
            jnp.asarray(rng.uniform(0.5, 0.8, batch), dtype),
            transition_rewards=jnp.asarray(rng.random((*own, states, 3, states)), dtype),
            legal=jnp.asarray(legal),
            terminal=jnp.asarray(terminal),
            terminal_values=jnp.asarray(rng.random((*batch, states)), dtype),
            initial=jnp.asarray(rng.dirichlet(np.ones(states), batch), dtype),
        )

    def spoil(self, models, index):
        return dataclasses.replace(
            models, transitions=models.transitions.at[index, 0, 0, 0].set(jnp.nan)
        )


class Contract(NamedTuple):
    function: Callable
    """From a model, with any batch axes, to one floating array."""
    source: MDPs = MDPs()


def _mixed(mdp):
    weights = jnp.where(mdp.legal, jnp.exp(mdp.rewards), 0)
    return weights / weights.sum(-1, keepdims=True)


def _first(mdp):
    return jnp.zeros(mdp.num_states, jnp.int32)


def _finite(q_values):
    return jnp.where(q_values == -jnp.inf, 0, q_values)


CONTRACTS = {
    "solve": Contract(lambda m: _finite(tab.solve(m).q_values)),
    "solve-40-states": Contract(lambda m: tab.solve(m).start_value, MDPs(40)),
    "evaluate": Contract(lambda m: tab.evaluate(m, _mixed(m)).start_value),
    "value_iteration": Contract(lambda m: tab.mdp.value_iteration(m).values),
    "policy_iteration": Contract(lambda m: tab.mdp.policy_iteration(m).values),
    "modified_policy_iteration": Contract(lambda m: tab.mdp.modified_policy_iteration(m).values),
    "q_values": Contract(lambda m: _finite(tab.mdp.q_values(m, m.initial))),
    "bellman": Contract(lambda m: tab.mdp.bellman(m, m.initial)),
    "bellman_q": Contract(lambda m: _finite(tab.mdp.bellman_q(m, m.rewards, policy=_mixed(m)))),
    "bellman_continuation": Contract(lambda m: tab.mdp.bellman_continuation(m, m.rewards)),
    "transition_matrix": Contract(lambda m: tab.mdp.transition_matrix(m, _mixed(m))[..., 0, :]),
    "occupancy": Contract(lambda m: tab.mdp.occupancy(m, _mixed(m))),
    "successor_features": Contract(
        lambda m: tab.mdp.successor_features(m, _first(m), m.rewards[..., None])
    ),
}
