"""Methods that work on the full table of transitions."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core import reductions, resolvent
from jaxrl_tab._core.precision import contract
from jaxrl_tab.mdp._search.certificate import Backup, Direction, backup_from_sums
from jaxrl_tab.mdp._search.descent import descend, untried, with_opening_guess
from jaxrl_tab.mdp._search.problem import Estimate, Problem, over_actions
from jaxrl_tab.mdp.solution import Path

_SQUARING_STEPS = 40


def _moves(transitions: Array, values: Array) -> tuple[Array, Array]:
    moves = transitions * (values[None, None, :] - values[:, None, None])
    return moves, jnp.abs(moves)


def _census(transitions: Array) -> tuple[Array, Array]:
    return (transitions != 0).astype(transitions.dtype), jnp.where(
        transitions < 0, jnp.nan, transitions
    )


def backups(transitions: Array) -> Callable[[Array], Backup]:
    """Backups with the tightest rounding bound, after one pass to count and add up the rows."""
    census = reductions.sums(_census(transitions), 2)
    return lambda values: backup_from_sums(
        *reductions.sums(_moves(transitions, values), 2), *census
    )


def back_up_in_one_pass(transitions: Array, values: Array) -> Backup:
    """As `backups`, for a few sweeps on an accelerator, where only the reads take time."""
    return backup_from_sums(
        *reductions.sums((*_moves(transitions, values), *_census(transitions)), 2)
    )


def back_up_by_product(transitions: Array, nonnegative: Array, values: Array) -> Backup:
    """One matrix product: faster on a CPU or a shared table, and nearly as tight on full rows."""
    states = len(values)
    values -= values.mean()
    columns = jnp.stack([values, jnp.abs(values), jnp.ones_like(values)])
    total, spread, mass = jnp.unstack(contract("sat,kt->sak", transitions, columns), axis=-1)
    expected = total / mass
    drift = expected - values[:, None]
    error = (states + 1) * spread + (states + 4) * jnp.abs(expected) + 2 * jnp.abs(drift)
    return Backup(drift, error, jnp.full_like(mass, states), jnp.where(nonnegative, mass, jnp.nan))


def chain(transitions: Array, policy: Array, terminal: Array, mass: Array | None = None) -> Array:
    """A policy's `[S, S]` matrix, with normalised rows, and zero rows in terminal states."""
    if jnp.issubdtype(policy.dtype, jnp.integer):
        rows = resolvent.look_up(transitions, (jnp.arange(len(policy), dtype=policy.dtype), policy))
        return jnp.where(terminal[:, None], 0, rows / rows.sum(1, keepdims=True))
    weights = policy / (transitions.sum(2) if mass is None else mass)
    used = (policy > 0) & ~terminal[:, None]

    def share(action: int | slice) -> Array:
        factor, wanted = weights[:, :, None][:, action], used[:, :, None][:, action]
        return jnp.where(wanted, factor * transitions[:, action], 0)

    # Spelled out, the sum fuses with its terms on a CPU.
    actions = policy.shape[1]
    return (
        functools.reduce(lax.add, map(share, range(actions)))
        if actions <= 32
        else share(slice(None)).sum(1)
    )


def _chain(problem: Problem, direction: Direction) -> Array:
    return chain(problem.transitions, direction.policy, problem.terminal, direction.mass)


def opening_sweeps(problem: Problem, earlier: Estimate, *, by_product: bool) -> Estimate:
    """Value iteration for as long as it converges fast enough to beat a linear solve."""
    transitions = problem.transitions
    slowest_factor = 0.5 if len(transitions) < 128 else 0.8
    if by_product:
        backup = functools.partial(back_up_by_product, transitions, transitions.min(2) >= 0)
    else:
        backup = functools.partial(back_up_in_one_pass, transitions)

    def patience(rounds: Array, factor: Array) -> Array:
        return (rounds == 0) | (factor < slowest_factor)

    def drift(values: Array) -> Array:
        return contract("sat,t->sa", transitions, values) - values[:, None]

    return descend(
        with_opening_guess(
            problem, drift, lambda *progress: untried(earlier) & patience(*progress)
        ),
        earlier,
        backup,
        lambda direction, _: direction.residual,
        path=Path.DENSE_SWEEPS,
        patience=patience,
        tight=not by_product,
    )


def sweep(problem: Problem, earlier: Estimate, *, sweeps: int) -> Estimate:
    """Modified policy iteration, which is value iteration at one sweep for each step."""

    def correct(direction: Direction, _: Array) -> Array:
        residual = direction.residual
        if sweeps == 1:
            return residual
        matrix = problem.discount * _chain(problem, direction)
        return lax.fori_loop(
            1, sweeps, lambda _, x: residual + resolvent.multiply(matrix, x, False), residual
        )

    return descend(problem, earlier, backups(problem.transitions), correct, path=Path.DENSE_SWEEPS)


def newton(problem: Problem, earlier: Estimate, *, by_squaring: bool) -> Estimate:
    """Policy iteration. Steps `by_squaring` are inexact, so exact ones take over if they linger."""

    def correct(direction: Direction, rounds: Array) -> Array:
        system = (_chain(problem, direction), problem.discount, direction.residual)
        exact = functools.partial(resolvent.by_factoring, transposed=False)
        if not by_squaring:
            return exact(*system)
        inexact = functools.partial(resolvent.by_squaring, transposed=False)
        return lax.cond(rounds < _SQUARING_STEPS, inexact, exact, *system)

    reached = over_actions(problem.policy, earlier.q_values)
    if problem.start is not None:
        reached = jnp.where(earlier.error_bound < jnp.inf, reached, problem.start)
    problem = problem._replace(start=reached)
    return descend(problem, earlier, backups(problem.transitions), correct, path=Path.NEWTON)
