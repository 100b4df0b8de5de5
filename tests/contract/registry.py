"""The functions under contract. A new one joins with a line in `CONTRACTS`."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_tab as tab
from tests.support import KINDS, random_transitions


@dataclasses.dataclass(frozen=True)
class MDPs:
    """A source of models. A source for another type of model needs the same three members."""

    states: int = 5
    actions: int = 3
    kind: str = "dense"
    ending: float = 0
    """A chance of entering the terminal state, for criteria that need every policy to end."""

    @property
    def shared_field(self):
        return {"dense": "transitions", "sparse": "probabilities", "operator": "parameters"}[
            self.kind
        ]

    def build(self, batch=(), dtype=np.float32, seed=0, large=False):
        """Every array has the batch axes, except that a `large` model shares its largest."""
        rng = np.random.default_rng(seed)
        states, actions = 192 if large else self.states, self.actions
        own, table = () if large else batch, (states, actions)
        rows = [random_transitions(rng, "garnet", *table) for _ in np.ndindex(own)]
        terminal = np.arange(states) == 3
        rows = (1 - self.ending) * np.reshape(rows, (*own, *table, states)) + self.ending * terminal
        legal = np.broadcast_to(np.arange(actions * states).reshape(table) != 5, batch + table)
        mdp = tab.MDP(
            jnp.asarray(rows, dtype),
            jnp.asarray(rng.random(batch + table), dtype),
            jnp.asarray(rng.uniform(0.5, 0.8, batch), dtype),
            transition_rewards=jnp.asarray(rng.random(rows.shape), dtype),
            legal=jnp.asarray(legal),
            terminal=jnp.asarray(np.broadcast_to(terminal, (*batch, states))),
            terminal_values=jnp.asarray(rng.random((*batch, states)), dtype),
            initial=jnp.asarray(rng.dirichlet(np.ones(states), batch), dtype),
        )
        if self.kind == "sparse":  # Wide, so that a copy for each problem would show.
            return tab.SparseMDP.from_dense(mdp, width=states)
        return KINDS[self.kind](mdp)

    def spoil(self, models, index):
        spoilt = getattr(models, self.shared_field).at[(*index, 0, 0, 0)].set(jnp.nan)
        return dataclasses.replace(models, **{self.shared_field: spoilt})


class Contract(NamedTuple):
    function: Callable
    """From a model, with any batch axes, to one floating array."""
    source: MDPs = MDPs()
    shares: bool = True
    """False if a derivative needs an `[S, S]` factorisation for each problem, as its docs say."""


def _mixed(mdp):
    weights = jnp.where(mdp.legal, jnp.exp(mdp.rewards), 0)
    return weights / weights.sum(-1, keepdims=True)


def _first(mdp):
    return jnp.zeros(mdp.num_states, jnp.int32)


def _finite(q_values):
    return jnp.where(q_values == -jnp.inf, 0, q_values)


def _with(mdp, **changes):
    return dataclasses.replace(mdp, **changes)


def _soft(mdp, **options):
    solution = tab.solve(mdp, temperature=mdp.discount, **options)
    return _finite(solution.log_policy) + solution.policy + _finite(solution.q_values)


def _varying(mdp):
    """Two steps, with a new axis for time in every array."""
    stages = jax.tree.map(lambda x, rank: jnp.expand_dims(x, x.ndim - rank), mdp, mdp.ranks())
    stages = _with(stages, rewards=jnp.stack([mdp.rewards, mdp.rewards**2], -3))
    return tab.evaluate(tab.TimeVarying(stages), _mixed(mdp)[..., None, :, :]).start_value


def _long_run(mdp):
    result = tab.mdp.average_reward(_with(mdp, terminal=None))
    return result.gain + result.bias


def _constrained(mdp):
    """The best actions cost the most, so the limit binds."""
    costs = (mdp.rewards - 0.5)[..., None]
    return tab.mdp.constrained(mdp, costs, mdp.initial[..., :1] / 10).occupancy


def _reshaped(mdp):
    shaped = tab.mdp.shape_rewards(mdp, mdp.initial)
    return tab.mdp.affine_rewards(shaped, scale=mdp.discount, shift=mdp.discount).rewards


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
    "solve-sparse": Contract(lambda m: _finite(tab.solve(m).q_values), MDPs(kind="sparse")),
    "solve-operator": Contract(lambda m: tab.solve(m).start_value, MDPs(kind="operator")),
    "solve-soft": Contract(_soft),
    "solve-total": Contract(
        lambda m: tab.solve(_with(m, discount=1, continuation=1 + m.rewards / 8)).values,
        MDPs(ending=0.3),
    ),
    "solve-horizon": Contract(lambda m: tab.solve(m, horizon=9).start_value),
    "solve-soft-horizon": Contract(lambda m: _soft(m, horizon=2)[..., 0, :, :]),
    "evaluate-time-varying": Contract(_varying),
    "average_reward": Contract(_long_run, MDPs(ending=0.1)),
    "stationary_distribution": Contract(
        lambda m: tab.mdp.stationary_distribution(_with(m, terminal=None), _mixed(m))
    ),
    "linear_program": Contract(lambda m: tab.mdp.linear_program(m).occupancy),
    "constrained": Contract(_constrained),
    "whittle_indices": Contract(
        lambda m: _finite(tab.mdp.whittle_indices(m).indices), MDPs(actions=2), shares=False
    ),
    "simulate": Contract(
        lambda m: tab.mdp.simulate(jax.random.key(0), m, _mixed(m), steps=4).returns
    ),
    "shape_rewards-affine_rewards": Contract(_reshaped),
}

SAME_AT_DISCOUNT_ONE = (
    "solve-40-states",
    "value_iteration",
    "policy_iteration",
    "modified_policy_iteration",
    "linear_program",
)
"""These share their search for discount 1 with `solve`, whose contract compiles it."""
