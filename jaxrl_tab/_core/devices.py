"""Follow the way in which a call's arrays are split over devices.

Mesh axes that split the batch become those of a `shard_map`, so each device loops over its own
problems and talks to no other. Mesh axes that split a problem are left to XLA's partitioner.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

from jaxrl_tab._core.batching import map_leading_axes

STATES = "states"
"""An Auto mesh axis of this name is taken to split states, when a trace hides what it splits."""

Axes = tuple[str, ...]


class Layout(NamedTuple):
    """The mesh axes that split each batch axis, and those that split the states."""

    mesh: AbstractMesh
    batch: tuple[Axes, ...]
    states: Axes

    @property
    def splits_states(self) -> bool:
        return device_count(self.mesh, self.states) > 1

    def batch_spec(self, shape: tuple[int, ...]) -> PartitionSpec:
        """The spec for an array with this batch shape, which is replicated where it is shared."""
        own = zip(shape, self.batch[len(self.batch) - len(shape) :], strict=True)
        return jax.P(*(axes if size > 1 else () for size, axes in own))


def device_count(mesh: Any, axes: Iterable[str]) -> int:
    return math.prod(mesh.shape[name] for name in axes)


def named_sharding(array: Any) -> NamedSharding | None:
    """How an array lies on a mesh. That of a tracer shows only the Explicit axes."""
    typed = array.aval if isinstance(array, jax.core.Tracer) else array
    sharding = getattr(typed, "sharding", None)
    return sharding if type(sharding) is NamedSharding and not sharding.mesh.empty else None


def find_layout(leaves: Sequence[Any], ranks: Sequence[int]) -> Layout | None:
    """The split of arrays, some on a mesh, that have so many axes in one problem.

    Each mesh axis does what it does in the largest array that it splits. A trace hides the work of
    Auto axes, so there it is guessed. None means that the plain call will do.
    """
    placed = [(x, n, s) for x, n in zip(leaves, ranks, strict=True) if (s := named_sharding(x))]
    placed.sort(key=lambda entry: -entry[0].size)
    context = jax.sharding.get_abstract_mesh()
    mesh = placed[0][2].mesh.abstract_mesh if context.empty else context
    shapes = (np.shape(x)[: np.ndim(x) - n] for x, n in zip(leaves, ranks, strict=True))
    sizes = np.broadcast_shapes(*shapes)
    free = [name for name in mesh.axis_names if name not in mesh.manual_axes]
    batch: list[Axes] = [()] * len(sizes)
    states: Axes = ()

    def claim(name: str, candidates: Iterable[int]) -> None:
        """Give a mesh axis the first of these batch axes that it divides."""
        for axis in candidates:
            if sizes[axis] and sizes[axis] % device_count(mesh, (*batch[axis], name)) == 0:
                batch[axis] += (name,)
                free.remove(name)
                break

    for array, rank, sharding in placed:
        for axis, entry in enumerate(sharding.spec, start=rank - array.ndim):
            for name in entry if isinstance(entry, tuple) else (entry,):
                if name in free and axis < 0:
                    claim(name, [axis])
                elif name in free:
                    states += (name,)
                    free.remove(name)
    if any(isinstance(array, jax.core.Tracer) for array, _, _ in placed):
        for name in [name for name in free if name in mesh.auto_axes and mesh.shape[name] > 1]:
            if name == STATES:
                states += (name,)
            else:
                claim(name, range(len(sizes)))
    # Explicit axes may also split the axis of an enclosing `vmap`, which cannot be seen from here.
    needed = states or any(batch) or mesh.explicit_axes
    return Layout(mesh, tuple(batch), states) if needed else None


def map_over_devices(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    ranks: Any,
    layout: Layout,
    state_axis: Callable[[tuple[int, ...]], int | None],
) -> Any:
    """`map_leading_axes` on a layout. `state_axis` finds the states in the shape of one result."""
    manual = {name for axes in layout.batch for name in axes}
    # Explicit axes would demand a spec from every gather and product in the algorithms.
    automatic = dict.fromkeys(layout.mesh.explicit_axes, AxisType.Auto)
    mesh = layout.mesh.update_axis_types(automatic)

    def local(*arguments: Any) -> Any:
        return map_leading_axes(function, arguments, ranks)

    def result_spec(result: Array) -> PartitionSpec:
        own = result.shape[len(layout.batch) :]
        axis = state_axis(own)
        if axis is not None and own[axis] % device_count(mesh, layout.states):
            axis = None  # The arguments were split along time or actions.
        return jax.P(*layout.batch, *(layout.states if i == axis else () for i in range(len(own))))

    def typed(spec: PartitionSpec) -> NamedSharding:
        explicit = layout.mesh.explicit_axes
        entries = (entry if isinstance(entry, tuple) else (entry,) for entry in spec)
        return NamedSharding(
            layout.mesh, jax.P(*(tuple(x for x in axes if x in explicit) for axes in entries))
        )

    with jax.sharding.use_abstract_mesh(mesh):
        arguments = jax.reshard(arguments, jax.P())
        if manual:
            specs = jax.tree.map(
                lambda x, rank: layout.batch_spec(x.shape[: x.ndim - rank]), arguments, ranks
            )
            # Unchecked, a shared array's gradient is summed over devices once, after every loop.
            local = jax.shard_map(
                local,
                in_specs=specs,
                out_specs=jax.P(*layout.batch),
                axis_names=manual,
                check_vma=False,
            )
        results = local(*arguments)
        specs = jax.tree.map(result_spec, results)
        if layout.states:
            results = jax.lax.with_sharding_constraint(results, specs)
    with jax.sharding.use_abstract_mesh(layout.mesh):
        return jax.reshard(results, jax.tree.map(typed, specs))


def to_host(array: Any) -> np.ndarray:
    """The whole array. If other processes hold parts of it, they must all make this call."""
    if getattr(array, "is_fully_addressable", True):
        return np.asarray(array)
    return multihost_utils.process_allgather(array, tiled=True)
