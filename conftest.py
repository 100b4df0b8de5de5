"""Settings for every test, the examples in docstrings and docs included."""

import gc
import os

import jax
import jax.numpy as jnp
import pytest

import jaxrl_tab as tab
from jaxrl_tab.mdp._search.plan import Plan

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers share one GPU.
# Nearly all of the tests' time is compiling, which these flags cut to a half or a fifth.
_QUICK = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):
    _QUICK += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _QUICK)
gc.set_threshold(200_000, 20, 100)  # Tracing makes many objects, and few cycles.
jax.config.update("jax_traceback_in_locations_limit", 0)
jax.config.update("jax_num_cpu_devices", 4)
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


@pytest.fixture
def discounted_only(monkeypatch):
    """Spare a test whose traced discounts are all below 1 from compiling the search for 1."""
    monkeypatch.setattr(Plan, "for_discount", lambda _, method: Plan(method, total=False))
