"""Bellman operators, planners and the chains of policies."""

from jaxrl_tab.mdp.chains import occupancy, successor_features, transition_matrix
from jaxrl_tab.mdp.operators import (
    bellman,
    bellman_continuation,
    bellman_q,
    greedy_policy,
    q_values,
)
from jaxrl_tab.mdp.planners import modified_policy_iteration, policy_iteration, value_iteration

__all__ = [
    "bellman",
    "bellman_continuation",
    "bellman_q",
    "greedy_policy",
    "modified_policy_iteration",
    "occupancy",
    "policy_iteration",
    "q_values",
    "successor_features",
    "transition_matrix",
    "value_iteration",
]
