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
from jaxrl_tab.pomdp._sequences.data import Counts, Found, Mode, Model, Sequences

_FEWEST_IN_A_PRODUCT = 128
_MOST_IN_LANES = 7 * VECTOR
_ACCELERATOR_BYTES = 2**29
_LONG = 32


def budget(mode: Mode) -> int:
    """Bytes of scratch. An accelerator runs the steps in turn, so it needs wide chunks."""
    return scratch_budget("cpu", None) if mode.platform == "cpu" else _ACCELERATOR_BYTES


def _chunk_size(model: Model, data: Sequences, mode: Mode, kept_beliefs: int) -> int:
    (count, states), num_actions = data.start.shape, len(model.transitions)
    if mode.differentiable:
        return count
    fitting = budget(mode) // (max(kept_beliefs, 16) * states * data.start.dtype.itemsize)
    most = max(fitting, _FEWEST_IN_A_PRODUCT * min(num_actions, 8))
    if scaled.Chunk(model, data, mode).axis == 0:
        most = _MOST_IN_LANES
    return -(-count // -(-count // most))


def _over_chunks(update: Callable[..., Any], data: Sequences, size: int, state: Any) -> Any:
    """Apply `update(state, chunk, first, repeated)`. The last chunk may repeat some sequences."""
    count = len(data.start)

    def one_chunk(index: Array, state: Any) -> Any:
        first = jnp.minimum(index * size, count - size)
        chunk = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, first, size), data)
        return update(state, chunk, first, index * size - first)

    return lax.fori_loop(jnp.int32(0), jnp.int32(-(-count // size)), one_chunk, state)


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
    count, steps = data.actions.shape
    scratch = 8 * (4 * model.transitions.size + steps * data.start.shape[1])
    size = min(count, max(1, budget(mode) // (4 * scratch)))
    if mode == Mode("cpu"):
        size = 1 if steps >= _LONG else min(size, 64)
    chunks, own_mode = -(-count // size), mode._replace(mapped=mode.mapped or size > 1)

    def some(positions: Array, state: Any) -> Any:
        chunk = jax.tree.map(lambda x: x.at[positions].get(mode="clip"), data)
        return merge(state, each(lambda x: function(model, x, own_mode))(chunk), positions)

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
    kept = data.actions.shape[1] * {"filter": 1, "smooth": 2}.get(goal, 0)

    def update(state: Any, chunk: Sequences, first: Array, _: Array) -> Any:
        return _put(state, scaled.infer(scaled.Chunk(model, chunk, mode), goal), first)

    def merge(found: Found, new: Found, positions: Array) -> Found:
        return jax.tree.map(lambda x, y: x.at[positions].set(y, mode="drop"), found, new)

    if (size := _chunk_size(model, data, mode, kept)) == len(data.start):
        found, doubted = scaled.infer(scaled.Chunk(model, data, mode), goal)
    else:
        state = blank(data, goal), jnp.zeros_like(data.lengths, bool)
        found, doubted = _over_chunks(update, data, size, state)
    careful = functools.partial(exponents.infer, goal=goal)
    return _redo(careful, merge, model, data, mode, doubted, found)


def count(model: Model, data: Sequences, mode: Mode) -> tuple[Counts, Array]:
    """The E-step: the counts of all the sequences together, and the log-likelihood of each."""
    size = _chunk_size(model, data, mode, 4 * data.actions.shape[1])

    def update(state: Any, chunk: Sequences, first: Array, repeated: Array) -> Any:
        counted = jnp.arange(size, dtype=jnp.int32) >= repeated
        counts, *verdicts = scaled.count(scaled.Chunk(model, chunk, mode), counted)
        return jax.tree.map(jnp.add, state[0], counts), _put(state[1], verdicts, first)

    def merge(state: Any, new: Any, positions: Array) -> Any:
        real = (positions < len(data.start)).astype(data.start.dtype)
        counts = jax.tree.map(
            lambda x, y: x + jax.vmap(jnp.multiply)(real, y).sum(0), state[0], new[0]
        )
        return counts, state[1].at[positions].set(new[1], mode="drop")

    zeros = jax.tree.map(jnp.zeros_like, Counts(*model, data.start[0]))
    verdicts = [jnp.zeros_like(data.start[:, 0]), jnp.zeros_like(data.lengths, bool)]
    counts, (logs, doubted) = _over_chunks(update, data, size, (zeros, verdicts))
    return _redo(exponents.count, merge, model, data, mode, doubted, (counts, logs))
