"""Floating-point types, and products that keep their full precision on every device."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike


def contract(subscripts: str, *operands: ArrayLike) -> Array:
    """`einsum` at full precision. The default is TF32 on GPUs and bfloat16 on TPUs."""
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def finite(array: Array) -> Array:
    """`array` with 0 for NaN and infinities, which a zero cotangent would not cancel."""
    return jnp.where(jnp.isfinite(array), array, 0)


def roundoff(dtype: DTypeLike) -> float:
    """The largest relative error of one rounding."""
    return float(jnp.finfo(dtype).eps) / 2


def relative_tolerance(dtype: DTypeLike) -> float:
    """The default accuracy of an answer, as a fraction of its largest entry."""
    return 1e-9 if dtype == jnp.float64 else 1e-4


def working_dtype(*arrays: Any) -> np.dtype:
    """The widest floating type among the arrays: at least float32, and JAX's default if none."""
    floating = [x for x in arrays if jnp.issubdtype(jnp.result_type(x), jnp.floating)]
    return jnp.promote_types(jnp.result_type(float, *floating), jnp.float32)


def requested_dtype(dtype: DTypeLike | None) -> np.dtype:
    """Resolve a `dtype=` argument, refusing one that JAX would silently narrow."""
    if dtype is None:
        return jnp.result_type(float)
    wanted = np.dtype(dtype)
    if wanted not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {wanted}")
    if jax.dtypes.canonicalize_dtype(wanted) != wanted:
        raise ValueError('float64 needs jax.config.update("jax_enable_x64", True) first')
    return wanted


def reciprocal_power(size: Array) -> Array:
    """The power of 2 that takes `size` into [1, 2), or 1 for a size of 0."""
    info = jnp.finfo(size.dtype)
    bits = jax.lax.bitcast_convert_type(size, f"int{info.bits}")
    power = jax.lax.bitcast_convert_type(bits >> info.nmant << info.nmant, size.dtype)
    return jnp.where(power > 0, 1 / jnp.minimum(power, 1 / info.tiny), 1)
