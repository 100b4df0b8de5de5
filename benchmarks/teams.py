"""Dec-POMDPs: optimal search, evaluation, JESP and files."""

import functools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxrl_tab as tab
from benchmarks.timing import Row, jitted_seconds, median_seconds
from jaxrl_tab.pomdp import teams

_OPTIMA = {4: 4.802755, 6: 10.381625}


def rows() -> Iterator[Row]:
    """`(name, our seconds, peer, peer's seconds)`. The methods are checked against each other."""
    tiger, key = tab.problems.dec_tiger(), jax.random.key(0)
    three = tab.problems.random_dec_pomdp(key, states=8, actions=(2,) * 3, observations=(2,) * 3)
    wide = tab.problems.random_dec_pomdp(key, states=100, actions=(4, 4), observations=(5, 5))
    for name, model, horizon in [("tiger", tiger, 4), ("tiger", tiger, 6), ("3 agents", three, 4)]:
        tab.solve(model, horizon=1)  # Compiles the checks.
        seconds, solution = median_seconds(functools.partial(tab.solve, model, horizon=horizon))
        earned = tab.evaluate(model, solution.policies, horizon=horizon).value
        optimum = _OPTIMA[horizon] if model is tiger else solution.value
        np.testing.assert_allclose([solution.value, earned], optimum, rtol=1e-5)
        yield f"solve/{name}, horizon {horizon}", seconds, "", math.nan
    for name, model, horizon, count in [
        ("tiger", tiger, 4, 1024),
        ("tiger", tiger, 8, 64),
        ("100 states", wide, 3, 64),
    ]:
        yield from _traced(f"{name}, horizon {horizon} x{count}", model, horizon, count)
    with tempfile.TemporaryDirectory() as folder:
        for name, model in {"tiger": tiger, "100 states": wide}.items():
            tab.save(path := Path(folder, "model.dpomdp"), model)
            saving, _ = median_seconds(functools.partial(tab.save, path, model))
            loading, loaded = median_seconds(functools.partial(tab.load, path))
            np.testing.assert_allclose(loaded.observations, model.observations, rtol=1e-6)
            yield f"save/{name}", saving, "", math.nan
            yield f"load/{name}", loading, "", math.nan


def _traced(name: str, model: tab.DecPOMDP, horizon: int, count: int) -> Iterator[Row]:
    def total(policies: Any, model: tab.DecPOMDP) -> jax.Array:
        return tab.evaluate(model, policies, horizon=horizon).value.sum()

    keys = jax.random.split(jax.random.key(1), count)
    seconds, found = jitted_seconds(functools.partial(teams.jesp, horizon=horizon), keys, model)
    assert found.converged.all()
    np.testing.assert_allclose(found.value, found.history[:, -1], rtol=1e-4, atol=1e-3)
    yield f"jesp/{name}", seconds, "", math.nan
    yield f"evaluate/{name}", jitted_seconds(total, found.policies, model)[0], "", math.nan
    chances = tuple(map(jax.nn.one_hot, found.policies, model.num_actions))
    yield f"gradient/{name}", jitted_seconds(jax.grad(total), chances, model)[0], "", math.nan
