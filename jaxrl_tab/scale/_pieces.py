"""Cut a batch, or a stream of batches, into chunks of one size, and send them to the device."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_tab._core.arrays import as_array
from jaxrl_tab._core.devices import named_sharding
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.models.base import Model
from jaxrl_tab.scale._streams import peek, stacks

_OPTION_RANKS = {"init": 1, "temperature": 0, "tol": 0, "max_steps": 0}
_CPU_CHUNK_BYTES = 2**26
_SHARE_OF_DEVICE = 8
"""Two chunks and a solver's scratch then leave over half of an accelerator's memory free."""
_LARGEST_STACK = 1024
"""So many single models take longer to make than a call takes to start."""


class Chunk(NamedTuple):
    """The arguments of one call. It holds these `rows` of the batch, and then padding."""

    rows: slice
    mdp: Model
    arrays: list[Any]
    options: dict[str, Any]


class Pieces:
    """The chunks of a call's arguments. Each is read and sent only when it is asked for.

    Attributes:
        size: The length of every chunk.
        total: The length of the first batch axis, unless only the end of a stream will tell.
    """

    def __init__(
        self, source: Any, arrays: tuple[Any, ...], options: dict[str, Any], size: int | None
    ) -> None:
        if size is not None and not (isinstance(size, int | np.integer) and size > 0):
            raise ValueError(f"chunk_size must be a positive integer, not {size!r}")
        self._whole, horizon = isinstance(source, Model), options.get("horizon")
        first, self._blocks = peek(source)
        if not (self._whole or first.batch_shape):
            numbers = sum(map(np.size, jax.tree.leaves(first))) + _scratch(first, horizon)
            group = size or min(_affordable(numbers), _LARGEST_STACK)
            first, self._blocks = peek(stacks(first, self._blocks, group))
            size = len(first.rewards)

        batch = first.batch_shape
        self._sort(arrays, options, len(batch))
        self.total = self._length(batch)
        if size is None:
            at_hand = max(1, self._count(first))
            chunks = math.ceil(at_hand / _affordable(self._numbers_in_row(first, horizon)))
            size = math.ceil(at_hand / chunks)  # Equal chunks need the least padding.
        self.size = int(min(size, self.total or size))

    def __iter__(self) -> Iterator[Chunk]:
        start = 0
        for block in self._blocks:
            count = self._count(block)
            if self.total is not None and start + count > self.total:
                raise InvalidModelError(f"the arrays have {self.total} rows, but more models came")
            yield from self._chunks(block, start, count)
            start += count
            del block  # Before the stream makes another.
        if self.total is not None and start < self.total:
            raise InvalidModelError(f"the arrays have {self.total} rows, but {start} models came")

    def _sort(self, arrays: tuple[Any, ...], options: dict[str, Any], depth: int) -> None:
        """Tell the arguments that have the first batch axis from those that are shared."""
        self._arrays = [_sliceable(x) for x in arrays]
        if not all(np.ndim(x) for x in self._arrays):
            raise ValueError("a positional array needs a first axis of problems; pass it by name")
        known = {name: _sliceable(x) for name, x in options.items() if name in _OPTION_RANKS}
        depths = [np.ndim(x) - _OPTION_RANKS[name] for name, x in known.items() if self._whole]
        self._depth = max(1, depth, *depths)
        self._split = {
            name: x
            for name, x in known.items()
            if np.ndim(x) - _OPTION_RANKS[name] == self._depth and len(x) != 1
        }
        shared = (options | known).items()
        self._shared = {name: _sent(name, x) for name, x in shared if name not in self._split}

    def _length(self, batch: tuple[int, ...]) -> int | None:
        lengths = {name: len(x) for name, x in self._split.items()}
        lengths |= {f"array {i}": len(x) for i, x in enumerate(self._arrays)}
        if self._whole and len(batch) == self._depth and (batch[0] != 1 or not lengths):
            lengths["the model"] = batch[0]
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{name} {length}" for name, length in lengths.items())
            raise InvalidModelError(f"the first batch axes differ in length: {listed}")
        total = next(iter(lengths.values()), None)
        if self._whole and not total:
            raise ValueError("there is no batch to cut into chunks")
        return total

    def _count(self, block: Model) -> int:
        if self._whole and self.total:
            return self.total
        if len(batch := block.batch_shape) != self._depth:
            raise InvalidModelError(
                f"the stream began with {self._depth} batch axes, but now has {list(batch)}"
            )
        return batch[0]

    def _cuts(self, block: Model) -> Model:
        """Whether each leaf has the first batch axis."""
        count = self._count(block)
        return jax.tree.map(
            lambda x, rank: np.ndim(x) - rank == self._depth and len(x) == count,
            block,
            block.ranks(),
        )

    def _numbers_in_row(self, block: Model, horizon: int | None) -> int:
        leaves = zip(jax.tree.leaves(block), jax.tree.leaves(self._cuts(block)), strict=True)
        arrays = [*(x for x, cut in leaves if cut), *self._arrays, *self._split.values()]
        batch = block.batch_shape
        problems = math.prod(batch[1:] if len(batch) == self._depth else batch)
        return sum(math.prod(x.shape[1:]) for x in arrays) + problems * _scratch(block, horizon)

    def _chunks(self, block: Model, start: int, count: int) -> Iterator[Chunk]:
        # The constructor sends NumPy arrays to the device, and leaves alone those that are there.
        cuts = self._cuts(block)
        hollow = jax.tree.map(
            lambda cut, x: jax.ShapeDtypeStruct(x.shape, x.dtype) if cut else x, cuts, block
        )
        sent = dataclasses.replace(hollow)

        def chunk(own: slice) -> Chunk:
            rows = slice(start + own.start, start + own.stop)
            parts = jax.tree.map(
                lambda cut, x, shared: self._padded(x, own) if cut else shared, cuts, block, sent
            )
            arrays = [as_array("an array", self._padded(x, rows)) for x in self._arrays]
            options = {name: _sent(name, self._padded(x, rows)) for name, x in self._split.items()}
            return Chunk(rows, dataclasses.replace(parts), arrays, self._shared | options)

        for first in range(0, count, self.size):
            yield chunk(slice(first, min(first + self.size, count)))

    def _padded(self, array: Any, part: slice) -> Any:
        """Repeats of the last problem are as valid as it is, and take no more steps."""
        if (sharding := named_sharding(array)) and any(sharding.spec[:1]):
            raise ValueError(
                "the batch is split over devices; call tab.shard on each chunk instead"
            )
        rows = array[part]
        if len(rows) == self.size:
            return rows
        return rows[np.minimum(np.arange(self.size), len(rows) - 1)]


def _scratch(mdp: Model, horizon: int | None) -> int:
    """The numbers in one problem's results, and in the `[S, A]` tables of its search."""
    return mdp.num_states * mdp.num_actions * (8 + 2 * (horizon or 0))


def _affordable(numbers: int) -> int:
    """The rows of so many numbers that one chunk may hold."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    budget = memory // _SHARE_OF_DEVICE if memory else _CPU_CHUNK_BYTES
    return max(1, budget // max(1, numbers * jax.dtypes.canonicalize_dtype(float).itemsize))


def _sliceable(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, list | tuple) else value


def _sent(name: str, value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return as_array(name, value, floating=name in _OPTION_RANKS and name != "max_steps")
