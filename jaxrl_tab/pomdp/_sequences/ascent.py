"""The loop of expectation–maximisation, and the regression for the rewards."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import xlogy

from jaxrl_tab._core.driver import select
from jaxrl_tab._core.precision import contract
from jaxrl_tab._core.status import Status
from jaxrl_tab._core.whole_batch import call_on_whole_batch
from jaxrl_tab.pomdp._sequences import passes
from jaxrl_tab.pomdp._sequences.data import Counts, Mode, Model, Sequences, live_steps, status_of
from jaxrl_tab.pomdp._sequences.groups import merged, over_models

_OUTCOMES = (2, 1, 0)
"""For each table of `Counts`, the axis along which it is a distribution."""


class Problem(NamedTuple):
    parameters: Counts
    prior: Counts
    data: Sequences
    rewards: Any
    """`[N, T]`, or None."""
    tol: Array


class Summit(NamedTuple):
    parameters: Counts
    rewards: Array | None
    log_likelihood: Array
    history: Array
    steps: Array
    status: Array


@dataclasses.dataclass(frozen=True)
class Settings:
    learned: tuple[bool, ...]
    """For each table."""
    max_steps: int

    def __call__(self, problems: Problem, batch: tuple[int, ...], platform: str) -> Summit:
        """A CPU takes the restarts in turn, so each stops when it is done."""
        problems = jax.tree.map(lambda x: merged(x, batch, range(len(batch))), problems)
        mode, data = Mode(platform), problems.data
        scratch = 16 * data.actions[0].size * data.start.shape[-1]
        size = 1 if platform == "cpu" else max(1, passes.budget(mode) // scratch)
        summits = over_models(lambda x, how: _climb(self, x, how), problems, mode, size)
        return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), summits)


def climb(settings: Settings, problem: Problem) -> Summit:
    parameters = problem.parameters
    like = Summit(
        parameters,
        None if problem.rewards is None else parameters.transitions[..., 0].T,
        parameters.initial[0],
        jnp.zeros(settings.max_steps + 1, parameters.initial.dtype),
        jnp.int32(0),
        jnp.int8(0),
    )
    return call_on_whole_batch(settings, problem, like)


def _posed(parameters: Counts, data: Sequences) -> tuple[Model, Sequences]:
    start = jnp.tile(parameters.initial[None], (len(data.actions), 1))
    data = data._replace(start=start, underflow=jnp.zeros_like(start, jnp.int32))
    return Model(*parameters[:2]), data


def _maximise(old: Array, counts: Array, axis: int) -> Array:
    """The M-step for one table.

    A positive entry stays above √tiny, which is far too little to change a sum. So EM never rules
    out by underflow what it might have to bring back, and stays on the quick path.
    """
    total, least = counts.sum(axis, keepdims=True), jnp.finfo(old.dtype).tiny ** 0.5
    new = jnp.maximum(counts / total, jnp.minimum(old, least))
    return jnp.where(total > least, new, old)


def _climb(settings: Settings, problem: Problem, mode: Mode) -> Summit:
    prior = [x * learned for x, learned in zip(problem.prior, settings.learned, strict=True)]
    enough = problem.tol * problem.data.lengths.sum(dtype=problem.tol.dtype)

    def one_round(carry: Any) -> Any:
        """Score the proposal, keep it unless rounding made it worse, and propose the next."""
        proposal, best, history, _ = carry
        counts, logs = passes.count(*_posed(proposal, problem.data), mode)
        objective = logs.sum() + sum(
            xlogy(x, y).sum() for x, y in zip(prior, proposal, strict=True)
        )
        previous, steps = best[2], best[3] + 1
        best = select(
            (steps == 0) | (objective >= previous), (proposal, logs.sum(), objective, steps), best
        )
        tables = zip(proposal, counts, prior, _OUTCOMES, settings.learned, strict=True)
        proposal = Counts(
            *(_maximise(x, n + k, axis) if learned else x for x, n, k, axis, learned in tables)
        )
        rising = (steps == 0) | (objective - previous > enough)
        return proposal, best, history.at[steps].set(best[2]), rising

    def proceed(carry: Any) -> Array:
        return carry[3] & (carry[1][3] < settings.max_steps)

    zero = jnp.zeros((), problem.parameters.initial.dtype)
    history = jnp.zeros(settings.max_steps + 1, zero.dtype)
    start = problem.parameters, (problem.parameters, zero, zero, jnp.int32(-1)), history, True
    _, (parameters, log, objective, steps), history, rising = lax.while_loop(
        proceed, one_round, start
    )
    history = jnp.where(jnp.arange(len(history)) > steps, objective, history)
    status = jnp.maximum(status_of(log), jnp.int8(rising) * Status.MAX_STEPS.value)
    rewards = None if problem.rewards is None else _regress(parameters, problem, mode)
    return Summit(parameters, rewards, log, history, steps, status)


def _regress(parameters: Counts, problem: Problem, mode: Mode) -> Array:
    """`[S, A]` least squares on E[rₜ | the sequence] = Σₛ P(sₜ = s | the sequence)·R(s, aₜ).

    An average weighted by the beliefs would blur the rewards of states that are hard to tell apart.
    A slight ridge gives the action's mean where the data say nothing, and 0 for an untried action.
    """
    model, data = _posed(parameters, problem.data)
    beliefs = passes.infer("smooth", model, data, mode).beliefs[:, :-1]
    live = live_steps(data.actions.shape[1], data.lengths)

    def of_action(action: Array) -> Array:
        own = live & (data.actions == action)
        mean = jnp.where(own, problem.rewards, 0).sum() / jnp.maximum(own.sum(), 1).astype(
            beliefs.dtype
        )
        features = jnp.where(own[..., None], beliefs, 0)
        gram = contract("nts,ntu->su", features, features)
        moments = contract("nts,nt->s", features, jnp.where(own, problem.rewards - mean, 0))
        ridge = 1e-4 * (1 + jnp.diag(gram))
        return mean + jnp.linalg.solve(gram + jnp.diag(ridge), moments)

    return lax.map(of_action, jnp.arange(len(model.transitions), dtype=jnp.int32)).T
