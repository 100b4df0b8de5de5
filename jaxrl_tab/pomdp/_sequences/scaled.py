"""The recursions in ordinary floats, for N sequences of one model, with a check on underflow.

With b the belief, j the joint probability and c its total, a step is j′ = (j·T / c) ⊙ O.

For a value, j is kept in units so small that no product with an entry of T underflows, and a
positive entry is rounded up to 1 unit. So 0 means impossible, and a prediction or a total of at
least 1/ε units is right to rounding. A sequence that meets anything between is in doubt.

In such units cotangents would underflow, so derivatives use plain ones. Beside j they carry a bound
on how much an error in any earlier entry has grown. While that is moderate, underflow does no harm
and every derivative is finite, those in zero entries too.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.precision import contract
from jaxrl_tab.pomdp._sequences import products
from jaxrl_tab.pomdp._sequences.chunk import Chunk
from jaxrl_tab.pomdp._sequences.data import Counts, Found
from jaxrl_tab.pomdp._sequences.exponents import least_kept
from jaxrl_tab.pomdp._sequences.loops import scan

_MOST_ONE_HOT = 64


def _inverse(total: Array) -> Array:
    return 1 / jnp.where(total > 0, total, 1)


def _value_step(chunk: Chunk, matrices: Array, carry: Any, step: Any) -> Any:
    (joint, total, _), (actions, rows, live) = carry, step
    predicted = chunk.times(matrices, joint, actions)
    likelihoods = chunk.likelihoods(rows)
    new = jnp.maximum(predicted * (chunk.one * _inverse(total)) * likelihoods, 1)
    new = jnp.where(predicted * chunk.info.eps < 1, jnp.inf, new)  # The total will show the doubt.
    joint = jnp.where(live, jnp.where((predicted > 0) & (likelihoods > 0), new, 0), joint)
    return (joint, chunk.total(joint), None), live


def _derivative_step(chunk: Chunk, matrices: Array, carry: Any, step: Any) -> Any:
    """A sequence in doubt stands still, which keeps its tangents finite."""
    (joint, total, growth), (actions, rows, live) = carry, step
    gain = chunk.likelihoods(rows) / total
    new = chunk.times(matrices, joint, actions) * gain
    grown = chunk.times(lax.stop_gradient(matrices), growth, actions)
    growth = jnp.where(live, (grown + 1) * lax.stop_gradient(gain) + 1, growth)
    new_total = chunk.total(new)
    safe = chunk.total(growth) < new_total * 2.0 ** (chunk.info.maxexp // 2 - 8)
    growth, live = jnp.where(live & ~safe, jnp.inf, growth), live & safe
    return (jnp.where(live, new, joint), jnp.where(live, new_total, total), growth), live


class Forward(NamedTuple):
    log_likelihood: Array
    doubted: Array
    joint: Array
    """That of the last step."""
    beliefs: Any
    """`[T + 1, ...]` in the working order."""
    live: Array


def forward(chunk: Chunk, keep: bool, into: Array | None = None, first: Any = 0) -> Forward:
    """Filter, and `keep` the beliefs or not. They may go `into` a result, from row `first`."""
    differentiable, steps = chunk.mode.differentiable, chunk.steps()
    advance, matrices = _derivative_step if differentiable else _value_step, chunk.matrices()

    def step(carry: Any, inputs: Any) -> Any:
        (state, live), into = advance(chunk, matrices, carry[0], inputs[0]), carry[1]
        belief: Any = state[0] * _inverse(state[1]) if keep else None
        if into is not None:
            rows, place = chunk.turned(belief)[:, None], (first, inputs[1], jnp.int32(0))
            into = lax.dynamic_update_slice(into, rows, place, allow_negative_indices=False)
        return (state, into), (
            belief if into is None else None,
            state[1],
            live if differentiable else None,
        )

    if keep:  # A step of padding records the first belief.
        steps = jax.tree.map(lambda x: jnp.concatenate([jnp.zeros_like(x[:1]), x]), steps)
    joint, times = chunk.first(), jnp.arange(len(steps[0]), dtype=jnp.int32)
    total = jnp.full_like(chunk.total(joint), chunk.one)
    start = (joint, total, jnp.ones_like(joint) if differentiable else None), into
    ((joint, _, growth), into), (beliefs, totals, live) = scan(
        step, start, (steps, times), chunk.mode
    )
    if differentiable:
        doubted = ~jnp.isfinite(growth).all(chunk.axis)
    else:
        live = steps[2]
        sound = (totals == 0) | ((totals * chunk.info.eps >= 1) & (totals < jnp.inf))
        doubted = ~sound.all(0).ravel()
    logs = jnp.where(live, jnp.log(totals / chunk.one), 0)
    return Forward(logs.sum(0).ravel(), doubted, joint, beliefs if into is None else into, live)


def _backward(chunk: Chunk, filtered: Forward) -> tuple[Array, Array]:
    """The smoothed beliefs b ⊙ β, and the w = O ⊙ β′ / c for which β = T·w, both `[T + 1, ...]`."""
    matrices = chunk.matrices().swapaxes(1, 2)

    def step(later: Array, inputs: Any) -> Any:
        actions, rows, live, belief = inputs
        weights = chunk.likelihoods(rows) * later
        earlier = jnp.where(live, chunk.times(matrices, weights, actions), 1)
        scale = _inverse(chunk.total(belief * earlier))
        # Only a state that is ruled out can reach the cap, which keeps 0·∞ away.
        earlier = jnp.minimum(earlier * scale, 2.0 ** (chunk.info.maxexp - 2))
        weights = jnp.minimum(weights * scale, 2.0 ** (chunk.info.maxexp - 2))
        return earlier, (belief * earlier, weights)

    actions, rows = (jnp.pad(x, ((0, 1), (0, 0))) for x in chunk.steps()[:2])
    inputs = (actions, rows, jnp.roll(filtered.live, -1, 0), filtered.beliefs)
    return scan(step, jnp.ones_like(filtered.joint), inputs, chunk.mode, reverse=True)[1]


def infer(chunk: Chunk, goal: str) -> tuple[Found, Array]:
    """The answers, and which are in doubt."""
    filtered = forward(chunk, goal in ("filter", "smooth"))
    log_likelihood, doubted = filtered[:2]
    if goal == "likelihood":
        return Found(log_likelihood), doubted
    if goal == "update":
        joint = filtered.joint
        belief = joint * _inverse(chunk.total(joint))
        # The next update may make any state matter, so each needs its relative accuracy.
        if chunk.mode.differentiable:
            plain = chunk._replace(mode=chunk.mode._replace(differentiable=False))
            model, data = lax.stop_gradient((chunk.model, chunk.data))
            doubted |= infer(plain._replace(model=model, data=data), goal)[1]
        else:
            rough = (belief < least_kept(belief.dtype)) | (joint * chunk.info.eps < 1)
            doubted |= ((joint > 0) & rough).any(chunk.axis)
        return Found(log_likelihood, chunk.turned(belief), 0 * chunk.data.underflow), doubted
    beliefs = filtered.beliefs if goal == "filter" else _backward(chunk, filtered)[0]
    return Found(log_likelihood, chunk.turned(beliefs).swapaxes(0, 1)), doubted


def count(chunk: Chunk, counted: Array) -> tuple[Counts, Array, Array]:
    """The counts of the `counted` sequences not in doubt, the log-likelihoods, and the doubts."""
    model, filtered = chunk.model, forward(chunk, True)
    smoothed, weights = _backward(chunk, filtered)
    actions, rows, live = chunk.steps()
    sound = jnp.expand_dims(counted & ~filtered.doubted, chunk.axis)

    def flat(array: Array) -> Array:
        kept = chunk.turned(jnp.where(live & sound[None], array, 0))
        return kept.reshape(-1, kept.shape[-1])

    before, after = flat(filtered.beliefs[:-1]), flat(smoothed[1:])
    pairs = jax.vjp(lambda x: products.in_rows(x, before, actions.ravel()), model.transitions)[1]
    size = model.observations[..., 0].size
    if size <= _MOST_ONE_HOT:
        seen = contract("nr,ns->rs", jax.nn.one_hot(rows.ravel(), size, dtype=after.dtype), after)
    else:
        seen = jax.ops.segment_sum(after, rows.ravel(), size)
    moves = pairs(flat(weights[:-1]))[0]
    counts = Counts(
        jnp.where(model.transitions > 0, model.transitions * moves, 0),
        seen.reshape(model.observations.shape),
        jnp.where(sound, smoothed[0], 0).sum(1 - chunk.axis),
    )
    return counts, filtered.log_likelihood, filtered.doubted
