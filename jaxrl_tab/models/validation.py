"""Check the values in one MDP, and put it in the form that algorithms use."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_tab._core.precision import finite
from jaxrl_tab._core.reductions import sums
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.mass import is_unit
from jaxrl_tab.models.rewards import Averaging, expected_rewards
from jaxrl_tab.models.rows import Operator, Rows, Successors


class Prepared(NamedTuple):
    """One MDP with its optional parts combined, and every small array finite.

    An invalid model becomes one whose states are all terminal, so that it is solved at once and
    adds nothing to the gradient of arrays that it shares.
    """

    rows: Rows
    """As given. Rows that are not `live` may hold anything."""
    rewards: Array
    """`[S, A]` expected rewards: the terminal value in a terminal state, and 0 where illegal."""
    discount: Array
    continuation: Array | None
    legal: Array
    terminal: Array
    terminal_values: Array | None
    initial: Array
    averaging: Averaging | None
    policy: Array | None
    """Action indices, or normalised probabilities."""
    valid: Array

    @property
    def live(self) -> Array:
        return self.legal & ~self.terminal[..., None]

    @property
    def discounts(self) -> Array:
        """`[S, A]`: the discount on what follows each action, and 0 where it is not `live`."""
        factor = 1 if self.continuation is None else self.continuation
        return jnp.where(self.live, self.discount * factor, 0)

    def only_if(self, valid: Array) -> "Prepared":
        """This model, or its harmless stand-in."""
        return self._replace(
            rewards=jnp.where(valid, self.rewards, 0),
            discount=jnp.where(valid, self.discount, 0),
            legal=self.legal | ~valid,
            terminal=self.terminal | ~valid,
            terminal_values=jax.tree.map(lambda x: jnp.where(valid, x, 0), self.terminal_values),
            initial=jnp.where(valid, self.initial, 0),
            valid=self.valid & valid,
        )


def prepare(mdp: Model, policy: Array | None, timed: bool) -> tuple[Prepared, list[Fault]]:
    """Combine the parts of `mdp`, and list its rules other than `row_faults`.

    If it is `timed`, the horizon may end an episode in any state.
    """
    states, rows = mdp.num_states, mdp.rows()
    if isinstance(rows, Operator):
        rows.check(mdp.num_actions)
    rewards, averaging = expected_rewards(mdp, rows)
    terminal = jnp.zeros(states, bool) if mdp.terminal is None else mdp.terminal
    legal = rewards != -jnp.inf
    if mdp.legal is not None:
        legal &= mdp.legal
    stuck = ~legal.any(1)
    live = legal & ~terminal[:, None]
    outside = ~((mdp.discount >= 0) & (mdp.discount <= 1))
    faults = [
        Fault(outside, "the discount is {value:.8g}, but must be from 0 to 1", mdp.discount),
        Fault(live & ~jnp.isfinite(rewards), "the reward of {place} is {value}", rewards),
        Fault(stuck & ~terminal, "{place} has no legal action, and is not terminal", stuck),
    ]
    rewards = jnp.where(live, rewards, 0)
    worth = None
    if mdp.terminal_values is not None:
        worth = jnp.where(terminal | timed, mdp.terminal_values, 0)
        faults.append(
            Fault(~jnp.isfinite(worth), "the terminal value of {place} is {value}", worth)
        )
        rewards += jnp.where(terminal, worth, 0)[:, None]
    continuation = mdp.continuation
    if continuation is not None:
        usable = (continuation >= 0) & (continuation < jnp.inf)
        faults.append(
            Fault(live & ~usable, "the continuation of {place} is {value:g}", continuation)
        )
        continuation = jnp.where(live & usable, continuation, 0)
    initial = mdp.initial
    if initial is None:
        initial = jnp.full(states, 1 / states, rewards.dtype)
    else:
        total = initial.sum()
        faults.append(
            Fault(~(initial >= 0), "the initial probability of {place} is {value:g}", initial)
        )
        faults.append(
            Fault(~is_unit(total), "the initial distribution sums to {value:g}, not 1", total)
        )
    if policy is not None:
        faults += policy_faults(policy, legal, terminal)
        policy = normalised_policy(policy, live)
    legal |= stuck[:, None]
    model = Prepared(
        rows,
        rewards,
        mdp.discount,
        continuation,
        legal,
        terminal,
        worth,
        initial,
        averaging,
        policy,
        jnp.bool_(True),
    )
    return model, faults


def row_faults(model: Prepared) -> list[Fault]:
    """The rules that cost a read of the transitions. The solvers check them as they search."""
    rows, live = model.rows, model.live
    faults = []
    if isinstance(rows, Successors):
        strays = rows.strays()
        stray = jnp.take_along_axis(rows.states, strays.argmax(2)[..., None], 2)[..., 0]
        message = f"a successor of {{place}} is {{value}}, but the states are 0 to {len(live) - 1}"
        faults.append(Fault(live & strays.any(2), message, stray))
    if isinstance(rows, Operator):
        total = rows.mass()
    else:
        total, negative = sums([rows.probabilities, jnp.minimum(rows.probabilities, 0)], 2)
        message = "the transitions of {place} include the probability {value:g}"
        faults.append(Fault(live & (negative < 0), message, rows.probabilities.min(2)))
    message = "the transitions of {place} sum to {value:g}, not 1"
    return [*faults, Fault(live & ~is_unit(total), message, total)]


def policy_faults(policy: Array, legal: Array, terminal: Array) -> Iterator[Fault]:
    acting = ~terminal
    if jnp.issubdtype(policy.dtype, jnp.integer):
        actions = legal.shape[1]
        taken = policy[:, None] == jnp.arange(actions, dtype=policy.dtype)[None]
        message = f"the policy takes action {{value}} in {{place}}, outside 0 to {actions - 1}"
        yield Fault(acting & ~taken.any(1), message, policy)
    else:
        taken = policy > 0
        yield Fault(
            acting[:, None] & ~(policy >= 0),
            "the policy gives {place} the probability {value:g}",
            policy,
        )
        yield Fault(
            acting & ~is_unit(policy.sum(1)),
            "the policy's probabilities in {place} sum to {value:g}, not 1",
            policy.sum(1),
        )
    yield Fault(
        acting[:, None] & taken & ~legal, "the policy takes the illegal action at {place}", taken
    )


def normalised_policy(policy: Array, live: Array) -> Array:
    """A usable policy in every state, whatever was given for terminal or faulty ones."""
    if jnp.issubdtype(policy.dtype, jnp.integer):
        return jnp.clip(policy, 0, live.shape[1] - 1)
    weights = jnp.where(live & (policy >= 0), finite(policy), 0)
    total = weights.sum(1, keepdims=True)
    return jnp.where(total > 0, weights / jnp.where(total > 0, total, 1), 1 / live.shape[1])
