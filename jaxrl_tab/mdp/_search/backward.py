"""Backward induction on a batch, with a running bound on its rounding."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core import compress, resolvent
from jaxrl_tab._core.chunks import Chunker, each, scratch_budget, total_bytes
from jaxrl_tab._core.reductions import extremes, maxima
from jaxrl_tab._core.stages import scan_stages
from jaxrl_tab.mdp._search import expectation
from jaxrl_tab.mdp._search.certificate import mixing_roundings, reward_error, unit_error
from jaxrl_tab.mdp._search.problem import Problem, log_softmax, over_actions
from jaxrl_tab.mdp._search.tuning import chain_width, horizon_widths
from jaxrl_tab.models.rows import Successors, Table
from jaxrl_tab.models.split import is_whole_table

Inputs = tuple[Problem, Array]
"""A problem whose leaves start with an axis for time, and the values at its horizon."""


class Course(NamedTuple):
    """The results for each step before the horizon."""

    values: Array
    q_values: Array
    log_policy: Array | None
    error_bound: Array


def blank_course(batch: tuple[int, ...], horizon: int, problem: Problem) -> Course:
    table = jnp.zeros((*batch, horizon, *problem.rewards.shape[-2:]), problem.rewards.dtype)
    soft = None if problem.temperature is None else table
    return Course(
        jnp.zeros(table.shape[:-1], table.dtype), table, soft, jnp.zeros(batch, table.dtype)
    )


@dataclasses.dataclass(frozen=True)
class Plan:
    """Takes each problem through all its steps while its rows are in the cache."""

    horizon: int

    def __call__(self, inputs: Inputs, shape: tuple[int, ...], platform: str) -> Course:
        problems, final = inputs
        rows, (states, actions) = problems.rows, problems.rewards.shape[-2:]
        blank = blank_course((math.prod(shape),), self.horizon, problems)
        chunker = Chunker(shape, scratch_budget(platform, (inputs, blank)))
        written = total_bytes(blank) // len(blank.error_bound)
        stage = each(lambda inputs, _: _induct(self.horizon, *inputs))
        row_bytes = states * final.dtype.itemsize

        def as_stored() -> Course:
            width = 0 if isinstance(rows, Table) else chain_width(platform, rows, states)
            return chunker.update(stage, inputs, blank, None, written + row_bytes * width)

        widths = horizon_widths(states, self.horizon)
        if is_whole_table(rows) and rows.probabilities.shape[-4] == 1 and widths:
            tables = chunker.flatten(rows.probabilities)[:, 0]
            patterns = compress.pack(tables)
            scratch = written + row_bytes * 4 * actions * widths[-1]

            def compressed() -> Course:
                positions = Table(chunker.positions(rows.probabilities))
                method = functools.partial(_on_successors, self.horizon, tables, patterns, widths)
                budget = chunker.budget if platform == "cpu" else scratch
                problem = problems._replace(rows=positions)
                return chunker.update(each(method), (problem, final), blank, None, budget)

            fits = compress.count_nonzeros(patterns).max() <= widths[-1]
            course = lax.cond(fits, compressed, as_stored)
        else:
            course = as_stored()
        return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), course)


def _on_successors(
    horizon: int, tables: Array, patterns: Array, widths: tuple[int, ...], inputs: Inputs, _: Course
) -> Course:
    problem, final = inputs
    position = problem.transitions
    state, action = jnp.indices(problem.rewards.shape[1:], jnp.int32)
    rows = compress.compress(
        resolvent.look_up(patterns, position),
        jnp.bool_(True),
        lambda column: resolvent.look_up(tables, (position, state, action, column)),
        len(final),
        widths,
    )

    def induct(*parts: Array) -> Course:
        listed = Successors(*(jnp.moveaxis(x, 0, -1)[None] for x in parts))
        return _induct(horizon, problem._replace(rows=listed), final)

    return rows.with_width(induct)


def _induct(horizon: int, stages: Problem, final: Array) -> Course:
    unit = unit_error(final)

    def constants(stage: Problem, terms: Array, mass: Array) -> tuple[Array, ...]:
        """What the error bound needs of a stage. Only actions that are chosen add rounding."""
        live, discounts = stage.live, jnp.broadcast_to(stage.discounts, mass.shape)
        parts = (
            discounts,
            jnp.broadcast_to(terms, mass.shape),
            reward_error(stage) + 0 * discounts,
        )
        return tuple(maxima([jnp.where(live, x, 0).ravel() for x in parts], 0))

    def step(carry: tuple[Array, Array], parts: Any) -> tuple[Any, Any]:
        (values, error), (stage, mass, (growth, terms, known_error)) = carry, parts
        high, low = extremes(values)
        middle = high / 2 + low / 2  # Taken out, so that rounding in the sums follows the spread.
        following = stage.rows.expect(values - middle) / mass + middle
        q_values = stage.rewards + jnp.where(stage.live, stage.discounts * following, 0)
        new = jnp.where(stage.terminal, q_values.max(1), stage.choose(q_values))
        sizes = jnp.abs(new) if stage.policy is None else over_actions(stage.policy, abs(q_values))
        carried = (2 * terms + 5) * (high / 2 - low / 2) + 3 * jnp.maximum(high, -low)
        added = (2 + mixing_roundings(stage) + (stage.temperature is not None)) * sizes.max()
        error = (growth * (error + unit * carried) + unit * added + known_error) * (1 + 8 * unit)
        error += jnp.where(high > low, (terms + 4) * jnp.finfo(new.dtype).tiny, 0)
        soft = None if stage.temperature is None else log_softmax(q_values, stage.temperature)
        return (new, error), (new, q_values, soft, error)

    terms, mass = each(expectation.census)(stages.rows)
    parts = (stages, mass, each(constants)(stages._replace(rows=None), terms, mass))
    start = (final, jnp.zeros_like(final[0]))
    values, q_values, soft, errors = scan_stages(step, start, parts, horizon, reverse=True)[1]
    return Course(values, q_values, soft, errors.max(initial=0))
