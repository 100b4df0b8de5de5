"""One large sparse model, beside solvers that are handed it in their own sparse form."""

import importlib.util
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxrl_tab as tab
from benchmarks.peers import TOLERANCE
from benchmarks.timing import Row, best_peer, jitted_seconds, median_seconds, timed

DISCOUNT = 0.99


def garnet(states: int) -> tab.SparseMDP:
    key = jax.random.key(states)
    return tab.problems.sparse_garnet(
        key, states=states, actions=4, branching=20, discount=DISCOUNT
    )


def grid(states: int) -> tab.SparseMDP:
    """A slippery square with random costs and one absorbing corner, which mixes slowly."""
    side = math.isqrt(states)
    moves = jnp.array([[-1, 0], [0, 1], [1, 0], [0, -1]])

    def step(state: Array, action: Array, slip: Array) -> tuple[Array, float]:
        place = jnp.stack(jnp.divmod(state, side)) + moves[(action + slip - 1) % 4]
        row, column = jnp.clip(place, 0, side - 1)
        return jnp.where(state == 0, 0, row * side + column), 0.0

    moving = tab.SparseMDP.from_function(step, [0.1, 0.8, 0.1], DISCOUNT, states=side**2, actions=4)
    costs = jax.random.uniform(jax.random.key(states), (side**2, 4)).at[0].set(0)
    return tab.SparseMDP(moving.successors, moving.probabilities, -costs, DISCOUNT)


def _in_float64(mdp: tab.SparseMDP) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    chances = np.asarray(mdp.probabilities, float)
    chances /= chances.sum(2, keepdims=True)
    return np.asarray(mdp.successors), chances, np.asarray(mdp.rewards, float)


def _quantecon(mdp: tab.SparseMDP, allowed_error: float) -> Iterator[tuple[str, float, Any]]:
    """Its policy iteration factors a sparse matrix, which takes minutes at these sizes."""
    from quantecon.markov import DiscreteDP
    from scipy import sparse

    successors, chances, rewards = _in_float64(mdp)
    states, actions, width = successors.shape
    starts = np.arange(states * actions + 1) * width
    table = sparse.csr_matrix((chances.ravel(), successors.ravel(), starts), (rewards.size, states))
    model = DiscreteDP(rewards.ravel(), table, DISCOUNT, *np.indices(rewards.shape).reshape(2, -1))
    model.solve("mpi", max_iter=1, k=1)  # Numba compiles here.
    for sweeps in (5, 20, 60):
        options = {"epsilon": 2 * allowed_error, "max_iter": 100_000, "k": sweeps}
        seconds, values = median_seconds(lambda x=options: model.solve("mpi", **x).v)
        yield f"QuantEcon MPI({sweeps})", seconds, values


def _mdpsolver(mdp: tab.SparseMDP, allowed_error: float) -> Iterator[tuple[str, float, Any]]:
    """The time is its own figure for solving, without loading."""
    import mdpsolver

    successors, chances, rewards = (x.tolist() for x in _in_float64(mdp))
    for algorithm, parallel in (("mpi", True), ("vi", True), ("mpi", False)):
        model = mdpsolver.model()  # A solved model would start again from its answer.
        model.mdp(
            discount=DISCOUNT, rewards=rewards, tranMatProbs=chances, tranMatColumns=successors
        )
        model.solve(
            algorithm=algorithm, tolerance=allowed_error, parallel=parallel, makeFinalCheck=False
        )
        name = f"mdpsolver {algorithm.upper()}" + " parallel" * parallel
        yield name, model.getRuntime() / 1000, model.getValueVector()


def _mdpax(mdp: tab.SparseMDP, allowed_error: float) -> Iterator[tuple[str, float, Any]]:
    tables = dict(zip(("successors", "chances", "rewards"), _in_float64(mdp), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.npz")
        np.savez(path, discount=DISCOUNT, allowed_error=allowed_error, **tables)
        shared = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        subprocess.run(
            [sys.executable, "-m", "benchmarks.mdpax_peer", path], check=True, env=shared
        )
        with np.load(path) as found:
            yield "mdpax", float(found["seconds"]), found["values"]


def _start_value(mdp: tab.SparseMDP) -> Any:
    def of(rewards: Array) -> Array:
        changed = tab.SparseMDP(mdp.successors, mdp.probabilities, rewards, DISCOUNT)
        return tab.solve(changed).start_value

    return jax.value_and_grad(of)(mdp.rewards)


def rows(sizes: tuple[int, ...] = (100_000, 1_000_000)) -> Iterator[Row]:
    for family in (garnet, grid):
        for states in sizes:
            mdp, name = family(states), f"{family.__name__}, {states:,} states"
            timed(lambda x=mdp: tab.solve(x))
            seconds, solution = median_seconds(lambda x=mdp: tab.solve(x))
            values = np.asarray(solution.values)
            allowed = TOLERANCE * float(np.abs(values).max())
            peers = [
                x for x in (_quantecon, _mdpsolver) if importlib.util.find_spec(x.__name__[1:])
            ]
            runs = (run for peer in peers for run in peer(mdp, allowed))
            yield name, seconds, *best_peer(runs, values, 10 * allowed)
            if importlib.util.find_spec("mdpax"):
                yield name, seconds, *best_peer(_mdpax(mdp, allowed), values, 10 * allowed)
            yield f"{name}, with the gradient", jitted_seconds(_start_value, mdp)[0], "", math.nan
