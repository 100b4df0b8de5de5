"""One step of Bayes' rule, for algorithms that draw their own observations."""

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.precision import contract
from jaxrl_tab.pomdp._tables import Tables


def bayes(model: Tables, belief: Array, action: Array, observation: Array) -> tuple[Array, Array]:
    """b′(s′) ∝ O(a, s′, z)·Σₛ b(s)·T(s, a, s′), and P(z | b, a). If that is 0, so is b′.

    It only normalises, so a state is forgotten once its probability underflows.
    """
    # Under `vmap` this is one product of matrices, where indexing first would copy a table each.
    predicted = contract("s,sat->at", belief, model.transitions)[action]
    joint = predicted * model.observations[action, :, observation]
    chance = joint.sum()
    return joint / jnp.where(chance > 0, chance, 1), chance
