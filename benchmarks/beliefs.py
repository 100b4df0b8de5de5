"""Filtering and EM, against dynamax and hmmlearn.

Both sides start from the same model and observations, and give the same results. The peers' first
state is the one that emits the first observation, so they start one transition later.
"""

import functools
import importlib.util
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxrl_tab as tab
from benchmarks.timing import Row, best_peer, jitted_seconds, median_seconds

_OBSERVATIONS = 16
_EM_STEPS = 10


def rows() -> Iterator[Row]:
    yield from filter_rows()
    yield from em_rows()


def _installed(peer: str) -> bool:
    return importlib.util.find_spec(peer) is not None


def _problem(states: int, actions: int, count: int, steps: int, batch: Any = ()) -> Any:
    """A model with full rows. Observations tend to repeat, so there is something to learn."""
    rng = np.random.default_rng(0)
    moves = rng.dirichlet(np.ones(states), (*batch, states, actions))
    seen = rng.dirichlet(np.ones(_OBSERVATIONS), (*batch, actions, states))
    pomdp = tab.POMDP(moves, seen, np.zeros((states, actions)), 0.9)
    changes = (rng.random((count, steps)) < 0.3).cumsum(1)
    observations = (np.arange(count)[:, None] + changes) % _OBSERVATIONS
    return pomdp, jnp.array(rng.integers(0, actions, (count, steps))), jnp.array(observations)


def _dynamax(method: str, pomdp: tab.POMDP, actions: Array, observations: Array) -> Any:
    """One of its functions on each sequence."""
    from dynamax import hidden_markov_model

    def one(moves: Array, seen: Array, actions: Array, observations: Array) -> Any:
        logs = jnp.log(seen).swapaxes(1, 2)[actions, observations]
        first, function = moves[:, actions[0]].mean(0), getattr(hidden_markov_model, method)
        if pomdp.num_actions == 1:
            return function(first, moves[:, 0], logs)
        matrices = moves.swapaxes(0, 1)
        return function(first, None, logs, transition_fn=lambda t: matrices[actions[t + 1]])

    axis = 0 if pomdp.batch_shape else None
    with jax.default_matmul_precision("highest"):
        mapped = jax.vmap(one, (axis, axis, 0, 0))
        return mapped(pomdp.transitions, pomdp.observations, actions, observations)


def _peer_filter(*problem: Any) -> Any:
    found = _dynamax("hmm_filter", *problem)
    return found.filtered_probs, found.marginal_loglik


def _peer_smoother(*problem: Any) -> Any:
    found = _dynamax("hmm_smoother", *problem)
    return found.smoothed_probs, found.marginal_loglik


def _gradient(log_likelihood: Callable[..., Array]) -> Callable[..., Array]:
    """In the logits of the transitions."""

    def of_problem(pomdp: tab.POMDP, *data: Array) -> Array:
        def mean(logits: Array) -> Array:
            model = tab.POMDP(jax.nn.softmax(logits), pomdp.observations, pomdp.rewards, 0.9)
            return log_likelihood(model, *data).mean()

        return jax.grad(mean)(jnp.log(pomdp.transitions))

    return of_problem


def _row(name: str, problem: Any, ours: Any, peer: Any, compared: Callable[[Any], Any]) -> Row:
    pomdp, actions, _ = problem
    name += ", {:,} × {:,} steps".format(*actions.shape) + f", {pomdp.num_states} states"
    name += f", {pomdp.num_actions} actions" * (pomdp.num_actions > 1)
    seconds, found = jitted_seconds(ours, *problem)
    runs = []
    if _installed("dynamax"):
        peer_seconds, theirs = jitted_seconds(peer, *problem)
        runs = [("dynamax", peer_seconds, jax.tree.leaves(theirs)[0])]
    return name, seconds, *best_peer(runs, compared(found), 1e-3)


def filter_rows() -> Iterator[Row]:
    scale = 1 if jax.default_backend() == "cpu" else 16
    filtering = tab.pomdp.filter_beliefs, _peer_filter, lambda x: x.beliefs[:, 1:]
    for states, count, steps in ((8, 4096, 256), (64, 1024, 200), (512, 256, 100)):
        yield _row("filter", _problem(states, 1, scale * count, steps), *filtering)
    for states, actions, count, steps in ((8, 4, 4096, 256), (64, 16, 1024, 50)):
        yield _row("filter", _problem(states, actions, scale * count, steps), *filtering)
    for states in (8, 64):
        yield _row("filter", _problem(states, 1, 1, 20_000), *filtering)
    yield _row("filter a model each", _problem(8, 1, 1024, 200, (1024,)), *filtering)
    problem = _problem(8, 1, scale * 4096, 256)
    yield _row("smooth", problem, tab.pomdp.smooth_beliefs, _peer_smoother, filtering[2])
    gradients = map(_gradient, (tab.pomdp.log_likelihood, lambda *x: _peer_filter(*x)[1]))
    yield _row("gradient of the log-likelihood", problem, *gradients, np.asarray)
    # Evidence against one state piles up in a tenth of the sequences, which take the slower path.
    observations = (jnp.arange(256)[None] % 2) * (jnp.arange(4096)[:, None] % 10 > 0)
    seconds = jitted_seconds(
        tab.pomdp.filter_beliefs, tab.problems.tiger(), 0 * observations, observations
    )[0]
    yield "filter, 4,096 × 256 steps of tiger, a tenth underflowing", seconds, "", math.nan


def _dynamax_em(pomdp: tab.POMDP, _: Array, observations: Array) -> Array:
    from dynamax.hidden_markov_model import CategoricalHMM

    hmm = CategoricalHMM(pomdp.num_states, 1, _OBSERVATIONS, 1.0001, 1.0001, 0.0, 1.0001)
    moves, seen = pomdp.transitions[:, 0], pomdp.observations[0, :, None]
    with jax.ensure_compile_time_eval():
        start, free = hmm.initialize(jax.random.key(0))
    start = jax.tree.unflatten(jax.tree.structure(start), [moves.mean(0), moves, seen])
    data = observations[..., None]
    return hmm.fit_em(start, free, data, num_iters=_EM_STEPS, verbose=False)[1]


def _hmmlearn_em(pomdp: tab.POMDP, observations: np.ndarray) -> np.ndarray:
    from hmmlearn.hmm import CategoricalHMM

    options = {"n_iter": _EM_STEPS, "tol": -np.inf, "init_params": "", "implementation": "scaling"}
    hmm = CategoricalHMM(pomdp.num_states, n_features=_OBSERVATIONS, **options)
    tables = (np.asarray(x, float) for x in (pomdp.transitions[:, 0], pomdp.observations[0]))
    hmm.transmat_, hmm.emissionprob_ = (x / x.sum(1, keepdims=True) for x in tables)
    hmm.startprob_ = hmm.transmat_.mean(0)
    count, steps = observations.shape
    return np.array(hmm.fit(observations.reshape(-1, 1), [steps] * count).monitor_.history)


def em_rows() -> Iterator[Row]:
    ours = functools.partial(tab.pomdp.fit_em, tol=0.0, max_steps=_EM_STEPS)
    for states, count, steps in ((8, 256, 200), (64, 64, 200), (8, 1, 20_000)):
        problem = _problem(states, 1, count, steps)
        seconds, fit = jitted_seconds(ours, *problem)
        if fit.steps != _EM_STEPS:
            raise AssertionError(f"EM stopped after {fit.steps} steps")
        runs = []
        if _installed("dynamax"):
            with warnings.catch_warnings(action="ignore"):
                runs.append(("dynamax", *jitted_seconds(_dynamax_em, *problem)))
        if _installed("hmmlearn"):
            peer = functools.partial(_hmmlearn_em, problem[0], np.asarray(problem[2]))
            runs.append(("hmmlearn", *median_seconds(peer)))
        name = f"EM, {_EM_STEPS} updates, {count:,} × {steps:,} steps, {states} states"
        # The gains in nats for each observation are compared, since the first states differ.
        gains = (fit.history - fit.history[0]) / (count * steps)
        for peer_name, peer_seconds, history in runs:
            run = peer_name, peer_seconds, (history - history[0]) / (count * steps)
            yield name, seconds, *best_peer([run], gains, 0.05)
        if not runs:
            yield name, seconds, "", math.nan
