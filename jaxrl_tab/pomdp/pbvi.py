"""Point-based value iteration of fixed shape."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.driver import select
from jaxrl_tab._core.implicit import with_derivative
from jaxrl_tab._core.in_chunks import in_chunks
from jaxrl_tab._core.precision import contract, relative_tolerance
from jaxrl_tab._core.status import Status
from jaxrl_tab.models.faults import Fault, distribution_faults
from jaxrl_tab.models.pomdp import POMDP
from jaxrl_tab.models.tasks import Given, Task, run
from jaxrl_tab.pomdp import _informed
from jaxrl_tab.pomdp._arguments import checked_count
from jaxrl_tab.pomdp._points import spread_out, successors
from jaxrl_tab.pomdp._sweeps import (
    at_start,
    checked_steps,
    discounted,
    horizon_rules,
    remainder,
    rounding,
    rounding_rate,
)
from jaxrl_tab.pomdp._tables import Tables, normalised, tables
from jaxrl_tab.pomdp.policies import Solution

_CHEAP_SWEEPS = 16
_BLUR = 1e-6
"""Added to a belief, so that an observation that is impossible there still has a best plan."""
_MOST_SCORES = 2**30
_AXES = ("belief", "S")


def point_based(
    pomdp: POMDP,
    beliefs: ArrayLike | None = None,
    *,
    points: int = 32,
    horizon: int | None = None,
    max_steps: int = 200,
) -> Solution:
    """Keep one plan for each of N beliefs, and back them all up until none improves.

    α_b = r(·,a) + γ·Pₐ·Σ_z O(z|a,·)·α_{b′}, where a is the best action at b, and α_{b′} the best
    vector after a and z (Pineau, Gordon and Thrun, 2003). Without a horizon each step also runs the
    new plans as a controller for a few sweeps, which needs no search.

    Args:
        pomdp: One model or a batch.
        beliefs: `[..., N, S]` where to plan. By default they spread out from the initial belief.
        points: N, if `beliefs` are not given. A step costs N²·S·A·Z.
        horizon: The number of steps. Without one the discount must be below 1.
        max_steps: The most backups without a horizon. A gradient stores the vectors of each.

    Returns:
        A `Solution` whose upper bound is the fast informed one. `CONVERGED` means that these
        beliefs can give no more, not that the gap is closed. Both bounds are differentiable.

    Example:
        >>> print(f"{tab.pomdp.point_based(tab.problems.tiger()).lower_bound:.2f}")
        19.37
    """
    horizon = checked_steps(pomdp, horizon)
    points, max_steps = checked_count("points", points, 1), checked_count("max_steps", max_steps, 1)
    size = points if beliefs is None else max(jnp.shape(jnp.asarray(beliefs))[-2:-1], default=1)
    if (
        size * max(size, pomdp.num_states) * pomdp.num_actions * pomdp.num_observations
        > _MOST_SCORES
    ):
        raise ValueError(
            f"{size} beliefs need more than 2³⁰ scores a step; use fewer, or tab.solve"
        )
    task = Task(_solve_one, (horizon, points, max_steps), _rules, cleans_inputs=True)
    return run(task, pomdp=pomdp, beliefs=Given(beliefs, _AXES))


def _rules(*options: Any, pomdp: POMDP, beliefs: Array | None = None) -> list[Fault]:
    own = [] if beliefs is None else distribution_faults("a belief", beliefs, _AXES)
    return [*horizon_rules(*options, pomdp=pomdp), *own]


class _Plans(NamedTuple):
    vectors: Array
    actions: Array
    steps: Array
    settled: Array


class _Backups:
    def __init__(self, model: Tables, beliefs: Array) -> None:
        self.model, self.beliefs, self.rate = model, beliefs, rounding_rate(model)
        self.joint = lax.stop_gradient(successors(model, beliefs + _BLUR / beliefs.shape[1]))

    def choose(self, vectors: Array) -> tuple[Array, Array]:
        """`[N]` the best actions, and `[N, Z]` the best vector after each observation."""
        scores = contract("ms,snaz->mnaz", lax.stop_gradient(vectors), self.joint)
        best = scores.max(0)
        now = contract("ns,sa->na", self.beliefs, self.model.rewards)
        actions = (now + self.model.discount * best.sum(2)).argmax(1).astype(jnp.int32)
        index = lax.broadcasted_iota(jnp.int32, scores.shape, 0)
        links = jnp.where(scores < best[None], len(vectors) - 1, index).min(0)
        return actions, jnp.take_along_axis(links, actions[:, None, None], 1)[:, 0]

    def apply(self, actions: Array, links: Array, vectors: Array) -> Array:
        """The values of those plans, rounded down."""
        model = self.model
        arrived = (model.observations.mT[actions] * vectors[links]).sum(1)
        taken = jax.nn.one_hot(actions, model.rewards.shape[1], dtype=vectors.dtype)
        later = contract("nat,sat->ns", taken[:, :, None] * arrived[:, None], model.transitions)
        rewards = model.rewards.T[actions]
        return rewards + model.discount * later - rounding(self.rate, rewards, vectors)

    def looped(self, actions: Array, links: Array, vectors: Array) -> tuple[Array, Array]:
        """Sweep as a controller. Its values are at least the vectors plus the number."""
        old = lax.fori_loop(1, _CHEAP_SWEEPS, lambda _, x: self.apply(actions, links, x), vectors)
        new = self.apply(actions, links, old)
        return new, remainder(self.model, new - old)[0]

    def improve(self, plans: _Plans) -> _Plans:
        actions, links = self.choose(plans.vectors)
        backed = self.apply(actions, links, plans.vectors)
        looped, rest = self.looped(actions, links, backed)
        every = jnp.concatenate([looped + jnp.maximum(rest, 0), backed, plans.vectors])
        values = contract("ms,ns->mn", every, self.beliefs)
        kept, gain = values.argmax(0), (values.max(0) - values[-len(backed) :].max(0)).max()
        share = jnp.maximum(relative_tolerance(gain.dtype) * (1 - self.model.discount), self.rate)
        actions = jnp.concatenate([actions, actions, plans.actions])[kept]
        settled = ~(gain > share * jnp.abs(values.max(0)).max())
        return _Plans(every[kept], actions, plans.steps + 1, settled)


@dataclasses.dataclass(frozen=True)
class _Iteration:
    horizon: int | None
    max_steps: int

    def __call__(self, problem: tuple[Tables, Array]) -> _Plans:
        backups = _Backups(*problem)
        if self.horizon is None:
            return self._without_end(backups)

        def earlier(vectors: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
            actions, links = backups.choose(vectors)
            vectors = backups.apply(actions, links, vectors)
            return vectors, (vectors, actions)

        final = jnp.zeros_like(backups.beliefs) + backups.model.final[None]
        _, found = lax.scan(jax.checkpoint(earlier), final, length=self.horizon, reverse=True)
        return _Plans(*found, jnp.int32(self.horizon), jnp.bool_(True))

    def _without_end(self, backups: _Backups) -> _Plans:
        def step(plans: _Plans, _: None) -> tuple[_Plans, None]:
            def advance() -> _Plans:
                return select(plans.settled, plans, backups.improve(plans))

            return lax.cond(anywhere(~plans.settled), advance, lambda: plans), None

        own = jnp.arange(len(backups.beliefs), dtype=jnp.int32)
        actions = own % backups.model.rewards.shape[1]
        links = own[:, None].repeat(backups.model.observations.shape[2], 1)
        blind, rest = backups.looped(actions, links, jnp.zeros_like(backups.beliefs))
        start = _Plans(blind + rest, actions, jnp.int32(0), jnp.bool_(False))
        return lax.scan(jax.checkpoint(step), start, length=self.max_steps)[0]


@dataclasses.dataclass(frozen=True)
class _Spread:
    count: int

    def __call__(self, problem: tuple[Tables, Array]) -> Array:
        return spread_out(*problem, self.count)


def _solve_one(
    horizon: int | None, points: int, max_steps: int, pomdp: POMDP, beliefs: Array | None = None
) -> Solution:
    model = discounted(tables(pomdp)) if horizon is None else tables(pomdp)
    upper = _informed.bound(model, horizon).vectors
    count, states = points if beliefs is None else len(beliefs), pomdp.num_states
    scratch = model.rewards.itemsize * count * (count + states) * model.observations[:, 0].size
    if beliefs is None:
        guide, like = (
            upper if horizon is None else upper[0],
            jnp.zeros((count, states), upper.dtype),
        )
        beliefs = in_chunks(_Spread(count), (model, guide), like=like, scratch=scratch)
    iteration, problem = _Iteration(horizon, max_steps), (model, normalised(beliefs))
    unrolled = iteration(problem)
    plans = in_chunks(iteration, problem, like=unrolled, scratch=scratch)
    vectors = with_derivative(plans.vectors, unrolled.vectors)
    lower_bound, upper_bound = at_start(model, vectors), at_start(model, upper)
    status = jnp.where(plans.settled, Status.CONVERGED.value, Status.MAX_STEPS.value)
    return Solution(
        lower_bound=lower_bound,
        upper_bound=upper_bound,
        alpha_vectors=vectors,
        actions=plans.actions,
        steps=plans.steps,
        status=jnp.where(jnp.isfinite(upper_bound - lower_bound), status, Status.DIVERGED.value),
        horizon=horizon,
    )
