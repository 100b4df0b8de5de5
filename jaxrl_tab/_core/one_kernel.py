"""Compile a loop of many small operations as one CPU kernel.

XLA's CPU runtime spends about 50 ns on each operation of a loop's body. It fuses a whole loop only
if that is tiny, by moving it into a call with the attribute below. A larger loop can be given the
same attribute, but then compiling fails if any operation in it needs the runtime's services.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import jaxprs_in_params

from jaxrl_tab._core.whole_batch import cpu_jaxpr

Arrays = list[Array]
Step = Callable[[Arrays, Arrays], Arrays]

_PLAIN_TYPES = {"bool", "float32", "float64", "int8", "int32", "int64", "uint8", "uint32"}
_LAST_CHECKED_JAX = (0, 12)
_LONGEST_REDUCTION = 2048
"""XLA hands longer ones, from 4,096 entries, to a library."""
_LARGEST_MATRIX = 2**14
"""It does the same with any product of two matrices, and with a larger matrix and a vector."""
_REDUCTIONS = {"argmax", "argmin", "reduce"} | {
    f"reduce_{x}" for x in ("and", "max", "min", "or", "prod", "sum")
}
_SELF_CONTAINED = set(
    """
    abs add add_any and atan2 bitcast_convert_type broadcast_in_dim ceil clamp closed_call
    concatenate cond convert_element_type copy cos custom_jvp_call custom_vmap_call div
    dynamic_slice dynamic_update_slice eq erf_inv exp expm1 floor gather ge gt integer_pow iota
    is_finite jit keep_rule le log log1p logistic lt max min mul ne neg nextafter not
    optimization_barrier or pad platform_index population_count pow put random_bits random_fold_in
    random_seed random_split random_unwrap random_wrap rem reshape rev round rsqrt scan select_n
    shift_left shift_right_arithmetic shift_right_logical sign sin slice split sqrt square squeeze
    stack stop_gradient sub take tanh threefry2x32 transpose unstack while xor
    """.split()  # noqa: SIM905
)


def _is_small(equation: Any) -> bool:
    """Whether this is a reduction or a product for which XLA writes its own loop."""
    if equation.primitive.name != "dot_general":
        reduces = equation.primitive.name in _REDUCTIONS
        return reduces and equation.invars[0].aval.size <= _LONGEST_REDUCTION
    left, right = (x.aval for x in equation.invars)
    summed, batched = (
        math.prod(left.shape[i] for i in axes[0]) for axes in equation.params["dimension_numbers"]
    )
    shorter, longer = sorted(x.size // max(1, summed * batched) for x in (left, right))
    if longer == 1:  # Inner products become a reduction.
        return left.size <= _LONGEST_REDUCTION
    return summed == 1 or (shorter == 1 and summed * longer <= _LARGEST_MATRIX)


def obstacles(jaxpr: Any) -> set[str]:
    """The names of the operations that may need the runtime."""
    found = set()
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name == "whole_batch":
            found |= obstacles(cpu_jaxpr(equation))
        elif not (name in _SELF_CONTAINED or _is_small(equation)):
            found.add(name)
        found.update(*map(obstacles, jaxprs_in_params(equation.params)))
    return found


def can_fuse(jaxpr: Any) -> bool:
    return jax.__version_info__[:2] <= _LAST_CHECKED_JAX and not obstacles(jaxpr)


def repeat(step: Step, count: Array, constants: Arrays, state: Arrays, platform: str) -> Arrays:
    """Apply `step(constants, state) -> state`, which closes over no tracer, `count` times."""

    # XLA updates a table in place only if the loop carries it in the shape that is written.
    def shaped(flat: Arrays) -> Arrays:
        return [x.reshape(shape) for x, shape in zip(flat, shapes, strict=True)]

    @jax.jit
    def flat_step(constants: Arrays, flat: Arrays) -> Arrays:
        return [x.ravel() for x in step(constants, shaped(flat))]

    def loop(count: Array, constants: Arrays, flat: Arrays) -> Arrays:
        return lax.fori_loop(jnp.int32(0), count, lambda _, x: flat_step(constants, x), flat)

    @jax.jit
    def kernel(count: Array, constants: Arrays, flat: Arrays) -> Arrays:
        # The emitter aborts the process at an operand that nothing reads, so the count reads all.
        flags = (x.ravel()[0].astype(bool) for x in (*constants, *flat))
        unreached = 2**31 - 2 + functools.reduce(jnp.logical_xor, flags).astype(jnp.int32)
        return lax.optimization_barrier(loop(jnp.minimum(count, unreached), constants, flat))

    shapes, flat = [x.shape for x in state], [x.ravel() for x in state]
    plain = all(x.size and x.dtype.name in _PLAIN_TYPES for x in (*constants, *flat))
    if not (platform == "cpu" and plain and can_fuse(flat_step.trace(constants, flat).jaxpr)):
        return shaped(loop(count, constants, flat))
    first, *others = kernel(count, constants, flat)
    # This marks the operation that gives `first`: the call.
    return shaped([set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false"), *others])
