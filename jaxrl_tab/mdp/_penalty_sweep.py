"""Follow an arm's optimal policy as the penalty on acting rises from -∞ to +∞.

What a state gains by switching its action is linear in the penalty λ while the policy stays the
same. So the next switch is the first root, and it changes the tableau by one pivot.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.elimination import Pivot, first_largest, inverse_factors
from jaxrl_tab._core.precision import contract, roundoff
from jaxrl_tab._core.status import Status
from jaxrl_tab.mdp._dynamics import dense_transitions
from jaxrl_tab.models.validation import Prepared

PASSIVE, ACTIVE = 0, 1
_LIBRARY_STATES = 256
"""From this size, a blocked factorisation is faster than one pivot at a time."""
_STALL_ERROR = 2e-3
"""The estimated relative error in an index above which the arm is `STALLED`."""


def has_choice(model: Prepared) -> Array:
    return model.legal.all(1) | model.terminal


def opening_table(model: Prepared) -> Array:
    """The `[S, S + 2]` tableau of the policy π that acts wherever it can.

    With A = I - γP, its columns are -A₀·A_π⁻¹, and then the reward and the number of activations
    that each state would gain by resting once. A terminal state returns to itself either way.
    """
    ended = model.terminal[:, None]
    identity = jnp.eye(len(ended), dtype=model.rewards.dtype)
    onward = model.discounts[..., None] * dense_transitions(model)
    systems = (jnp.where(ended, 1 - model.discount, 1) * identity)[:, None] - onward
    rewards = jnp.where(ended, (1 - model.discount) * model.rewards, model.rewards)
    payoffs = jnp.stack([rewards, jnp.zeros_like(rewards).at[:, ACTIVE].set(1)], 2)
    acts = model.legal[:, ACTIVE, None] | ended
    system, payoff = (jnp.where(acts, x[:, ACTIVE], x[:, PASSIVE]) for x in (systems, payoffs))
    if len(system) < _LIBRARY_STATES:
        lower, upper = inverse_factors(system)
        table = -contract("ij,jk,kl->il", systems[:, PASSIVE], upper, lower)
    else:
        table = -jnp.linalg.solve(system.T, systems[:, PASSIVE].T).T
    return jnp.concatenate([table, payoffs[:, PASSIVE] + contract("st,tk->sk", table, payoff)], 1)


class Switches(NamedTuple):
    penalties: Array
    """`[S]` the penalty at which each state last switched."""
    times: Array
    """`[S]` the step at which it did."""
    indexable: Array
    status: Array


class _Sweep(NamedTuple):
    table: Array
    growth: Array
    """`[S]` the largest entry that each row has held, which magnifies its rounding."""
    penalty: Array
    active: Array
    settled: Array
    """`[S]` whether resting has been strictly better at some penalty so far."""
    penalties: Array
    times: Array
    magnification: Array
    """The most that rounding has been magnified in a penalty."""
    indexable: Array
    running: Array
    step: Array


class _Gains(NamedTuple):
    """Switching a state's action gains reward - λ·work."""

    reward: Array
    work: Array
    noise: Array
    """The rounding in `work`. That in `reward` is `reward_size` times as large."""
    reward_size: Array

    def sign_at(self, penalty: Array) -> Array:
        """1 where switching is better beyond doubt, -1 where it is worse, and otherwise 0."""
        flat = jnp.abs(self.work) <= self.noise
        at_limit = jnp.isinf(penalty)
        finite_penalty = jnp.where(at_limit, 0, penalty)
        gain = self.reward - finite_penalty * self.work
        clear = jnp.abs(gain) > self.noise * (self.reward_size + jnp.abs(finite_penalty))
        return jnp.sign(jnp.where(at_limit & ~flat, -penalty * self.work, clear * gain))


def sweep(model: Prepared) -> Switches:
    table, choice = opening_table(model), has_choice(model)
    horizon = 1 / (1 - jnp.maximum(model.discounts.max(), model.discount))
    unit = roundoff(table.dtype) * horizon
    reward_size = jnp.abs(model.rewards).max()
    # Each state switches once, unless states that tie are taken in an order that must be undone.
    most_steps = 8 * len(table) + 8

    def gains_in(table: Array, growth: Array) -> _Gains:
        # The barrier lets the pivot overwrite the table.
        reward, work = lax.optimization_barrier((table[:, -2], table[:, -1]))
        return _Gains(reward, work, 4 * unit * growth, reward_size)

    def switch_one(last: _Sweep) -> _Sweep:
        gains, resting = gains_in(last.table, last.growth), choice & ~last.active
        roots = jnp.maximum(gains.reward / gains.work, last.penalty)
        roots = jnp.where(gains.work < 0, roots, jnp.inf)
        upcoming = jnp.where(last.active, roots, jnp.inf).min()
        returning = resting & (gains.work < 0) & (gains.sign_at(upcoming) > 0)
        roots = jnp.where(jnp.where(returning.any(), returning, last.active), roots, jnp.inf)
        state = first_largest(-roots)
        penalty, found = roots[state], roots[state] < jnp.inf

        # The resting set must never lose a state, and must end with all of them.
        broken = jnp.where(found, last.settled[state], last.active.any())
        running = last.running & found & ~broken
        pivot = Pivot.at(last.table, state, state, running)
        added = jnp.abs(jnp.where(pivot.in_row, 1, pivot.multiples))
        added *= jnp.abs(pivot.new_row[:-2]).max()
        magnification = jnp.clip(last.growth / jnp.abs(gains.work), 1, horizon)[state]
        return _Sweep(
            table=pivot.apply(last.table),
            growth=jnp.maximum(last.growth, added),
            penalty=penalty,
            active=last.active ^ pivot.in_row,
            settled=last.settled | (resting & (gains.sign_at(penalty) < 0)),
            penalties=jnp.where(pivot.in_row, penalty, last.penalties),
            times=jnp.where(pivot.in_row, last.step, last.times),
            magnification=jnp.maximum(
                last.magnification, jnp.where(last.running & found, magnification, 1)
            ),
            indexable=last.indexable & ~(last.running & broken),
            running=running,
            step=last.step + 1,
        )

    growth, lowest = jnp.maximum(jnp.abs(table[:, :-2]).max(1), 1), jnp.full_like(unit, -jnp.inf)
    # It must also start empty, which only masks and continuations can prevent.
    eager = ~(choice & (gains_in(table, growth).sign_at(lowest) > 0)).any()
    start = _Sweep(
        table=table,
        growth=growth,
        penalty=lowest,
        active=choice,
        settled=jnp.zeros_like(choice),
        penalties=jnp.zeros_like(growth),
        times=jnp.full(len(table), most_steps, jnp.int32),
        magnification=jnp.ones_like(unit),
        indexable=eager,
        running=eager,
        step=jnp.int32(0),
    )
    end = lax.while_loop(lambda x: anywhere(x.running) & (x.step < most_steps), switch_one, start)
    status = jnp.select(
        [~jnp.isfinite(end.table).all(), end.running | (unit * end.magnification > _STALL_ERROR)],
        [Status.DIVERGED.value, Status.STALLED.value],
        Status.CONVERGED.value,
    )
    return Switches(end.penalties, end.times, end.indexable & ~end.running, status.astype(jnp.int8))
