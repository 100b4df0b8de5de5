"""A prior over a few MDPs, as a POMDP."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_tab._core.precision import finite
from jaxrl_tab._core.pytree import declared_axes
from jaxrl_tab.models.base import MASKS
from jaxrl_tab.models.faults import Fault, distribution_faults
from jaxrl_tab.models.mdp import MDP
from jaxrl_tab.models.names import Names
from jaxrl_tab.models.pomdp import POMDP
from jaxrl_tab.models.tasks import Given, Task, run
from jaxrl_tab.models.validation import prepare, row_faults

_MOST_ENTRIES = 2**28


def hidden_model(
    mdps: MDP, prior: ArrayLike | None = None, *, start: ArrayLike | None = None
) -> POMDP:
    """The POMDP whose hidden state says which MDP is true. Its optimal policy is Bayes-optimal.

    The agent sees each state and reward. If up to C different rewards are paid for one transition,
    then the state (m·S + s)·C + c is state s of model m after the c-th of them, in the order of the
    models, and it shows the observation s·C + c. C is 1 if the models agree on the rewards. Under
    `jit`, it is M unless they share those arrays.

    Args:
        mdps: Models whose last batch axis lists the M candidates. They have one discount, and every
            action is legal.
        prior: `[..., M]` their probabilities; by default equal.
        start: `[...]` the first state, which the agent sees. By default the models' `initial` must
            name one.
    """
    if not isinstance(mdps, MDP) or mdps.continuation is not None:
        raise TypeError(
            "expected dense MDPs without a continuation. to_dense averages the rewards of a "
            "repeated successor, whose mean would give the model away; give each outcome a state"
        )
    if not mdps.batch_shape:
        raise ValueError("the MDP needs a batch axis that lists the candidates; see tab.stack")
    count = mdps.batch_shape[-1]
    fields: dict[str, Any] = {}
    for field, axes in declared_axes(mdps).items():
        if (array := vars(mdps)[field]) is not None:
            shape, split = jnp.shape(array), jnp.ndim(array) - len(axes)
            array = jnp.broadcast_to(array, (*shape[:split][:-1], count, *shape[split:]))
            kind = "mask" if field in MASKS else "numbers"
            fields[field] = Given(array, ("model", *axes), kind != "mask", kind)
    kinds = _kinds_of_reward(mdps, count)
    if (count * mdps.num_states * kinds) ** 2 * mdps.num_actions > _MOST_ENTRIES:
        raise ValueError(
            f"{count} models, with {kinds} rewards to tell apart, need over 2²⁸ entries"
        )
    fields |= {"prior": Given(prior, ("model",)), "start": Given(start, (), False, "indices")}
    pomdp = run(Task(_joined, (kinds,), _rules), **fields)
    return dataclasses.replace(pomdp, names=mdps.names and Names(actions=mdps.names.actions))


def _paid(rewards: Array, transition_rewards: Array | None) -> Array:
    """`[..., S, A, S]`, or with a last axis of 1."""
    extra = 0 if transition_rewards is None else transition_rewards
    return jnp.add(*jnp.broadcast_arrays(rewards[..., None], extra))


def _ranks(paid: Array) -> Array:
    """Along the first axis, how many other numbers appear before each first does."""
    first = (paid[:, None] == paid[None]).argmax(0)
    is_first = first == jax.lax.broadcasted_iota(first.dtype, first.shape, 0)
    return jnp.take_along_axis(is_first.cumsum(0) - 1, first, 0).astype(jnp.int32)


def _kinds_of_reward(mdps: MDP, count: int) -> int:
    paid = jax.lax.stop_gradient(_paid(mdps.rewards, mdps.transition_rewards))
    if paid.ndim == 3 or paid.shape[-4] == 1:
        return 1
    if isinstance(paid, jax.core.Tracer):
        return count
    ordered = jnp.sort(finite(paid), -4)
    return 1 + int((jnp.diff(ordered, axis=-4) != 0).sum(-4).max())


def _rules(_: int, prior: Array | None = None, start: Array | None = None, **fields: Any) -> Any:
    def of_model(own: dict[str, Any]) -> tuple[list[Fault], Array]:
        model, faults = prepare(MDP(**own), None, timed=True)
        barred = ~model.legal & ~model.terminal[:, None]
        illegal = Fault(barred, "{place} is illegal, but a POMDP has no illegal actions", barred)
        return [*faults, *row_faults(model), illegal], model.initial

    faults, initial = jax.vmap(of_model)(fields)
    faults = [dataclasses.replace(x, axes=("model", *x.axes)) for x in faults]
    discount, states = fields["discount"], initial.shape[1]
    message = "{place} has the discount {value:g}, but the models must share one"
    faults.append(Fault(discount != discount[0], message, discount, ("model",)))
    if start is None:
        vague = (initial > 0).any(0).sum() > 1
        faults.append(Fault(vague, "the models may start in several states; give start=", vague))
    else:
        faults.append(Fault((start < 0) | (start >= states), "there is no state {value}", start))
    return faults + ([] if prior is None else distribution_faults("the prior", prior, ("model",)))


def _joined(kinds: int, prior: Any = None, start: Any = None, **fields: Any) -> POMDP:
    moves, paid = fields["transitions"], _paid(fields["rewards"], fields.get("transition_rewards"))
    (count, states, actions, _), dtype = moves.shape, moves.dtype
    size, shown = count * states * kinds, states * kinds

    def for_each_kind(array: Array) -> Any:
        return array.repeat(kinds, 1).reshape(size, *array.shape[2:])

    def between_states(array: Array) -> Array:
        """From `[M, S, A, S·C]`. No step changes the model."""
        same = jnp.eye(count, dtype=bool)[:, None, None, :, None]
        return for_each_kind(
            jnp.where(same, array[:, :, :, None], 0).reshape(*moves.shape[:3], size)
        )

    kind = jax.nn.one_hot(_ranks(finite(paid)), kinds, dtype=dtype)
    if start is None:
        start = fields["initial"][0].argmax() if "initial" in fields else 0
    prior = jnp.full(count, 1 / count, dtype) if prior is None else prior
    extra = fields.get("transition_rewards")
    return POMDP(
        between_states((moves[..., None] * kind).reshape(*moves.shape[:3], shown)),
        jnp.tile(jnp.eye(shown, dtype=dtype), (actions, count, 1)),
        for_each_kind(fields["rewards"]),
        fields["discount"][0],
        initial=jnp.outer(prior, jax.nn.one_hot(start * kinds, shown, dtype=dtype)).ravel(),
        transition_rewards=None if extra is None else between_states(extra.repeat(kinds, 3)),
        **{x: for_each_kind(fields[x]) for x in ("terminal", "terminal_values") if x in fields},
    )
