"""The learning kernel against the portable path, which draws the same random numbers."""

import dataclasses
import types
from unittest import mock

import jax
import numpy as np
import pytest

import jaxrl_tab as tab
from jaxrl_tab import _kernels
from jaxrl_tab.learn import (
    EpsilonGreedy,
    ExpectedSarsa,
    Polynomial,
    QLearning,
    Sarsa,
    _accelerated,
)
from tests.contract.sources import MDPs

ON_GPU = _kernels.available()
CASES = [
    (QLearning(), "dense", np.float32),
    (Sarsa(step_size=0.3, exploration=EpsilonGreedy([[0.1], [0.6]])), "sparse", np.float32),
    (ExpectedSarsa(step_size=Polynomial(0.9, 2.0, 0.7)), "plain", np.float64),
]


def model(kind, dtype):
    if kind == "plain":
        return tab.problems.garnet(
            jax.random.key(0), states=7, actions=4, discount=0.9, dtype=dtype
        )
    mdps = MDPs().build((2, 1), dtype)
    mdps = dataclasses.replace(mdps, continuation=1 - mdps.rewards / 4)
    return tab.SparseMDP.from_dense(mdps) if kind == "sparse" else mdps


@pytest.mark.parametrize(("agent", "kind", "dtype"), CASES, ids=[x[1] for x in CASES])
def test_the_kernel_takes_the_same_steps(jit, monkeypatch, request, agent, kind, dtype):
    if dtype == np.float64:
        jax.config.update("jax_enable_x64", True)  # The interpreter runs on another thread.
        request.addfinalizer(lambda: jax.config.update("jax_enable_x64", False))
    # One program takes several groups of runs in turn.
    monkeypatch.setattr(_accelerated, "_FEWEST_PROGRAMS", 1)
    monkeypatch.setattr(_accelerated, "_CACHE_BYTES", 2**20 if ON_GPU else 7_000)
    runs, steps = (2000, 200) if ON_GPU else (17, 20)
    mdps, keys = model(kind, dtype), jax.random.split(jax.random.key(1), runs)
    exact = types.SimpleNamespace(values=mdps.rewards.max(-1), q_values=mdps.rewards)
    options = {"steps": steps, "record_every": 13, "episode_length": 6, "exact": exact}
    from jaxrl_tab._kernels import launch

    monkeypatch.setattr(launch, "launch", spy := mock.Mock(wraps=launch.launch))
    ours = jit(lambda x: tab.learn.train(keys, agent, x, **options))(mdps)
    subclass = type("Portable", (type(agent),), {})  # The kernel cannot know what it overrides.
    portable = jit(lambda x: tab.learn.train(keys, subclass(**vars(agent)), x, **options))(mdps)
    assert spy.call_count == 1
    ours, portable = jax.device_get((ours, portable))
    # Rounding can tip a rare choice, after which that run goes its own way.
    same = (ours.state.agent.tries == portable.state.agent.tries).all((-1, -2))
    assert same.mean() >= (0.99 if ON_GPU else 1)
    for x, y in zip(*map(jax.tree.leaves, (ours, portable)), strict=True):
        np.testing.assert_allclose(
            x[same], y[same], rtol=1e-4 if dtype == np.float32 else 1e-11, atol=1e-6
        )
