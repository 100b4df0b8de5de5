"""What is checked before a model or policy is written."""

from typing import Any

import jax
import numpy as np

from jaxrl_tab._core.devices import to_host
from jaxrl_tab._core.pytree import unchecked_replace
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.faults import Fault, first_cause, none_broken
from jaxrl_tab.models.validation import prepare, row_faults


def checked(x: Any) -> Any:
    """The same with NumPy arrays, if it is one valid model or policy."""
    if x.batch_shape:
        shape = list(x.batch_shape)
        raise ValueError(f"a file holds one {type(x).__name__}, not a batch of shape {shape}")
    x = jax.tree.map(_array, x)
    nameless = unchecked_replace(x, names=None)
    if not _is_valid(nameless):
        raise InvalidModelError(first_cause(_faults(nameless), getattr(x, "names", None)))
    return x


def _array(leaf: Any) -> np.ndarray:
    array = to_host(leaf)
    narrow = jax.dtypes.issubdtype(array.dtype, np.floating) and array.itemsize < 4
    return array.astype(np.float32) if narrow else array


@jax.jit
def _is_valid(x: Any) -> Any:
    return none_broken(_faults(x))


@jax.jit
def _faults(x: Any) -> list[Fault]:
    if not isinstance(x, Model):
        return x.faults()
    model, faults = prepare(x, None, timed=True)
    return [*faults, *row_faults(model)]
