"""Print a model or a result as a few lines, whatever the size of its arrays."""

import collections
import dataclasses
import reprlib
from typing import Any

import jax
import numpy as np

from jaxrl_tab._core.status import Status

_FEW_ENTRIES = 6
_WIDTH = 80
_SHORT = reprlib.Repr()


def summary(instance: Any) -> str:
    """The fields of a dataclass or named tuple that are not None."""
    if isinstance(instance, tuple):
        fields = instance._asdict()  # type: ignore[attr-defined]
    else:
        fields = {x.name: getattr(instance, x.name) for x in dataclasses.fields(instance)}
    parts = [f"{name}={_brief(name, x)}" for name, x in fields.items() if x is not None]
    if len(line := ", ".join(parts)) > _WIDTH or "\n" in line:
        line = "".join(f"\n{part}," for part in parts).replace("\n", "\n    ") + "\n"
    return f"{type(instance).__name__}({line})"


def _brief(name: str, value: Any) -> str:
    if isinstance(value, jax.Array | np.ndarray):
        return _array(name, value)
    if hasattr(value, "_asdict") or (
        dataclasses.is_dataclass(value) and not isinstance(value, type)
    ):
        return summary(value)
    if isinstance(value, tuple):
        shown = [_brief(name, x) for x in value[:_FEW_ENTRIES]]
        return f"({', '.join(shown + ['...'] * (len(value) > _FEW_ENTRIES))})"
    return _SHORT.repr(value)


def _array(name: str, array: Any) -> str:
    kind = f"{array.dtype}{list(array.shape)}"
    readable = not isinstance(array, jax.core.Tracer) and getattr(
        array, "is_fully_addressable", True
    )
    if not readable or jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return kind
    if name == "status" and array.dtype.kind == "i" and np.isin(array, list(Status)).all():
        counts = collections.Counter(np.ravel(array).tolist())
        return " + ".join(f"{n:,} " * bool(array.ndim) + Status(x).name for x, n in counts.items())
    if array.size > _FEW_ENTRIES or array.ndim > 1:
        return kind
    return np.array2string(np.asarray(array), separator=", ", formatter={"float": "{:.6g}".format})
