"""Choose the methods for a batch. Each takes the problems that the last one left unfinished."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

from jaxrl_tab._core import compress
from jaxrl_tab._core.chunks import Chunker, each, scratch_budget
from jaxrl_tab.mdp._search import dense, kernel, lanes, sparse
from jaxrl_tab.mdp._search.descent import is_pending, untried
from jaxrl_tab.mdp._search.problem import Estimate, Problem, blank_estimate
from jaxrl_tab.mdp._search.tuning import LANES, fused_path, sparse_effort
from jaxrl_tab.mdp.solution import Path

Plan = Callable[[Problem, tuple[int, ...], str], Estimate]


class _Batch:
    """One batch on one platform, and the stages that can improve its estimates."""

    def __init__(self, problems: Problem, shape: tuple[int, ...], platform: str) -> None:
        self.problems, self.platform = problems, platform
        self.blank = blank_estimate((math.prod(shape),), problems.rewards)
        self.chunker = Chunker(shape, scratch_budget(platform, (problems, self.blank)))
        self.tables = self.chunker.flatten(problems.transitions)
        self.states, self.actions = problems.rewards.shape[-2:]

    def scratch(self, per_state: int) -> int:
        """Bytes for `per_state` numbers in each state, and a few `[S, A]` arrays."""
        return self.states * (per_state + 6 * self.actions) * self.tables.dtype.itemsize

    def first(
        self, stage: Callable[..., Estimate], inputs: Any, per_state: int, multiple: int = 1
    ) -> Estimate:
        return self.chunker.update(
            stage, inputs, self.blank, None, self.scratch(per_state), multiple
        )

    def by_position(self) -> Problem:
        """The problems with positions in `tables` for their transitions, which spares a copy."""
        return self.problems._replace(transitions=self.chunker.positions(self.problems.transitions))

    def kernel(self) -> Estimate:
        return self.first(
            functools.partial(kernel.solve, self.tables), self.by_position(), 4 * self.actions
        )

    def lanes(self) -> Estimate:
        return self.first(lanes.solve, self.problems, 2 * self.states * (self.actions + 2), LANES)

    def sparse_sweeps(self, sweeps: int | None = None) -> Estimate:
        effort = sparse_effort(self.platform, self.states)
        slots = effort.widths[-1]
        per_state = 4 * slots
        if len(self.tables) > 1:
            per_state += (2 * slots + self.states // 16) * self.actions
        if self.platform == "cpu":
            per_state = self.chunker.budget  # Alone, a problem's gathers are three times as fast.

        def attempt() -> Estimate:
            inputs = (self.by_position(), compress.pack(self.problems.transitions))
            stage = each(functools.partial(sparse.sweep_successors, self.tables, effort, sweeps))
            return self.first(stage, inputs, per_state)

        rows = self.tables.reshape(len(self.tables), -1, self.states)
        return lax.cond(compress.looks_sparse(rows, slots).any(), attempt, lambda: self.blank)

    def on_tables(
        self,
        method: Callable[..., Estimate],
        matrices: int,
        estimates: Estimate | None = None,
        chosen: Callable[[Estimate], Array] = is_pending,
    ) -> Estimate:
        """Apply a dense method that holds some `[S, S]` matrices, to the chosen problems or all."""
        shared = len(self.tables) < len(self.blank.steps)
        by_product = self.states > 16 and (self.platform == "cpu" or shared)
        stage = each(lambda problem, earlier: method(problem, earlier, by_product))
        if estimates is None:
            return self.first(stage, self.problems, matrices * self.states)
        scratch = self.scratch(matrices * self.states)
        return self.chunker.update(stage, self.problems, estimates, chosen(estimates), scratch)


def _plan(method: Callable[[_Batch], Estimate]) -> Plan:
    def plan(problems: Problem, shape: tuple[int, ...], platform: str) -> Estimate:
        estimates = method(_Batch(problems, shape, platform))
        return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), estimates)

    return plan


@_plan
def fastest(batch: _Batch) -> Estimate:
    """Cheap methods on a budget, and then exact policy iteration, which always converges."""
    fused = fused_path(batch.platform, batch.states)
    if fused is Path.LANES:
        return batch.lanes()
    if fused is Path.KERNEL:
        return batch.on_tables(dense.newton, 4, batch.kernel())
    estimates = batch.sparse_sweeps()
    if batch.platform == "cpu":
        return batch.on_tables(functools.partial(dense.newton, opening="sweeps"), 4, estimates)
    # Sweeps need no matrices, so as a stage of their own they can take the whole batch at once.
    estimates = batch.on_tables(dense.opening_sweeps, 0, estimates, untried)
    return batch.on_tables(functools.partial(dense.newton, opening="squaring"), 4, estimates)


@_plan
def policy_iteration(batch: _Batch) -> Estimate:
    return batch.on_tables(dense.newton, 4)


@functools.cache  # `jit` tells plans apart by identity.
def modified_policy_iteration(sweeps: int) -> Plan:
    def method(batch: _Batch) -> Estimate:
        compressed = batch.sparse_sweeps(sweeps) if batch.states > 32 else None
        return batch.on_tables(
            functools.partial(dense.sweep, sweeps=sweeps), 2 * (sweeps > 1), compressed, untried
        )

    return _plan(method)
