"""Choose the methods for a batch. Each takes the problems that the last one left unfinished."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from jaxrl_tab._core import compress
from jaxrl_tab._core.chunks import Chunker, each, scratch_budget
from jaxrl_tab.mdp._search import dense, kernel, lanes, sparse
from jaxrl_tab.mdp._search.descent import is_pending
from jaxrl_tab.mdp._search.problem import Estimate, Problem, blank_estimate
from jaxrl_tab.mdp._search.tuning import LANES, fused_path, sparse_effort
from jaxrl_tab.mdp.solution import Path


class _Search:
    """The estimates for one batch, improved stage by stage."""

    def __init__(self, problems: Problem, batch: tuple[int, ...], platform: str) -> None:
        self.problems, self.platform = problems, platform
        self.estimates = blank_estimate((math.prod(batch),), problems.rewards)
        self.chunker = Chunker(batch, scratch_budget(platform, (problems, self.estimates)))
        self.tables = self.chunker.flatten(problems.transitions)
        self.states, self.actions = problems.rewards.shape[-2:]
        self.started = False

    def run(
        self, stage: Callable[..., Estimate], inputs: Any, per_state: int, multiple: int = 1
    ) -> None:
        """Apply a stage that needs `per_state` numbers of scratch, besides a few `[S, A]` arrays."""
        scratch = self.states * (per_state + 6 * self.actions) * self.tables.dtype.itemsize
        pending = is_pending(self.estimates) if self.started else None
        self.estimates = self.chunker.update(
            stage, inputs, self.estimates, pending, scratch, multiple
        )
        self.started = True

    def by_position(self) -> Problem:
        """The problems with positions in `tables` for their transitions, which spares a copy."""
        return self.problems._replace(transitions=self.chunker.positions(self.problems.transitions))

    def kernel(self) -> None:
        self.run(functools.partial(kernel.solve, self.tables), self.by_position(), 4 * self.actions)

    def lanes(self) -> None:
        self.run(lanes.solve, self.problems, self.states * (self.actions + 2), LANES)

    def sparse_sweeps(self) -> None:
        stride, budget = sparse_effort(self.platform, self.states)
        method = functools.partial(
            sparse.sweep_successors, self.tables, stride=stride, budget=budget
        )
        slots = compress.capacity(self.states)
        per_state = (2 * slots + self.states // 16) * self.actions + 2 * slots
        if self.platform == "cpu":
            per_state = self.chunker.budget  # Alone, a problem's gathers are three times as fast.
        blank = self.estimates

        def attempt() -> Estimate:
            inputs = (self.by_position(), compress.pack(self.problems.transitions))
            self.run(each(lambda x, earlier: method(*x, earlier)), inputs, per_state)
            return self.estimates

        rows = self.tables.reshape(len(self.tables), -1, self.states)
        self.estimates = lax.cond(compress.looks_sparse(rows).any(), attempt, lambda: blank)

    def opening_sweeps(self) -> None:
        shared = len(self.tables) < len(self.estimates.steps)
        by_product = self.platform == "cpu" or shared
        self.run(
            each(functools.partial(dense.opening_sweeps, by_product=by_product)), self.problems, 0
        )

    def newton(self, by_squaring: bool) -> None:
        method = functools.partial(dense.newton, by_squaring=by_squaring)
        self.run(each(method), self.problems, 4 * self.states)

    def result(self) -> Estimate:
        return jax.tree.map(lambda x: x.reshape(self.chunker.batch + x.shape[1:]), self.estimates)


def fastest(problems: Problem, batch: tuple[int, ...], platform: str) -> Estimate:
    """Cheap methods on a budget, and then policy iteration, which always converges."""
    search = _Search(problems, batch, platform)
    fused = fused_path(platform, search.states)
    if fused is Path.LANES:
        search.lanes()
        return search.result()
    if fused is Path.KERNEL:
        search.kernel()
    else:
        search.sparse_sweeps()
        search.opening_sweeps()
    search.newton(by_squaring=fused is None and platform != "cpu")
    return search.result()


def policy_iteration(problems: Problem, batch: tuple[int, ...], platform: str) -> Estimate:
    search = _Search(problems, batch, platform)
    search.newton(by_squaring=False)
    return search.result()


@functools.cache
def modified_policy_iteration(sweeps: int) -> Callable[[Problem, tuple[int, ...], str], Estimate]:
    """The plan for a number of sweeps; cached, since `jit` tells plans apart by identity."""

    def plan(problems: Problem, batch: tuple[int, ...], platform: str) -> Estimate:
        search = _Search(problems, batch, platform)
        per_state = 0 if sweeps == 1 else 2 * search.states
        search.run(each(functools.partial(dense.sweep, sweeps=sweeps)), problems, per_state)
        return search.result()

    return plan
