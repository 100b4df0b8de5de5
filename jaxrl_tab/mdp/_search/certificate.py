"""The error bound and the status, from one backup of any values at all.

With d = TV - V, the exact values lie in TV + γ/(1-γ)·[min d, max d] (MacQueen, 1966). A terminal
state counts as one that returns to itself and earns (1-γ) times its value. The residual is taken as
r + γ·Σp(V′-V) - (1-γ)V, whose rounding does not grow with the values, and is widened by a bound on
that rounding before the extremes are taken.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.precision import relative_tolerance, roundoff
from jaxrl_tab._core.reductions import maxima
from jaxrl_tab._core.status import Status
from jaxrl_tab.mdp._search.problem import Estimate, Problem, best_action, over_actions
from jaxrl_tab.mdp.solution import Path
from jaxrl_tab.models.mass import is_unit

STALL_FRACTION = 1e-3
"""A bound that rounding holds above this fraction of the problem's scale is `STALLED`."""


class Backup(NamedTuple):
    """What one pass over the transitions finds out about values V, for each `[S, A]` row."""

    drift: Array
    """Σp(V′-V) with the row normalised."""
    error: Array
    """A bound on the rounding in `drift`, in units of the roundoff."""
    mass: Array
    """Σp, or NaN if an entry is negative."""


def backup_from_sums(drift: Array, spread: Array, count: Array, mass: Array) -> Backup:
    """From Σp(V′-V) and Σp|V′-V| over the row as stored, added in any order."""
    drift /= mass
    count = count.astype(drift.dtype)
    # The second term covers the sum in `mass`, and a GPU's division, which may be 2 ulp off.
    return Backup(drift, (count + 1) * spread + (count + 3) * jnp.abs(drift), mass)


class Direction(NamedTuple):
    """What a method needs for its next step."""

    policy: Array
    residual: Array
    """TV - V, less its value in terminal states, or else its least value."""
    mass: Array


def certify(
    problem: Problem, values: Array, backup: Backup, steps: Array, path: Path
) -> tuple[Estimate, Direction]:
    """Judge `values`. The status is `MAX_STEPS` while more steps could still help."""
    dtype = values.dtype
    unit = 1.01 * roundoff(dtype)  # The margin covers products of two roundings.
    discount, policy, live = problem.discount, problem.policy, problem.live
    leak = (1 - discount) * values[:, None]
    stopped = (1 - discount) * (problem.rewards - values[:, None])
    advantage = jnp.where(live, problem.rewards + (discount * backup.drift - leak), stopped)

    # Each term is scaled before it is added, since a reward may be the most negative float.
    error = unit * (backup.error + 2 * jnp.abs(backup.drift) + 3 * jnp.abs(leak))
    averaging = problem.averaging
    if averaging is not None:
        error += unit * (2 * averaging.terms + 6) * averaging.size
    mixes = policy is not None and jnp.issubdtype(policy.dtype, jnp.floating)
    mixing = 4 + 2 * advantage.shape[1] if mixes else 0  # Roundings in an average over actions.
    error = jnp.where(live, error, 0) + unit * (4 + mixing) * jnp.abs(advantage)
    error = jnp.where(advantage > -jnp.inf, error, 0)

    faulty = (live & ~is_unit(backup.mass)).astype(dtype)
    tables = [advantage, advantage + error, advantage - error]
    if policy is None:
        residual, upper, lower, faulty = maxima([*tables, faulty], 1)
        chosen = best_action(advantage, residual)
    else:
        residual, upper, lower = (over_actions(policy, table) for table in tables)
        faulty, chosen = faulty.max(1), policy
    ended = jnp.where(problem.terminal, residual, -jnp.inf)
    high, low, top, bottom, width, size, peak, trough, fault, ended = maxima(
        [
            upper,
            -lower,
            residual,
            -residual,
            upper - lower,
            jnp.abs(values),
            values + residual,
            -(values + residual),
            faulty,
            ended,
        ],
        0,
    )

    horizon = discount / (1 - discount)
    shift = horizon * (high / 2 - low / 2)
    largest = jnp.maximum(jnp.abs(peak + shift), jnp.abs(shift - trough))
    scale = largest
    if averaging is not None or policy is not None:  # Only then can rewards dwarf the values.
        sizes = jnp.abs(problem.rewards) if averaging is None else averaging.size
        earned = over_actions(chosen, jnp.where(live, sizes, 0))
        scale = jnp.maximum(scale, earned.max(0))
    bound = horizon * (high / 2 + low / 2) + width
    bound += unit * (8 * jnp.abs(shift) + 2 * size + 2 * jnp.maximum(high, low))
    bound += unit * (1 + mixing) * largest
    underflow = (len(values) + 8) * jnp.finfo(dtype).tiny / (1 - discount)
    bound = bound * (1 + 16 * unit) + jnp.where(scale + size > 0, underflow, 0)

    # Updating and centring V each move a residual by up to 2u|V|, and the last step was noisy too.
    at_floor = top / 2 + bottom / 2 <= 4 * unit * size + width / 2
    if problem.tol is None:
        met = bound <= relative_tolerance(dtype) * (largest - bound)
        met |= at_floor & (bound <= STALL_FRACTION * scale)
    else:
        met = bound <= problem.tol
    status = jnp.select(
        [fault > 0, ~jnp.isfinite(bound), met, at_floor],
        [Status.INVALID.value, Status.DIVERGED.value, Status.CONVERGED.value, Status.STALLED.value],
        Status.MAX_STEPS.value,
    )
    estimate = Estimate(
        q_values=jnp.where(live, values[:, None] + advantage + shift, problem.rewards),
        error_bound=jnp.where(jnp.isfinite(bound), bound, jnp.inf),
        steps=steps,
        status=status.astype(jnp.int8),
        path=jnp.full(status.shape, path.value, jnp.int8),
    )
    # After an exact step the residual is least where the action stays. Making it 0 there keeps the
    # next step as small as the true gain. Any other offset would grow by 1/(1-γ), rounding and all.
    offset = jnp.where(ended > -jnp.inf, ended, -bottom)
    return estimate, Direction(chosen, residual - offset, backup.mass)
