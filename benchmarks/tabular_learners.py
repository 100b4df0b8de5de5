"""Prediction, traces, model-based agents and bandits. A row's name gives its runs and steps."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

import jaxrl_tab as tab
from benchmarks.timing import Row, median_seconds

learn, bandits = tab.learn, tab.learn.bandits


class _PlainThompson(bandits.BetaThompson):
    def weights(self, state: Any, choice: Any, key: Array, observation: Any) -> Array:
        return choice.best_by(jax.random.beta(key, *self.posterior(choice.values, choice.tries)))


def rows() -> Iterator[Row]:
    yield from tabular_rows()
    yield from bandit_rows()
    yield from batch_rows()


def _keys(runs: int) -> Array:
    return jax.random.split(jax.random.key(0), runs * (1 if jax.default_backend() == "cpu" else 16))


def _seconds(call: Any) -> float:
    jax.block_until_ready(call())
    return median_seconds(call)[0]


def _training(agent: Any, model: Any, size: str, runs: int, steps: int) -> Row:
    keys = _keys(runs)
    options = {"steps": steps, "record_every": steps, "exact": False}
    seconds = _seconds(functools.partial(learn.train, keys, agent, model, **options))
    return f"{type(agent).__name__}, {size}, {len(keys)} × {steps:,} steps", seconds, "", math.nan


def tabular_rows() -> Iterator[Row]:
    large = tab.problems.garnet(jax.random.key(0), states=64, actions=4, discount=0.95)
    small = tab.problems.river_swim(discount=0.95)
    for agent in (learn.TD(), learn.KStepTD(), learn.TDLambda(), learn.MonteCarlo()):
        yield _training(agent, large, "64 states", 256, 5000)
    for agent in (learn.QLambda(), learn.SarsaLambda()):
        yield _training(agent, large, "64 states", 256, 5000)
    yield _training(learn.QLambda(), small, "6 states", 256, 5000)
    yield _training(learn.RMax(), small, "6 states", 256, 5000)
    yield _training(learn.RMax(), large, "64 states", 16, 50_000)


def bandit_rows() -> Iterator[Row]:
    setup = tab.problems.bandit(np.linspace(0.1, 0.9, 10)), "10 arms", 256, 500
    for agent in (bandits.UCB1(), bandits.Gittins()):
        yield _training(agent, *setup)
    plain = _training(_PlainThompson(), *setup)[1]
    yield (*_training(bandits.BetaThompson(), *setup)[:2], "jax.random.beta", plain)


def batch_rows() -> Iterator[Row]:
    for arms, discount in ((4096, 0.9), (64, 0.99)):
        alpha, beta = 1 + np.indices((math.isqrt(arms),) * 2, np.float32)
        seconds = _seconds(
            functools.partial(bandits.bernoulli_gittins_index, alpha, beta, discount)
        )
        yield f"Gittins indices, {arms} arms at {discount}", seconds, "", math.nan
    walk = tab.problems.random_walk(length=19)
    log = learn.collect(_keys(256), walk, steps=1000)
    solve = functools.partial(learn.batch_td, learn.Task.of(walk), log, trace_decay=0.8)
    yield f"batch_td, 19 states, {len(log.action)} × 1,000 steps", _seconds(solve), "", math.nan
