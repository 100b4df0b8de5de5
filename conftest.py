"""Settings for every test, the examples in docstrings and docs included."""

import os

import jax
import jax.numpy as jnp
import pytest

import jaxrl_tab as tab

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers share one GPU.
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")
if jax.default_backend() == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(jax=jax, jnp=jnp, tab=tab)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
