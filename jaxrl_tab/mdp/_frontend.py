"""What every public MDP function does around its algorithm: check, batch, compile and report."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_tab._core.arrays import as_array
from jaxrl_tab._core.batching import map_leading_axes, select_problem
from jaxrl_tab._core.chunks import each
from jaxrl_tab._core.precision import working_dtype
from jaxrl_tab._core.pytree import unchecked_replace
from jaxrl_tab._core.status import ConvergenceWarning, InvalidModelError, Status
from jaxrl_tab.models.base import MASKS, Model
from jaxrl_tab.models.time_varying import TimeVarying
from jaxrl_tab.models.validation import Fault, Prepared, none_broken, prepare, row_faults

_COUNTS = ("policy", "max_steps")
_SETTINGS = ("init", "tol", "max_steps", "temperature")
_REMEDIES = {
    Status.MAX_STEPS: "ran out of steps; raise max_steps, or resume with init=solution.values",
    Status.STALLED: "reached the rounding floor; use float64, a larger tol or a smaller discount",
    Status.DIVERGED: "overflowed; use float64, scale the rewards down or lower the discount",
    Status.UNBOUNDED: "goes on for ever, with no finite total; lower the discount, or let it end",
    Status.INFEASIBLE: "has no policy within its limits; raise them",
}

Arrays = dict[str, Array]


class Algorithm(NamedTuple):
    """A function `(model, *options, **arrays) -> (result, status)` of one prepared model."""

    function: Callable[..., tuple[Any, Array]]
    options: tuple[Hashable, ...] = ()
    checks_rows: bool = False
    """Whether the function finds bad rows of the transitions by itself."""
    timed: bool = False
    """Whether each leaf of the model, its policy included, starts with an axis for time."""


def policy_argument(policy: Any) -> tuple[Any, str]:
    """An integer policy is action indices, and a floating one is probabilities."""
    policy = as_array("policy", policy)
    dtype = getattr(policy, "dtype", None)
    if dtype is None or not jnp.issubdtype(dtype, jnp.number):
        kind = type(policy).__name__ if dtype is None else dtype
        raise InvalidModelError(f"policy must hold integer actions or probabilities, not {kind}")
    return policy, "S" if jnp.issubdtype(dtype, jnp.integer) else "SA"


def timed_policy_argument(policy: Any, horizon: int) -> tuple[Any, str]:
    """A policy whose last batch axis, if it has any, is time."""
    policy, axes = policy_argument(policy)
    if policy.ndim <= len(axes):
        return policy, axes
    if policy.shape[-1 - len(axes)] not in (1, horizon):
        raise InvalidModelError(
            f"over a horizon, policy must have shape [..., {horizon} or 1, {', '.join(axes)}], "
            f"not {list(policy.shape)}"
        )
    return policy, "T" + axes


def require_model(mdp: Any) -> Model:
    if isinstance(mdp, TimeVarying):
        raise TypeError("a TimeVarying model serves only for planning over its horizon")
    if not isinstance(mdp, Model):
        raise TypeError(f"expected an MDP, not {type(mdp).__name__}")
    return mdp


def run(algorithm: Algorithm, mdp: Model | TimeVarying, **arguments: tuple[Any, str]) -> Any:
    """Apply `algorithm` to each model, with `arguments` given as `(array, axis letters)`.

    Outside `jit` and `vmap`, an invalid model raises and an unconverged one warns. A result that
    has the field `names` gets the model's.
    """
    varying = algorithm.timed and isinstance(mdp, TimeVarying)
    model = require_model(getattr(mdp, "stages", None) if varying else mdp)
    given = {
        name: (as_array(name, x, floating=name not in _COUNTS), axes)
        for name, (x, axes) in arguments.items()
        if x is not None
    }
    mdp.check(**given)
    arrays = {name: array for name, (array, _) in given.items()}
    job = _Job(algorithm, tuple((name, axes) for name, (_, axes) in given.items()), varying)
    # Names are static, and would cause a trace for each set of them.
    result, status, worst = _compiled(job, unchecked_replace(model, names=None), arrays)
    if not isinstance(worst, jax.core.Tracer) and np.asarray(worst) != Status.CONVERGED:
        _report(job, np.asarray(status), model, arrays)
    if model.names is not None and hasattr(result, "names"):
        return dataclasses.replace(result, names=model.names)
    return result


def finished(model: Prepared, result: Any) -> tuple[Any, Array]:
    """The result and status of an algorithm that cannot fail on a valid model."""
    status = jnp.where(model.valid, Status.CONVERGED.value, Status.INVALID.value)
    return blanked(model.valid, result), status


def blanked(valid: Array, result: Array) -> Array:
    return jnp.where(valid, result, jnp.nan if jnp.issubdtype(result.dtype, jnp.floating) else -1)


class _Job(NamedTuple):
    """All that is static about a call."""

    algorithm: Algorithm
    axes: tuple[tuple[str, str], ...]
    varying: bool
    """Whether the model's last batch axis is time."""

    def ranks(self, mdp: Model) -> tuple[Model, dict[str, int]]:
        own = mdp.ranks()
        if self.varying:
            own = jax.tree.map(lambda x, rank: min(x.ndim, rank + 1), mdp, own)
        return own, {name: len(axes) for name, axes in self.axes}

    def with_time(self, mdp: Model, arrays: Arrays) -> tuple[Model, Arrays]:
        """One problem, with an axis of length 1 in front of each leaf that has none for time."""
        stages = jax.tree.map(lambda x, rank: x if x.ndim > rank else x[None], mdp, mdp.ranks())
        return stages, {
            n: arrays[n] if axes[:1] == "T" else arrays[n][None] for n, axes in self.axes
        }

    def prepare(self, mdp: Model, arrays: Arrays, with_rows: bool) -> tuple[Prepared, list[Fault]]:
        model, faults = prepare(mdp, arrays.get("policy"), self.algorithm.timed)
        for name in ("tol", "max_steps"):
            if name in arrays:
                message = f"{name} is {{value}}, but must be at least 0"
                faults.append(Fault(~(arrays[name] >= 0), message, arrays[name]))
        if (temperature := arrays.get("temperature")) is not None:
            message = "temperature is {value:g}, but must be positive and finite"
            faults.append(Fault(~_is_positive(temperature), message, temperature))
        return model, faults + (row_faults(model) if with_rows else [])

    def one_problem(self, mdp: Model, arrays: Arrays) -> tuple[Any, Array]:
        def checked(mdp: Model, arrays: Arrays) -> tuple[Prepared, Array]:
            model, faults = self.prepare(mdp, arrays, with_rows=not self.algorithm.checks_rows)
            return model, none_broken(faults)

        if self.algorithm.timed:
            stages, timed_arrays = self.with_time(mdp, arrays)
            model, sound = each(checked)(stages, timed_arrays)
            model, valid = model._replace(rows=stages.rows()), sound.all()  # Rows stay shared.
        else:
            model, valid = checked(mdp, arrays)
        others = {name: array for name, array in arrays.items() if name != "policy"}
        if "temperature" in others:
            others["temperature"] = jnp.where(valid, others["temperature"], 1)
        return self.algorithm.function(model.only_if(valid), *self.algorithm.options, **others)


def _is_positive(array: Array) -> Array:
    return (array > 0) & (array < jnp.inf)


@functools.partial(jax.jit, static_argnums=0)
def _compiled(job: _Job, mdp: Model, arrays: Arrays) -> tuple[Any, Array, Array]:
    mdp, arrays = _cast(mdp, arrays)
    result, status = map_leading_axes(job.one_problem, (mdp, arrays), job.ranks(mdp))
    return result, status, status.max(initial=Status.CONVERGED.value)


def _cast(mdp: Model, arrays: dict[str, Any]) -> tuple[Model, Arrays]:
    data = [array for name, array in arrays.items() if name not in _SETTINGS]
    dtype = working_dtype(*jax.tree.leaves(mdp), *data)

    def cast(name: str, array: Any) -> Array:
        floating = jnp.issubdtype(jnp.result_type(array), jnp.floating)
        if name in MASKS or (name == "parameters" and not floating):
            return jnp.asarray(array)
        is_index = name in ("successors", "max_steps") or (name == "policy" and not floating)
        return jax.lax.convert_element_type(array, jnp.int32 if is_index else dtype)

    mdp = jax.tree.map_with_path(lambda path, x: cast(path[0].name, x), mdp)
    return mdp, {name: cast(name, x) for name, x in arrays.items()}


def _report(job: _Job, status: np.ndarray, mdp: Model, arrays: Arrays) -> None:
    worst = Status(status.max())
    places = np.argwhere(status == worst)
    first = tuple(places[0].tolist())
    which = f"problem {list(first)}" if first else "the problem"
    if len(places) > 1:
        which += f" (the first of {len(places)})"
    if worst != Status.INVALID:
        warnings.warn(f"{worst.name}: {which} {_REMEDIES[worst]}", ConvergenceWarning, stacklevel=5)
        return
    inputs = jax.lax.stop_gradient(_cast(mdp, arrays))
    problem = select_problem(inputs, job.ranks(inputs[0]), first)
    cause = _cause(job, *problem)
    raise InvalidModelError(f"{which}: {cause}" if first else cause)


def _cause(job: _Job, mdp: Model, arrays: Arrays) -> str:
    when = ""
    if job.algorithm.timed:
        stages = job.with_time(mdp, arrays)
        sound = each(lambda x, y: none_broken(job.prepare(x, y, with_rows=True)[1]))(*stages)
        step = int(sound.argmin())
        mdp, arrays = jax.tree.map(lambda x: x[step % len(x)], stages)
        when = f"at step {step}, " if len(sound) > 1 else ""
    _, faults = job.prepare(mdp, arrays, with_rows=True)
    # A sum at the very edge of the tolerance may pass when it is added in another order.
    causes = (fault.explain(mdp.names) for fault in faults if fault.broken.any())
    return when + next(causes, "a row of the transitions does not sum to 1")
