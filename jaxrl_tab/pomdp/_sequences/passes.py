"""All the sequences of one model: quickly in chunks, then again for those in doubt."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere, chunk_max, each, scratch_budget
from jaxrl_tab._core.lanes import VECTOR
from jaxrl_tab.pomdp._sequences import exponents, scaled
from jaxrl_tab.pomdp._sequences.chunk import Chunk, in_lanes
from jaxrl_tab.pomdp._sequences.data import Counts, Found, Mode, Model, Sequences

_FEWEST_IN_A_PRODUCT = 128
_MOST_IN_LANES = 7 * VECTOR
_ACCELERATOR_BYTES = 2**29
_FEWEST_IN_PLACE = 1024
_LONG = 32


def budget(mode: Mode) -> int:
    """Bytes of scratch. An accelerator runs the steps in turn, so it needs wide chunks."""
    return scratch_budget("cpu", None) if mode.platform == "cpu" else _ACCELERATOR_BYTES


def _chunk_size(model: Model, data: Sequences, mode: Mode, kept_beliefs: int) -> int:
    (count, states), num_actions = data.start.shape, model.sizes[0]
    fitting = budget(mode) // (max(kept_beliefs, 16) * states * data.start.dtype.itemsize)
    most = max(fitting, _FEWEST_IN_A_PRODUCT * min(num_actions, 8))
    if in_lanes(model.sizes, count, mode):
        most = _MOST_IN_LANES
    elif mode.differentiable:  # Products dominate, and chunks would repeat them.
        return count
    return min(count, -(-count // (-(-count // most) * VECTOR)) * VECTOR)


def _over_chunks(update: Callable[..., Any], whole: Chunk, size: int, state: Any) -> Any:
    """Apply `update(state, chunk, first, repeated)`. The last chunk may repeat some sequences."""
    (model, data, mode), count = whole, len(whole.data.start)

    def one_chunk(index: Array, state: Any) -> Any:
        first = jnp.minimum(index * size, count - size)
        own, part = jax.tree.map(
            lambda x: lax.dynamic_slice_in_dim(x, first, size), (model.own(), data)
        )
        return update(state, Chunk(model.with_own(own), part, mode), first, index * size - first)

    indices = jnp.arange(-(-count // size), dtype=jnp.int32)
    return lax.scan(lambda x, i: (one_chunk(i, x), None), state, indices)[0]


def _put(whole: Any, part: Any, first: Array) -> Any:
    return jax.tree.map(lambda x, y: lax.dynamic_update_slice_in_dim(x, y, first, 0), whole, part)


def _redo(
    function: Callable[..., Any],
    merge: Callable[[Any, Any, Array], Any],
    model: Model,
    data: Sequences,
    mode: Mode,
    doubted: Array,
    state: Any,
) -> Any:
    """`merge(state, function(model, sequence, mode), positions)` for the doubted, a few at once.

    Positions past the last sequence are padding.
    """
    (count, steps), (num_actions, _, states) = data.actions.shape, model.sizes
    scratch = 8 * states * (4 * num_actions * states + steps)
    size = min(count, max(1, budget(mode) // (4 * scratch)))
    if mode == Mode("cpu"):
        size = 1 if steps >= _LONG else min(size, 64)
    chunks, own_mode = -(-count // size), mode._replace(mapped=mode.mapped or size > 1)

    def some(positions: Array, state: Any) -> Any:
        chunk = jax.tree.map(lambda x: x.at[positions].get(mode="clip"), (model.own(), data))
        new = each(lambda own, x: function(model.with_own(own), x, own_mode))(*chunk)
        return merge(state, new, positions)

    def if_any(flag: Array, update: Callable[[Any], Any], state: Any) -> Any:
        def branch(state: Any) -> Any:
            return lax.cond(anywhere(flag), update, lambda x: x, state)

        # A derivative would store, for the branch not taken, zeros for all that it needs.
        return (jax.checkpoint(branch) if mode.differentiable else branch)(state)

    def every(state: Any) -> Any:
        order = jnp.sort(jnp.where(doubted, jnp.arange(count, dtype=jnp.int32), count))
        rows = jnp.pad(order, (0, chunks * size - count), constant_values=count).reshape(-1, size)
        if not mode.differentiable:
            needed = chunk_max((rows[:, 0] < count).sum())
            return lax.fori_loop(0, needed, lambda i, x: some(rows[i], x), state)

        def if_needed(state: Any, row: Array) -> Any:
            return if_any(row[0] < count, functools.partial(some, row), state), None

        return lax.scan(if_needed, state, rows)[0]

    return if_any(doubted.any(), every, state)


def blank(data: Sequences, goal: str) -> Found:
    """Zeros in the shape of the answer, for one sequence or N."""
    start, steps = data.start, data.actions.shape[-1]
    log_likelihood = jnp.zeros_like(start[..., 0])
    if goal == "update":
        return Found(log_likelihood, jnp.zeros_like(start), jnp.zeros_like(data.underflow))
    shape = (*start.shape[:-1], steps + 1, start.shape[-1])
    return Found(
        log_likelihood, None if goal == "likelihood" else jnp.zeros_like(start, shape=shape)
    )


def infer(goal: str, model: Model, data: Sequences, mode: Mode) -> Found:
    """The goal is "likelihood", "update", "filter" or "smooth"."""
    # Storing each step's beliefs in place spares a pass, if there are enough to be worth a call.
    in_place = goal == "filter" and mode == Mode("cpu") and data.start.size >= _FEWEST_IN_PLACE
    kept = 0 if in_place else data.actions.shape[1] * {"filter": 1, "smooth": 2}.get(goal, 0)

    def update(state: Any, chunk: Chunk, first: Array, _: Array) -> Any:
        if not in_place:  # A derivative repeats the chunk, whose steps then stay in the cache.
            solve = jax.checkpoint(lambda: scaled.infer(chunk, goal), prevent_cse=False)
            return _put(state, solve(), first)
        found, doubted = state
        new = scaled.forward(chunk, True, found.beliefs, first)
        logs, doubted = _put((found.log_likelihood, doubted), new[:2], first)
        return Found(logs, new.beliefs), doubted

    def merge(found: Found, new: Found, positions: Array) -> Found:
        return jax.tree.map(lambda x, y: x.at[positions].set(y, mode="drop"), found, new)

    if (size := _chunk_size(model, data, mode, kept)) == len(data.start) and not in_place:
        found, doubted = scaled.infer(Chunk(model, data, mode), goal)
    else:
        state = blank(data, goal), jnp.zeros_like(data.lengths, bool)
        found, doubted = _over_chunks(update, Chunk(model, data, mode), size, state)
    careful = functools.partial(exponents.infer, goal=goal)
    return _redo(careful, merge, model, data, mode, doubted, found)


def count(model: Model, data: Sequences, mode: Mode) -> tuple[Counts, Array]:
    """The E-step: the counts of all the sequences together, and the log-likelihood of each."""
    size = _chunk_size(model, data, mode, 4 * data.actions.shape[1])

    def update(state: Any, chunk: Chunk, first: Array, repeated: Array) -> Any:
        counted = jnp.arange(size, dtype=jnp.int32) >= repeated
        counts, *verdicts = scaled.count(chunk, counted)
        return jax.tree.map(jnp.add, state[0], counts), _put(state[1], verdicts, first)

    def merge(state: Any, new: Any, positions: Array) -> Any:
        real = (positions < len(data.start)).astype(data.start.dtype)
        counts = jax.tree.map(
            lambda x, y: x + jax.vmap(jnp.multiply)(real, y).sum(0), state[0], new[0]
        )
        return counts, state[1].at[positions].set(new[1], mode="drop")

    zeros = jax.tree.map(jnp.zeros_like, Counts(*model, data.start[0]))
    verdicts = [jnp.zeros_like(data.start[:, 0]), jnp.zeros_like(data.lengths, bool)]
    counts, (logs, doubted) = _over_chunks(
        update, Chunk(model, data, mode), size, (zeros, verdicts)
    )
    return _redo(exponents.count, merge, model, data, mode, doubted, (counts, logs))
