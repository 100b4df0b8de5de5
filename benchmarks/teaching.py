"""Inverse learning against unrolled soft value iteration; policy shaping and modular learning."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxrl_tab as tab
from benchmarks.timing import Row, compiled, jitted_seconds
from jaxrl_tab.learn import inverse

_DISCOUNT = 0.99
_STEPS = 10
"""A step's time is the mean of so many, of which the first starts cold."""
_ADAM = optax.adam(0.02)
_CHECKED = 16
"""The demonstrators whose gradients are compared with float64."""


def rows() -> Iterator[Row]:
    key = jax.random.key(0)
    features = jax.random.uniform(key, (64, 4, 8)) - 1
    for name, mdp in _models(key).items():
        counts, weights, gradient = _demonstrations(key, mdp, features, 1000)
        seconds = jitted_seconds(_steps, mdp, counts, features, weights)[0] / _STEPS
        sweeps = _sweeps_for_equal_accuracy(gradient, mdp, counts, features, weights)
        peer = functools.partial(_unrolled_gradient, sweeps)
        sizes = [compiled(x, mdp, counts, features, weights).megabytes for x in (_steps, peer)]
        yield (
            f"inverse step, 1,000 demonstrators, {name} of 64 states ({sizes[0]:.0f} MB)",
            seconds,
            f"{sweeps} sweeps unrolled ({sizes[1]:,.0f} MB)",
            jitted_seconds(peer, mdp, counts, features, weights)[0],
        )
        if name == "grid":
            seconds, fit = jitted_seconds(_whole_fit, mdp, counts[:10], features)
            if not fit.converged.all():
                raise AssertionError(f"{(~fit.converged).sum()} fits did not converge")
            yield "inverse fit to convergence, 10 demonstrators, grid", seconds, "", math.nan
    yield from _agents(key)


def _models(key: Any) -> dict[str, tab.MDP]:
    grid = tab.problems.grid_world(["." * 8] * 7 + [".......G"], discount=_DISCOUNT, slip=0.2)
    models = {"grid": dataclasses.replace(grid, names=None, terminal_values=None)}
    for family in (tab.problems.ring, tab.problems.garnet):
        table = family(key, states=64, actions=4, discount=_DISCOUNT).transitions
        models[family.__name__] = dataclasses.replace(
            models["grid"], transitions=table, terminal=jnp.zeros(64, bool)
        )
    return models


def _known(mdp: tab.MDP, **changes: Any) -> tab.MDP:
    """With a discount that is not traced, the search for discount 1 is not compiled."""
    return dataclasses.replace(mdp, **changes | {"discount": _DISCOUNT})


@jax.jit
def _implicit(mdp: tab.MDP, counts: Any, features: Any, weights: Any, init: Any) -> Any:
    """The gradient that a step takes, and the soft solution."""

    def loss(weights: Any) -> Any:
        rewards = jnp.einsum("sad,nd->nsa", features, weights, precision="highest")
        soft: Any = tab.solve(_known(mdp, rewards=rewards), temperature=1.0, init=init)
        return -(counts * soft.log_policy).sum(), soft

    return jax.grad(loss, has_aux=True)(weights)


def _demonstrations(key: Any, mdp: tab.MDP, features: Any, count: int) -> tuple[Any, Any, Any]:
    """Their counts, weights part of the way to the true ones, and our warm gradient there."""
    truth = jax.random.normal(key, (count, features.shape[-1])) + 0.7
    counts, cold = jnp.zeros((count, *mdp.rewards.shape)), jnp.zeros((count, mdp.num_states))
    policies = _implicit(mdp, counts, features, truth, cold)[1].policy[:, None]
    episodes: Any = tab.mdp.simulate(jax.random.split(key, (count, 20)), mdp, policies, steps=50)
    counts = inverse.counts(mdp, episodes.states, episodes.actions)
    counts, weights = counts / counts.sum((1, 2), keepdims=True), 0.7 * truth
    warm = _implicit(mdp, counts, features, weights - 0.02, cold)[1].values
    return counts, weights, _implicit(mdp, counts, features, weights, warm)[0]


def _steps(mdp: tab.MDP, counts: Any, features: Any, weights: Any) -> Any:
    options: dict[str, Any] = {"optimizer": _ADAM, "tol": 0.0, "max_steps": _STEPS - 1}
    return inverse.maximum_likelihood(_known(mdp), counts, features, init=weights, **options)


def _whole_fit(mdp: tab.MDP, counts: Any, features: Any) -> Any:
    return inverse.maximum_likelihood(_known(mdp), counts, features)


def _unrolled_gradient(sweeps: int, mdp: Any, counts: Any, features: Any, weights: Any) -> Any:
    """With the demonstrators innermost, a sweep is one matrix product."""
    moves = _DISCOUNT * mdp.transitions.swapaxes(0, 1).astype(weights.dtype)

    def loss(weights: Any) -> Any:
        def back_up(values: Any) -> Any:
            return rewards + jnp.matmul(moves, values, precision="highest")

        def sweep(values: Any, _: None) -> Any:
            return jnp.where(mdp.terminal[:, None], 0, jax.nn.logsumexp(back_up(values), 0)), None

        rewards = jnp.einsum("sad,nd->asn", features, weights, precision="highest")
        values = jax.lax.scan(jax.checkpoint(sweep), jnp.zeros_like(rewards[0]), length=sweeps)[0]
        return -(counts.T * jax.nn.log_softmax(back_up(values), 0)).sum()

    return jax.grad(loss)(weights)


def _sweeps_for_equal_accuracy(
    ours: Any, mdp: tab.MDP, counts: Any, features: Any, weights: Any
) -> int:
    """The fewest whose gradient is as near to float64's as ours, by forward mode in NumPy."""
    ours, counts, weights = (np.asarray(x[:_CHECKED], float) for x in (ours, counts, weights))
    features, moves = (
        np.asarray(features, float),
        np.asarray(mdp.transitions * mdp.live()[..., None], float),
    )
    moves = _DISCOUNT * moves.reshape(-1, len(moves))
    q_values, slopes, gradients = features @ weights.T, features[:, :, None], []
    rewards, running = q_values, ~np.asarray(mdp.terminal)[:, None]
    for _ in range(2000):
        values = np.logaddexp.reduce(q_values, 1)
        expected = (np.exp(q_values - values[:, None])[..., None] * slopes).sum(1)
        gradients.append(np.einsum("nsa,sand->nd", counts, expected[:, None] - slopes))
        q_values = rewards + (moves @ (running * values)).reshape(rewards.shape)
        onward = moves @ (running * expected.reshape(len(running), -1))
        slopes = features[:, :, None] + onward.reshape(*rewards.shape, -1)
    errors = np.linalg.norm(np.array([ours, *gradients]) - gradients[-1], axis=2)
    errors = (errors / np.linalg.norm(gradients[-1], axis=1)).max(1)
    if errors[0] > 0.01:
        raise AssertionError(f"our gradient has the relative error {errors[0]:g}")
    return int(np.argmax(errors[1:] <= errors[0]))


def _agents(key: Any) -> Iterator[Row]:
    cliff, learn = tab.problems.cliff_walking(discount=0.95), tab.learn
    goals = [learn.Goal(x) for x in jax.random.normal(key, (3, *cliff.rewards.shape))]
    coach = learn.Coach(np.zeros(cliff.num_states, int), frequency=0.5)
    agents = {
        "policy shaping of Q-learning": learn.PolicyShaping(learn.QLearning(), coach),
        "negotiated W-learning, 3 goals": learn.ModularLearning(goals, rule="negotiated_w"),
    }
    for runs, steps in ((1, 200_000), (256, 5000)):
        train = functools.partial(learn.train, steps=steps, record_every=steps, exact=False)
        for name, agent in agents.items():
            seconds = jitted_seconds(train, jax.random.split(key, runs), agent, cliff)[0]
            yield f"{name}, {runs} × {steps:,} steps", seconds, "", math.nan
