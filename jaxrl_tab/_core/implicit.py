"""Pieces of custom derivative rules."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def partial_jvp(function: Callable[[Any], Any], primal: Any, tangent: Any) -> Any:
    """The tangent of `function(primal)`, with no work for leaves whose tangent is symbolic zero."""
    return leafwise_jvp(function, primal, jax.tree.leaves(tangent))[1]


def leafwise_jvp(function: Callable[[Any], Any], primal: Any, tangents: Sequence[Any]) -> Any:
    """The value and that tangent, from the tangents of the leaves."""
    leaves, structure = jax.tree.flatten(primal)
    moving = [i for i, x in enumerate(tangents) if not _is_zero(x)]

    def of_moving(*arrays: Any) -> Any:
        replaced = dict(zip(moving, arrays, strict=True))
        return function(
            jax.tree.unflatten(structure, [replaced.get(i, x) for i, x in enumerate(leaves)])
        )

    return jax.jvp(of_moving, [leaves[i] for i in moving], [tangents[i] for i in moving])


def zero_tangent(array: jax.Array) -> Any:
    """The tangent of a result that has no derivative."""
    return SymbolicZero(jax.typeof(array).to_tangent_aval())


def own_value(function: Callable[..., Any], primals: Sequence[Any], *static: Any) -> Any:
    """`function(*static, *primals)`, for that function's own rule, and so for higher derivatives.

    Before 0.12, JAX drops the rule of a plain call when it linearises a `scan` around it, and the
    next derivative is silently 0. So the value passes through a primitive that keeps the rule.
    """
    if jax.__version_info__ >= (0, 12):
        return function(*static, *primals)
    leaves, structure = jax.tree.flatten(primals)
    values, results = jax.tree.flatten(function(*static, *jax.lax.stop_gradient(primals)))

    def flat(leaves: list[Any]) -> list[Any]:
        return jax.tree.leaves(function(*static, *jax.tree.unflatten(structure, leaves)))

    kept = _keep.bind(*values, *leaves, function=flat, count=len(values))
    return jax.tree.unflatten(results, kept)


def _kept_jvp(operands: Any, tangents: Any, *, function: Any, count: int) -> Any:
    values, slopes = leafwise_jvp(function, list(operands[count:]), tangents[count:])
    return values, [ad.Zero(jax.typeof(x)) if _is_zero(x) else x for x in slopes]


def _kept_axis(operands: Any, axes: Any, *, function: Any, count: int) -> Any:
    mapped = jax.vmap(function, (list(axes[count:]),), list(axes[:count]))
    return _keep.bind(*operands, function=mapped, count=count), axes[:count]


def _kept_values(*operands: Any, function: Any, count: int) -> Any:
    return operands[:count]


_keep = Primitive("keep_rule")
_keep.multiple_results = True
_keep.def_impl(_kept_values)
_keep.def_abstract_eval(_kept_values)
mlir.register_lowering(_keep, lambda _, *operands, **known: _kept_values(*operands, **known))
ad.primitive_jvps[_keep], batching.primitive_batchers[_keep] = _kept_jvp, _kept_axis


@jax.custom_jvp
def with_derivative(checked: jax.Array, recomputed: jax.Array) -> jax.Array:
    """The numbers that passed the check. Unless it is differentiated, the other is never run."""
    return checked


with_derivative.defjvp(lambda primals, tangents: (own_value(with_derivative, primals), tangents[1]))


def _is_zero(tangent: Any) -> bool:
    return (
        isinstance(tangent, SymbolicZero | ad.Zero)
        or jax.typeof(tangent).dtype == jax.dtypes.float0
    )
