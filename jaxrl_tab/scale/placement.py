"""Place a model on many devices."""

from typing import Any, Literal, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding

from jaxrl_tab._core.devices import STATES
from jaxrl_tab._core.pytree import declared_axes, unchecked_replace
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.time_varying import TimeVarying

Placed = TypeVar("Placed", bound=Model | TimeVarying)


def shard(
    mdp: Placed, *, by: Literal["batch", "states"] = "batch", mesh: Mesh | None = None
) -> Placed:
    """Split a model over devices. Solvers then work where its parts are, and leave results there.

    An array that lacks the axis is replicated, as are the `parameters` of an operator that is split
    by states. Of a model from `on_host`, each process reads only the parts for its own devices.

    Args:
        mdp: The same model or batch in every process.
        by: `"batch"` splits the first batch axis, and `"states"` the states of each problem.
        mesh: The devices, all of which share the work. By default they are those of every process,
            along one Auto axis that is named after `by`.

    Raises:
        ValueError: If the number of devices does not divide the length of the axis.

    Example:
        >>> mdps = tab.shard(tab.MDP([[[1]]], [[1]], discount=[0.5] * 2 * jax.device_count()))
        >>> mdps.discount.addressable_shards[0].data.shape
        (2,)
    """
    if by not in ("batch", STATES):
        raise ValueError(f'by must be "batch" or "states", not {by!r}')
    model = mdp.stages if isinstance(mdp, TimeVarying) else mdp
    if not isinstance(model, Model):
        raise TypeError(f"expected an MDP, not {type(mdp).__name__}")
    if mesh is None:
        mesh = jax.make_mesh((jax.device_count(),), (by,), axis_types=(AxisType.Auto,))
    if by == "batch" and not mdp.check():
        raise ValueError('the model has no batch axis to split, time aside; see by="states"')
    batch, letters = model.batch_shape, declared_axes(model)
    length = batch[0] if by == "batch" else model.num_states
    if length % mesh.size:
        fitting = length + -length % mesh.size
        raise ValueError(
            f"{mesh.size} devices cannot share a batch of {length} equally; make it {fitting}"
            if by == "batch"
            else f"{mesh.size} devices cannot share {length} states equally; "
            f"see tab.pad(mdp, states={fitting})"
        )

    def place(path: Any, array: Any, rank: int) -> Any:
        if not hasattr(array, "shape"):  # A Python number is known to every device, and to `jit`.
            return array
        field, leading = path[0].name, array.ndim - rank
        if by == "batch":
            axis = 0 if leading == len(batch) and len(array) == length else None
        else:
            axis = leading if letters.get(field) else None
        spec = jax.P() if axis is None else jax.P(*[None] * axis, mesh.axis_names)
        return _put(field, array, NamedSharding(mesh, spec))

    placed = jax.tree.map_with_path(place, model, model.ranks())
    return placed if model is mdp else unchecked_replace(mdp, stages=placed)


def _put(field: str, array: Any, sharding: NamedSharding) -> jax.Array:
    if isinstance(array, jax.Array):
        return jax.device_put(array, sharding)
    # Integers become floats before JAX can wrap them to 32 bits.
    counts = array.dtype.kind in "iu" and field not in ("successors", "parameters")
    dtype = jax.dtypes.canonicalize_dtype(float if counts else array.dtype)
    # Unlike `device_put`, this does not send the whole array to other processes to compare it.
    return jax.make_array_from_callback(array.shape, sharding, lambda i: np.array(array[i], dtype))
