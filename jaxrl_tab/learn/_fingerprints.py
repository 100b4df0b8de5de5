"""Tell when a user's function has changed, though it is the same object.

`jit` knows a function by its identity, so it would miss a new value of a global that it reads.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def fingerprint(function: Callable[[], Any]) -> bytes:
    """A digest of what a function computes now, with the arrays that it reads."""
    traced = jax.make_jaxpr(lambda: function())()  # A new function, so not a cached trace.
    digest = hashlib.blake2b(str(traced.jaxpr).encode())
    for array in traced.consts:
        if isinstance(array, jax.core.Tracer):
            digest.update(str(id(array)).encode())
        else:
            is_key = jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
            digest.update(np.asarray(jax.random.key_data(array) if is_key else array).tobytes())
    return digest.digest()
