"""Turn a tree of dataclasses and arrays into JSON and a table of arrays, and back.

A node is null, a boolean, a number or a string, or an object whose one key gives its kind.
"""

import dataclasses
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_tab.io._text import FormatError

_IMPORTABLE = ("jaxrl_tab", "optax")


def _type_name(kind: type) -> str:
    """By the outermost package that exports it, so that a class may move between files."""
    parts = kind.__module__.split(".")
    packages = (".".join(parts[: i + 1]) for i in range(len(parts)))
    exporting = (x for x in packages if getattr(sys.modules.get(x), kind.__name__, None) is kind)
    return f"{next(exporting, kind.__module__)}:{kind.__qualname__}"


def _fields(kind: Any) -> tuple[str, ...] | None:
    """Those of a class that is only a record. Making one runs none of its code."""
    if not isinstance(kind, type):
        return None
    if issubclass(kind, tuple):
        return getattr(kind, "_fields", None)
    trusted = kind.__module__.startswith("jaxrl_tab.") or jax.tree_util.is_tree_node(kind)
    if trusted and dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return None


def _record_type(name: str) -> Any:
    module, _, qualified = name.partition(":")
    if module.partition(".")[0] in _IMPORTABLE and importlib.util.find_spec(module):
        importlib.import_module(module)
    kind = getattr(sys.modules.get(module), qualified, None)
    if _fields(kind) is None:
        raise FormatError(f"it holds a {name!r}; define or import that class before loading")
    return kind


def to_node(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    """`arrays` gets each array under its path, such as "curves.reward"."""

    def child(key: Any, item: Any) -> Any:
        return to_node(item, f"{path}.{key}".lstrip("."), arrays)

    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return _array_node(value, path or "array", arrays)
    if type(value) in (tuple, list):
        return {type(value).__name__: [child(i, item) for i, item in enumerate(value)]}
    if type(value) is dict and all(type(key) in (str, int) for key in value):
        return {"dict": [[key, child(key, item)] for key, item in value.items()]}
    if (fields := _fields(type(value))) is not None and "." not in type(value).__qualname__:
        own = {field: child(field, getattr(value, field)) for field in fields}
        return {"record": [_type_name(type(value)), own]}
    raise TypeError(
        f"cannot save {path or 'this'}, a {type(value).__name__}. A file holds only arrays, "
        "numbers, text, and tuples, dicts and pytree dataclasses of those"
    )


def _array_node(array: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    # A dict's key may be any text, and must name no other member or folder.
    if not (path.isascii() and path.replace(".", "_").isidentifier()) or path in arrays:
        path = f"{len(arrays)}"
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        arrays[path] = np.asarray(jax.random.key_data(array))
        return {"keys": [path, str(jax.random.key_impl(array))]}
    if array.dtype.kind not in "biufc":
        raise TypeError(f"cannot save {path}, an array of {array.dtype}")
    arrays[path] = np.asarray(array)
    return {"jax" if isinstance(array, jax.Array) else "numpy": path}


def from_node(node: Any, read: Callable[[str], np.ndarray]) -> Any:
    match node:
        case None | bool() | int() | float() | str():
            return node
        case {"numpy": str(name)}:
            return read(name)
        case {"jax": str(name)}:
            return _on_device(name, read(name))
        case {"keys": [str(name), str(generator)]}:
            return jax.random.wrap_key_data(jnp.asarray(read(name)), impl=generator)
        case {"tuple": list(items)}:
            return tuple(from_node(item, read) for item in items)
        case {"list": list(items)}:
            return [from_node(item, read) for item in items]
        case {"dict": list(pairs)}:
            return {key: from_node(item, read) for key, item in pairs}
        case {"record": [str(name), dict(fields)]}:
            return _record(name, {field: from_node(x, read) for field, x in fields.items()})
    raise FormatError("it is damaged: its description has an entry of no known kind")


def _on_device(name: str, array: np.ndarray) -> jax.Array:
    found = jnp.asarray(array)
    if found.dtype != array.dtype and not (
        array.dtype.kind in "iu" and np.array_equal(found, array)
    ):
        remedy = ", or pass dtype=float32 to round it" * (array.dtype.kind == "f")
        raise FormatError(
            f'{name!r} is {array.dtype}; use jax.config.update("jax_enable_x64", True){remedy}'
        )
    return found


def _record(name: str, fields: dict[str, Any]) -> Any:
    kind = _record_type(name)
    if set(own := _fields(kind) or ()) != set(fields):
        raise FormatError(
            f"its {name!r} has the fields {list(fields)}, but the class has {list(own)}"
        )
    if issubclass(kind, tuple):
        return tuple.__new__(kind, [fields[field] for field in own])
    record = object.__new__(kind)
    for field, value in fields.items():
        object.__setattr__(record, field, value)
    return record
