"""What every public MDP function does around its algorithm: check, batch, compile and report."""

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
from jaxrl_tab._core.precision import working_dtype
from jaxrl_tab._core.pytree import declared_axes, unchecked_replace
from jaxrl_tab._core.status import ConvergenceWarning, InvalidModelError, Status
from jaxrl_tab.models.mdp import MDP
from jaxrl_tab.models.validation import Fault, Prepared, none_broken, prepare, row_faults

_COUNTS = ("policy", "max_steps")
_SETTINGS = ("init", "tol", "max_steps")
_REMEDIES = {
    Status.MAX_STEPS: "ran out of steps; raise max_steps, or resume with init=solution.values",
    Status.STALLED: "reached the rounding floor; use float64, a larger tol or a smaller discount",
    Status.DIVERGED: "overflowed; use float64, scale the rewards down or lower the discount",
}


class Algorithm(NamedTuple):
    """A function `(model, *options, **arrays) -> (result, status)` of one prepared model."""

    function: Callable[..., tuple[Any, Array]]
    options: tuple[Hashable, ...] = ()
    checks_rows: bool = False
    """Whether the function finds bad rows of the transitions by itself."""


def policy_argument(policy: Any) -> tuple[Any, str]:
    """An integer policy is action indices, and a floating one is probabilities."""
    policy = as_array("policy", policy)
    dtype = getattr(policy, "dtype", None)
    if dtype is None or not jnp.issubdtype(dtype, jnp.number):
        kind = type(policy).__name__ if dtype is None else dtype
        raise InvalidModelError(f"policy must hold integer actions or probabilities, not {kind}")
    return policy, "S" if jnp.issubdtype(dtype, jnp.integer) else "SA"


def run(algorithm: Algorithm, mdp: MDP, **arguments: tuple[Any, str]) -> Any:
    """Apply `algorithm` to each model, with `arguments` given as `(array, axis letters)`.

    Outside `jit` and `vmap`, an invalid model raises and an unconverged one warns.
    """
    if not isinstance(mdp, MDP):
        raise TypeError(f"expected an MDP, not {type(mdp).__name__}")
    given = {
        name: (as_array(name, x, floating=name not in _COUNTS), axes)
        for name, (x, axes) in arguments.items()
        if x is not None
    }
    mdp.check(**given)
    arrays = {name: array for name, (array, _) in given.items()}
    ranks = tuple((name, len(axes)) for name, (_, axes) in given.items())
    # Names are static, and would cause a trace for each set of them.
    result, status, worst = _compiled(algorithm, ranks, unchecked_replace(mdp, names=None), arrays)
    if not isinstance(worst, jax.core.Tracer) and np.asarray(worst) != Status.CONVERGED:
        _report(np.asarray(status), mdp, arrays, dict(ranks))
    return result


@functools.partial(jax.jit, static_argnums=(0, 1))
def _compiled(
    algorithm: Algorithm, ranks: tuple[tuple[str, int], ...], mdp: MDP, arrays: dict[str, Array]
) -> tuple[Any, Array, Array]:
    def one_model(mdp: MDP, arrays: dict[str, Array]) -> tuple[Any, Array]:
        model, faults = _prepare(mdp, arrays, with_rows=not algorithm.checks_rows)
        others = {name: array for name, array in arrays.items() if name != "policy"}
        return algorithm.function(model.only_if(none_broken(faults)), *algorithm.options, **others)

    result, status = map_leading_axes(one_model, _cast(mdp, arrays), (_ranks(mdp), dict(ranks)))
    return result, status, status.max(initial=Status.CONVERGED.value)


def finished(model: Prepared, result: Any) -> tuple[Any, Array]:
    """The result and status of an algorithm that cannot fail on a valid model."""
    status = jnp.where(model.valid, Status.CONVERGED.value, Status.INVALID.value)
    return blanked(model.valid, result), status


def blanked(valid: Array, result: Array) -> Array:
    return jnp.where(valid, result, jnp.nan if jnp.issubdtype(result.dtype, jnp.floating) else -1)


def _ranks(mdp: MDP) -> MDP:
    fields = declared_axes(mdp).items()
    return unchecked_replace(
        mdp, **{f: len(axes) for f, axes in fields if vars(mdp)[f] is not None}
    )


def _cast(mdp: MDP, arrays: dict[str, Any]) -> tuple[MDP, dict[str, Array]]:
    data = [array for name, array in arrays.items() if name not in _SETTINGS]
    dtype = working_dtype(*jax.tree.leaves(mdp), *data)

    def cast(name: str, array: Any) -> Array:
        if name in ("legal", "terminal"):
            return jnp.asarray(array)
        is_index = name == "policy" and jnp.issubdtype(array.dtype, jnp.integer)
        return jax.lax.convert_element_type(
            array, jnp.int32 if is_index or name == "max_steps" else dtype
        )

    fields = {f: cast(f, vars(mdp)[f]) for f in declared_axes(mdp) if vars(mdp)[f] is not None}
    return unchecked_replace(mdp, **fields), {name: cast(name, x) for name, x in arrays.items()}


def _prepare(mdp: MDP, arrays: dict[str, Array], with_rows: bool) -> tuple[Prepared, list[Fault]]:
    model, faults = prepare(mdp, arrays.get("policy"))
    for name in ("tol", "max_steps"):
        if name in arrays:
            message = f"{name} is {{value}}, but must be at least 0"
            faults.append(Fault(~(arrays[name] >= 0), message, arrays[name]))
    return model, faults + (row_faults(model) if with_rows else [])


def _report(status: np.ndarray, mdp: MDP, arrays: dict[str, Array], ranks: dict[str, int]) -> None:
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
    one_mdp, its_arrays = select_problem(inputs, (_ranks(mdp), ranks), first)
    _, faults = _prepare(one_mdp, its_arrays, with_rows=True)
    # A sum at the very edge of the tolerance may pass when it is added in another order.
    causes = (fault.explain(mdp.names) for fault in faults if fault.broken.any())
    cause = next(causes, "a row of the transitions does not sum to 1")
    raise InvalidModelError(f"{which}: {cause}" if first else cause)
