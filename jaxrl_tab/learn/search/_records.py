"""Tables of short records, which a loop can update in place."""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.pytree import STATIC, pytree
from jaxrl_tab.learn._tables import put, row


class Write(NamedTuple):
    position: Array
    fields: Array

    @classmethod
    def of(cls, position: Array, *fields: Array) -> "Write":
        return cls(position, jnp.stack(fields))


@pytree
@dataclasses.dataclass(frozen=True)
class Records:
    entries: Array
    """Flat, since a loop writes in place only in the shape that it carries."""
    width: int = dataclasses.field(metadata=STATIC)

    @classmethod
    def full(cls, count: int, fields: tuple[float, ...], dtype: Any) -> "Records":
        return cls(jnp.tile(jnp.array(fields, dtype), count), len(fields))

    @property
    def count(self) -> int:
        return len(self.entries) // self.width

    def __getitem__(self, position: Array) -> tuple[Array, ...]:
        return jnp.unstack(row(self.entries.reshape(-1, self.width), position))

    def block(self, position: Any, length: int) -> tuple[Array, ...]:
        """Each field of the records from `position * length` on."""
        found = row(self.entries.reshape(-1, length * self.width), position)
        return jnp.unstack(found.reshape(length, self.width), axis=1)

    def after(self, write: Write) -> "Records":
        table = put(self.entries.reshape(-1, self.width), (write.position,), write.fields)
        return Records(table.ravel(), self.width)
