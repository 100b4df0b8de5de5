"""Matrix games and zero-sum stochastic games.

On a CPU the peers are loops compiled with Numba around QuantEcon's `minmax`, in float64. On an
accelerator the peer is a plain simplex method under `vmap`.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jaxrl_tab as tab
from benchmarks.peers import ABSENT, TOLERANCE
from benchmarks.timing import Row, best_peer, jitted_seconds, median_seconds

_PEER_GAMES = 64
"""A peer loops over stochastic games, so it is timed on this many and scaled up to the batch."""


def rows() -> Iterator[Row]:
    yield from matrix_rows()
    yield from stochastic_rows()


def _plain_simplex(payoffs: Array) -> Array:
    """Dantzig's rule on the full tableau, for payoffs from 0 to 1."""
    m, n = payoffs.shape
    top = jnp.hstack([payoffs + 1, jnp.eye(m), jnp.ones((m, 1))])
    start = jnp.vstack([top, jnp.pad(-jnp.ones((1, n)), ((0, 0), (0, m + 1)))])

    def pivot(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        table, steps = carry
        column = table[:, table[-1, :-1].argmin()]
        row = jnp.where(column[:-1] > 1e-6, table[:-1, -1] / column[:-1], jnp.inf).argmin()
        new = table[row] / column[row]
        return (table - column[:, None] * new[None]).at[row].set(new), steps + 1

    def improves(carry: tuple[Array, Array]) -> Array:
        return (carry[0][-1, :-1].min() < -1e-6) & (carry[1] < 20 * n)

    return 1 / lax.while_loop(improves, pivot, (start, 0))[0][-1, -1] - 1


def _value_sum(payoffs: Array) -> Array:
    return tab.games.minimax(payoffs).value.sum()


def matrix_rows(shapes: Any = ((4, 4), (5, 7), (16, 16), (64, 64), (256, 256))) -> Iterator[Row]:
    on_cpu = jax.default_backend() == "cpu"
    for shape in shapes:
        batch = max(16, (2**20 if on_cpu else 2**26) // math.prod(shape))
        payoffs = jax.random.uniform(jax.random.key(0), (batch, *shape))
        seconds, found = jitted_seconds(tab.games.minimax, payoffs)
        if not found.converged.all():
            raise AssertionError(f"some games of shape {shape} are unsolved")
        runs = []
        if not on_cpu:
            runs = [("vmapped simplex", *jitted_seconds(jax.vmap(_plain_simplex), payoffs))]
        elif "quantecon" not in ABSENT:
            from benchmarks.shapley_peer import matrix_values

            peer = functools.partial(matrix_values, np.asarray(payoffs, float))
            matrix_values(np.ones((1, 1, 1)))
            runs = [("QuantEcon", *median_seconds(peer))]
        name = f"minimax, {batch:,} × {shape[0]}×{shape[1]}"
        yield name, seconds, *best_peer(runs, found.value, 1e-3)
        yield f"{name}, gradient", jitted_seconds(jax.grad(_value_sum), payoffs)[0], "", math.nan


def _games(discount: float) -> Iterator[tuple[str, tab.ZeroSumGame]]:
    yield "soccer", tab.problems.soccer(discount=discount)
    for label, branching in (("3 successors", 3), ("full rows", 32)):
        options = {"states": 32, "actions": (4, 4), "batch": 1000, "discount": discount}
        games = tab.problems.random_zero_sum_game(jax.random.key(0), branching=branching, **options)
        yield f"1,000 × 32 states × 4×4, {label}", games


def _start_sum(game: tab.ZeroSumGame, rewards: Array) -> Array:
    changed = tab.ZeroSumGame(game.transitions, rewards, game.discount, terminal=game.terminal)
    return tab.solve(changed).start_value.sum()


def stochastic_rows(discounts: Any = (0.9, 0.99), gradients: bool = True) -> Iterator[Row]:
    for discount in discounts:
        for label, games in _games(discount):
            seconds, solution = jitted_seconds(tab.solve, games)
            if not solution.converged.all():
                raise AssertionError(f"{label} is unsolved")
            values, name = solution.values.reshape(-1, games.num_states), f"{label}, {discount}"
            allowed = 3 * max(TOLERANCE * np.abs(values).max(), solution.error_bound.max())
            for kind, runs in _shapley_loops(games, discount):
                yield f"{name}, against the {kind}", seconds, *best_peer(runs, values, allowed)
            if "quantecon" in ABSENT:
                yield name, seconds, "", math.nan
            if gradients:
                gradient = jax.grad(_start_sum, 1)
                seconds = jitted_seconds(gradient, games, games.rewards)[0]
                yield f"{name}, gradient", seconds, "", math.nan


def _shapley_loops(games: tab.ZeroSumGame, discount: float) -> Iterator[tuple[str, list[Any]]]:
    """The textbook loop, and the same with the span rule on dense or on compressed rows."""
    if "quantecon" in ABSENT:
        return
    from benchmarks.shapley_peer import shapley

    count, shape = math.prod(games.batch_shape), games.transitions.shape[-4:]
    transitions = np.array(games.transitions.reshape(count, *shape)[:_PEER_GAMES], float)
    rewards = np.array(games.rewards.reshape(count, *shape[:-1])[:_PEER_GAMES], float)

    def run(name: str, by_span: bool, sparse: bool) -> tuple[str, float, np.ndarray]:
        shapley(np.ones((1,) * 5), np.ones((1,) * 4), 0.5, TOLERANCE, by_span, sparse)
        arguments = (transitions, rewards, discount, TOLERANCE, by_span, sparse)
        seconds, values = median_seconds(lambda: shapley(*arguments))
        return name, seconds * count / len(values), values

    yield "textbook loop", [run("Shapley", False, False)]
    yield "tuned loop", [run("span rule", True, False), run("span rule, sparse", True, True)]
