"""Value iteration for n players, in which any stage solver takes the place of the maximum."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core import krylov
from jaxrl_tab._core.driver import iterate
from jaxrl_tab._core.implicit import own_value, partial_jvp, with_derivative, zero_tangent
from jaxrl_tab._core.precision import finite, relative_tolerance
from jaxrl_tab._core.status import Status
from jaxrl_tab.games._markov.dynamics import Dynamics
from jaxrl_tab.games._markov.players import Players, checked
from jaxrl_tab.games.solutions import GameSolution
from jaxrl_tab.mdp._dynamics import continuation, final_values
from jaxrl_tab.mdp._search.certificate import unit_error, verdict
from jaxrl_tab.mdp._search.problem import Problem, Settings
from jaxrl_tab.models.normal_form import NormalFormGame
from jaxrl_tab.models.stochastic_games import StochasticGame

StageSolver = Callable[[NormalFormGame], Any]
"""From one game to a result with its `payoffs`, `distribution` and `status`."""

_MOST_STEPS = 1_000_000


class _Step(NamedTuple):
    """One backup."""

    values: Array
    q_values: Array
    distribution: Array
    rounding: Array
    scale: Array
    """The largest value or, since rewards can cancel, the largest mean absolute reward."""
    solved: Array


class _Ending(NamedTuple):
    last: _Step
    error_bound: Array
    steps: Array
    status: Array


def solve_one(
    horizon: int | None, stage: StageSolver, game: StochasticGame, **arrays: Array
) -> GameSolution:
    players = checked(game, horizon, **arrays)
    # About twice the steps that a contraction needs, after those that news takes to spread.
    needed = -2 * jnp.log(relative_tolerance(game.discount.dtype)) / (1 - players.model.discount)
    steps = jnp.minimum(1000 + needed, _MOST_STEPS).astype(jnp.int32)
    settings = Settings(None, None, arrays.get("tol"), arrays.get("max_steps", steps))
    problem = lax.stop_gradient(Problem.of(players.model, settings))
    dynamics = Dynamics.of(problem)
    players, final = players.only_if(dynamics.sound), players.each(final_values)
    dynamics = dynamics._replace(sound=players.model.valid)
    if horizon is None:
        start = arrays.get("init", final)
        start = jnp.where(jnp.isfinite(start).all() & ~problem.terminal[None], start, final)
        end = _fixed_point(stage, players, dynamics, problem, start)
        values = first = end.last.values
    else:
        end = _induct(horizon, stage, players, dynamics, problem, final)
        values = jnp.concatenate([end.last.values, final[None]])
        first = values[0]
    distribution, axes = end.last.distribution, range(-game.num_players, 0)
    status = jnp.where(end.last.solved.all(), Status.CONVERGED.value, Status.STALLED.value)
    status = jnp.where(end.status == Status.CONVERGED.value, status, end.status)
    return GameSolution(
        values=values,
        q_values=end.last.q_values,
        start_value=(players.model.initial[None] * first).sum(1),
        error_bound=lax.stop_gradient(end.error_bound),
        steps=end.steps,
        status=jnp.where(players.model.valid, status, Status.INVALID.value),
        distribution=distribution,
        policies=tuple(distribution.sum([x for x in axes if x != own]) for own in axes),
    )


def _backup(stage: StageSolver, players: Players, dynamics: Dynamics, values: Array) -> _Step:
    def own_q_values(model: Any, values: Array) -> tuple[Array, Array]:
        fixed = lax.stop_gradient(values)
        problem = lax.stop_gradient(Problem.of(model, Settings(None, None, None, jnp.int32(0))))
        advantage, error = dynamics.advantages(problem, fixed)
        quick = jnp.where(model.live, fixed[:, None] + advantage, problem.rewards)
        return with_derivative(quick, model.rewards + continuation(model, values)), error

    def of_state(payoffs: Array, masks: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        result = stage(NormalFormGame(tuple(payoffs), legal=masks))
        return result.payoffs, result.distribution, result.status == Status.CONVERGED.value

    q_values, error = map(players.by_player, players.each(own_q_values, values))
    new, distribution, solved = jax.vmap(of_state, (1, 0), (1, 0, 0))(q_values, players.masks)
    terminal, paid = players.model.terminal, players.by_player(players.payments[0])
    new = jnp.where(terminal[None], players.each(final_values), new)

    def mean(table: Array) -> Array:
        return lax.stop_gradient(distribution[None] * table).reshape(*new.shape, -1).sum(2).max()

    terms = jnp.count_nonzero(distribution.reshape(len(terminal), -1), 1).max().astype(new.dtype)
    rounding = mean(error + (terms + 2) * unit_error(new) * jnp.abs(q_values))
    scale = jnp.maximum(jnp.abs(lax.stop_gradient(new)).max(), mean(jnp.abs(paid)))
    return _Step(new, q_values, distribution, rounding, scale, (solved | terminal).all())


def _induct(
    horizon: int,
    stage: StageSolver,
    players: Players,
    dynamics: Dynamics,
    problem: Problem,
    final: Array,
) -> _Ending:
    def step(carry: tuple[Array, Array], _: None) -> Any:
        now = _backup(stage, players, dynamics, carry[0])
        bound = problem.discount * carry[1] + now.rounding
        return (now.values, bound), (now, bound)

    start = (final, jnp.zeros_like(problem.discount))
    course, bounds = lax.scan(step, start, None, horizon, reverse=True)[1]
    bound, largest = bounds.max(initial=0), jnp.abs(course.values).max(initial=0)
    status = verdict(problem, bound, largest, course.scale.max(initial=0), jnp.bool_(True))
    return _Ending(course, bound, jnp.int32(horizon), status)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _fixed_point(
    stage: StageSolver, players: Players, dynamics: Dynamics, problem: Problem, start: Array
) -> _Ending:
    def measure(values: Array, steps: Array) -> tuple[_Ending, Array]:
        now = _backup(stage, players, dynamics, values.reshape(start.shape))
        change, largest = jnp.abs(now.values.ravel() - values).max(), jnp.abs(now.values).max()
        bound = (problem.discount * change + now.rounding) / (1 - problem.discount)
        status = verdict(problem, bound, largest, now.scale, change <= now.rounding)
        return _Ending(now, bound, steps, status), now.values.ravel()

    def proceed(ending: _Ending, *_: object) -> Array:
        running = (ending.status == Status.MAX_STEPS.value) & players.model.valid
        return running & (ending.steps < problem.max_steps)

    shapes = jax.eval_shape(measure, start.ravel(), jnp.int32(0))[0]
    blank = jax.tree.map(lambda x: jnp.zeros_like(start, x.dtype, x.shape), shapes)
    return iterate(measure, proceed, lambda _, new, __: new, start.ravel(), blank)[1]


@functools.partial(_fixed_point.defjvp, symbolic_zeros=True)
def _(stage: StageSolver, primals: Any, tangents: Any) -> tuple[_Ending, _Ending]:
    """V = F(θ, V), so (I - ∂F/∂V)·dV = ∂F/∂θ·dθ. The equilibria move too, unlike in an MDP."""
    end, (players, dynamics, *_) = own_value(_fixed_point, primals, stage), primals
    values = finite(end.last.values)

    def backup(players: Players, values: Array) -> tuple[Array, ...]:
        return _backup(stage, players, dynamics, values)[:3]

    direct = partial_jvp(lambda x: backup(x, values), players, tangents[0])
    indirect = jax.linearize(lambda x: backup(players, x), values)[1]
    d_values = lax.custom_linear_solve(lambda x: x - indirect(x)[0], direct[0], _invert, _invert)
    d_tables = jax.tree.map(jnp.add, direct[1:], indirect(d_values)[1:])
    still = jax.tree.map(zero_tangent, end)
    d_last = still.last._replace(values=d_values, q_values=d_tables[0], distribution=d_tables[1])
    return end, still._replace(last=d_last)


def _invert(system: Callable[[Array], Array], vector: Array) -> Array:
    """NaN if the fixed point repels, so that sweeps cannot solve the system."""

    def apply(x: Array) -> Array:
        return x - system(x.reshape(vector.shape)).ravel()

    accuracy = relative_tolerance(vector.dtype)
    x = krylov.solve(apply, vector.ravel(), accuracy / 100).reshape(vector.shape)
    return jnp.where(jnp.abs(system(x) - vector).max() <= accuracy * jnp.abs(x).max(), x, jnp.nan)
