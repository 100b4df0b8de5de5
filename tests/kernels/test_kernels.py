"""The kernels on a GPU if there is one, and otherwise in Triton's interpreter."""

import itertools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_tab as tab
from jaxrl_tab import _kernels
from jaxrl_tab.games._minimax import careful
from tests import support
from tests.games.zero_sum import relative_exploitability
from tests.mdp.test_derivatives import assert_both_modes, linear_systems

pytestmark = pytest.mark.usefixtures("discounted_only")

launch = pytest.importorskip("jaxrl_tab._kernels.launch", exc_type=ImportError)
ON_GPU = _kernels.available()
SIZES = [(7, 1), (16, 4), (21, 3)] + [(32, 20), (50, 2), (64, 4), (99, 3), (128, 5)] * ON_GPU


def models(states, actions, dtype=np.float32):
    rng = np.random.default_rng(states)
    settings = [(0.99, 1e-6), (0.5, 1e6)] + [
        (0, 1),
        (0.9, 1),
        (0.99, 1),
        (0.999, 1),
        (0.9999, 1),
    ] * 2 * ON_GPU
    cases = itertools.product(support.FAMILIES, settings)
    return support.batch_of(
        [support.random_model(rng, f, states, actions, *x) for f, x in cases], dtype
    )


def assert_finished_by_kernel(mdps, result, policies=None):
    result = jax.device_get(result)
    support.assert_certified(mdps, result, policies)
    easy = mdps.discount <= 0.99
    assert result.converged[easy].all()
    assert (result.path[easy] == tab.Path.KERNEL).all()
    assert np.isin(result.status, [tab.Status.CONVERGED, tab.Status.STALLED]).all()


@pytest.mark.parametrize(("states", "actions"), SIZES)
def test_solve(jit, states, actions):
    mdps = models(states, actions)
    assert_finished_by_kernel(mdps, jit(tab.solve)(mdps))


@pytest.fixture
def x64_in_every_thread():
    """The interpreter's callback may run on one of XLA's threads, which `enable_x64` misses."""
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


def test_float64(jit, x64_in_every_thread):
    mdps = models(*SIZES[-1], np.float64)
    assert_finished_by_kernel(mdps, jit(tab.solve)(mdps))


def test_evaluate_under_vmap(jit):
    mdps = models(*SIZES[-1])
    policies = support.random_policies(np.random.default_rng(0), mdps)
    assert_finished_by_kernel(mdps, jit(jax.vmap(tab.evaluate))(mdps, policies), policies)


def test_shared_and_bad_transitions(jit):
    base = tab.problems.garnet(jax.random.key(0), states=9, actions=2, batch=(3, 1), discount=0.9)
    transitions = (
        base.transitions.at[1, 0, 2, 1, :2].add(jnp.array([-2, 2])).at[2, 0, 0, 0].mul(1.8)
    )
    solution = jit(tab.solve)(tab.MDP(transitions, base.rewards[:, 0], 0.9))
    assert solution.status.tolist() == [[tab.Status.CONVERGED] * 3] + [[tab.Status.INVALID] * 3] * 2
    exact = support.exact_values(tab.MDP(transitions[0, 0], base.rewards[2, 0], np.float32(0.9)))
    assert np.abs(solution.values[0, 2] - exact).max() <= solution.error_bound[0, 2]


def test_the_portable_path_finishes_what_a_broken_kernel_leaves(jit, monkeypatch):
    def garbage(kernel, inputs, outputs, **constants):
        values, steps, drift, spread, count, mass = (jnp.ones(x.shape, x.dtype) for x in outputs)
        return values * jnp.nan, steps, drift * jnp.nan, spread, count, mass

    monkeypatch.setattr(launch, "launch", garbage)
    mdps = models(9, 2)
    solution = jit(tab.solve)(mdps)
    support.assert_certified(mdps, solution)
    assert (solution.path == tab.Path.NEWTON).all()
    assert solution.converged[mdps.discount <= 0.99].all()


@pytest.mark.parametrize("mixed", [False, True])
def test_derivatives(jit, mixed):
    mdps = linear_systems(SIZES[-2][0], np.float32, discounts=(0.99,))
    policies = support.random_policies(np.random.default_rng(0), mdps) if mixed else None
    assert_both_modes(jit, mdps, 2e-4, policies)


@pytest.mark.skipif(ON_GPU, reason="the other tests compile the kernels")
def test_kernels_compile_for_an_h100():
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    command = [sys.executable, "-m", "tests.kernels.emulation"]
    output = subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    assert output.stdout.count("compiled") == 11


@pytest.mark.parametrize(
    "shape", [(70, 3, 5), (5, 9, 12)] + [(999, 64, 50), (9, 128, 128)] * ON_GPU
)
def test_matrix_games(jit, monkeypatch, shape):
    monkeypatch.setattr(careful, "finish", lambda _, found: found)  # The kernel must do it alone.
    rng = np.random.default_rng(0)
    payoffs = rng.integers(-3, 4, shape).astype(np.float32)
    rows = rng.random(shape[:2]) < [2] + [0.8] * (shape[1] - 1)
    found = jit(lambda *x: tab.games.minimax(x[0], legal=(x[1], None)))(payoffs, rows)
    assert relative_exploitability(payoffs, found, rows).max() <= 1e-6 * max(10, shape[1])
    assert found.steps.max() > 1
