"""Counts and random keys, as `run` needs them."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab.models.sampling import as_keys
from jaxrl_tab.models.tasks import Given


def checked_count(name: str, count: Any, least: int = 0) -> int:
    if not isinstance(count, numbers.Integral) or isinstance(count, bool) or int(count) < least:
        raise ValueError(f"{name} must be a Python integer of at least {least}, not {count!r}")
    return int(count)


def key_argument(key: Any) -> tuple[Given, Any]:
    """The keys' data, and their generator, which is static."""
    keys = as_keys(key)
    return Given(jax.random.key_data(keys), ("word",), floating=False), jax.random.key_impl(keys)


def rebuilt_key(words: Array, generator: Any) -> Array:
    return jax.random.wrap_key_data(words.astype(jnp.uint32), impl=generator)
