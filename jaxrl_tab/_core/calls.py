"""Run a job on each problem of a batch: compile it, map it over devices, and report failures."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import jax
from jax import Array

from jaxrl_tab._core.batching import map_leading_axes
from jaxrl_tab._core.devices import Layout, find_layout, map_over_devices, named_sharding, to_host
from jaxrl_tab._core.reports import Report
from jaxrl_tab._core.status import Status


class Job(Protocol):
    """All that is static about a call. It must be hashable."""

    def ranks(self, inputs: Any) -> Any:
        """The number of axes that each leaf has in one problem."""

    def cast(self, inputs: Any) -> Any:
        """The inputs in the types that the algorithm works in."""

    def one_problem(self, layout: Layout | None, inputs: Any) -> tuple[Any, Array]:
        """The result and its status."""

    def faults(self, inputs: Any) -> Any:
        """Every rule for one problem. It is traced only to explain an `INVALID` status."""

    def state_axis(self, inputs: Any, shape: tuple[int, ...]) -> int | None:
        """Where the states are in an array of one result."""


def call(job: Job, inputs: Any, remedies: Mapping[Status, str], explain: Callable[..., str]) -> Any:
    """The job's results. If the statuses are concrete, an invalid problem raises and others warn.

    `explain` turns one problem's `faults`, as NumPy arrays, into the error's message.
    """
    layout = None
    if any(map(named_sharding, leaves := jax.tree.leaves(inputs))):
        layout = find_layout(leaves, jax.tree.leaves(job.ranks(inputs)))

    def cause(inputs: Any, index: tuple[int, ...]) -> str:
        return explain(jax.tree.map(lambda x: to_host(x)[index], _faults(job, layout, inputs)))

    result, status, worst = _results(job, layout, inputs)
    Report(status, worst, remedies, inputs, cause).submit()
    return result


@functools.partial(jax.jit, static_argnums=(0, 1))
def _results(job: Job, layout: Layout | None, inputs: Any) -> tuple[Any, Array, Array]:
    result, status = _every_problem(job, layout, functools.partial(job.one_problem, layout), inputs)
    return result, status, status.max(initial=Status.CONVERGED.value)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _faults(job: Job, layout: Layout | None, inputs: Any) -> Any:
    return _every_problem(job, layout, job.faults, inputs)


def _every_problem(job: Job, layout: Layout | None, function: Any, inputs: Any) -> Any:
    inputs = job.cast(inputs)
    if layout is None:
        return map_leading_axes(function, (inputs,), (job.ranks(inputs),))
    state_axis = functools.partial(job.state_axis, inputs)
    return map_over_devices(function, (inputs,), (job.ranks(inputs),), layout, state_axis)
