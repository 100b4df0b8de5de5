"""What counts as a probability distribution."""

import jax.numpy as jnp
from jax import Array

MASS_TOLERANCE = 1e-4
"""How far a distribution's sum may be from 1."""


def is_unit(total: Array) -> Array:
    return jnp.abs(total - 1) <= MASS_TOLERANCE
