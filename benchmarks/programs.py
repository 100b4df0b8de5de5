"""Linear programs against HiGHS, and Whittle indices against markovianbandit.

We run in float32, and the peers in float64.
"""

import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import jaxrl_tab as tab
from benchmarks.timing import Row, median_seconds
from jaxrl_tab._core.simplex import Program, maximise

_DISCOUNT = 0.99
_PEER_PROBLEMS = 16
"""A peer loops over its problems, so it is timed on this many and scaled up to the batch."""


def rows() -> Iterator[Row]:
    """`(name, our seconds, peer, peer's seconds)` for each batch. Answers must agree."""
    for batch, size in ((4096, 8), (256, 32), (32, 128)):
        yield _dense_programs(batch, size)
    for batch, states in ((1024, 16), (128, 64), (8, 256)):
        yield _linear_programs(batch, states)
        yield _constrained(batch, states)
    if importlib.util.find_spec("markovianbandit"):
        for batch, states in ((4096, 10), (256, 50), (16, 200), (1, 1000)):
            yield _whittle(batch, states)


def _compare(name: str, ours: Callable[[], Any], peer: str, solve: Callable[[int], Any]) -> Row:
    ours()  # Compiles.
    seconds, answers = median_seconds(ours)
    count = min(len(answers), _PEER_PROBLEMS)
    solve(0)
    peer_seconds, expected = median_seconds(lambda: [solve(i) for i in range(count)])
    if not np.isfinite(answers).all():
        raise AssertionError(f"{name} has unsolved problems")
    np.testing.assert_allclose(answers[:count], expected, rtol=1e-3, atol=1e-3, err_msg=name)
    return name, seconds, peer, peer_seconds * len(answers) / count


def _dense_programs(batch: int, size: int) -> Row:
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(batch, size, size)).astype(np.float32)
    point, room, dual, price = rng.random((4, batch, size), np.float32)
    limits = np.einsum("bmn,bn->bm", matrix, point) + room
    gains = np.einsum("bmn,bm->bn", matrix, dual) - price
    programs, solve = jax.device_put(Program(gains, matrix, limits)), jax.jit(jax.vmap(maximise))
    return _compare(
        f"simplex/{batch}x{size}x{size}",
        lambda: solve(programs).objective,
        "HiGHS",
        lambda i: -linprog(-gains[i], matrix[i], limits[i]).fun,
    )


def _garnets(batch: int, states: int) -> tuple[tab.MDP, np.ndarray, list[Any]]:
    """The models, and for HiGHS their rewards and sparse balance equations."""
    key = jax.random.key(0)
    mdps = tab.problems.garnet(key, states=states, actions=4, batch=batch, discount=_DISCOUNT)
    tables = np.asarray(mdps.transitions[:_PEER_PROBLEMS], float)
    balances = np.eye(states)[:, None] - _DISCOUNT * tables
    matrices = [sparse.csc_array(x.reshape(-1, states).T) for x in balances]
    return mdps, np.asarray(mdps.rewards, float).reshape(batch, -1), matrices


def _linear_programs(batch: int, states: int) -> Row:
    mdps, rewards, balances = _garnets(batch, states)
    return _compare(
        f"linear_program/{batch}x{states}",
        lambda: tab.mdp.linear_program(mdps).values,
        "HiGHS",
        lambda i: -linprog(-rewards[i], A_eq=balances[i], b_eq=np.ones(states)).eqlin.marginals,
    )


def _constrained(batch: int, states: int) -> Row:
    mdps, rewards, balances = _garnets(batch, states)
    costs = np.random.default_rng(0).random((batch, states, 4, 2), np.float32)
    costs[:, :, 0] /= 2.5  # So that the limits can be met.
    limits, start = np.full(2, 0.4 / (1 - _DISCOUNT), np.float32), np.full(states, 1 / states)
    arrays = jax.device_put((costs, limits))
    return _compare(
        f"constrained/{batch}x{states}",
        lambda: tab.mdp.constrained(mdps, *arrays).start_value,
        "HiGHS",
        lambda i: -linprog(-rewards[i], costs[i].reshape(-1, 2).T, limits, balances[i], start).fun,
    )


def _whittle(batch: int, states: int) -> Row:
    from markovianbandit import restless_bandit_from_P0P1_R0R1

    rng = np.random.default_rng(0)
    tables, rewards = (
        rng.dirichlet(np.ones(states), (batch, 2, states)),
        rng.random((batch, 2, states)),
    )
    arms = tab.MDP(
        tables.swapaxes(1, 2).astype(np.float32),
        rewards.swapaxes(1, 2).astype(np.float32),
        _DISCOUNT,
    )

    def peer(i: int) -> np.ndarray:
        arm = restless_bandit_from_P0P1_R0R1(*tables[i], *rewards[i])
        return arm.whittle_indices(discount=_DISCOUNT)

    name = f"whittle/{batch}x{states}"
    return _compare(name, lambda: tab.mdp.whittle_indices(arms).indices, "markovianbandit", peer)
