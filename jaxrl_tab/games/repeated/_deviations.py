"""Find the earliest profitable deviation from a pair of automata whose states are public."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.driver import closure
from jaxrl_tab._core.precision import roundoff
from jaxrl_tab._core.status import Status
from jaxrl_tab.games.repeated._advantages import (
    Assessment,
    Choices,
    assess,
    best_policy,
    gains,
    improved,
)
from jaxrl_tab.games.repeated._machines import Machine, trembling
from jaxrl_tab.games.repeated._match import Pair, hidden_state_faults, rules
from jaxrl_tab.games.repeated.payoffs import overflow_status
from jaxrl_tab.models.faults import Fault
from jaxrl_tab.models.normal_form import NormalFormGame

_FEWEST_ROUNDINGS_FROM_ONE = 64


def public_rules(automata: Pair, **inputs: Any) -> list[Fault]:
    remedy = "put the chance in its outputs, as memory_one does"
    hidden = (hidden_state_faults(x, f"player {i}", remedy) for i, x in enumerate(automata))
    return rules(**inputs) + [fault for faults in hidden for fault in faults]


class Arena(NamedTuple):
    """The S pairs of states, and all about them that does not depend on the discount."""

    choices: Choices
    """With a first axis for the two players."""
    successors: Array
    """`[S, A, B]`."""
    possible: Array
    """`[S, A, B]` whether a history may hold these actions."""
    depths: Array
    """`[S]` the length of the shortest history that leads there, or S if there is none."""
    perfect: Array
    """Whether every history counts, and not only those that the automata may play."""

    @staticmethod
    def of(game: NormalFormGame, automata: Pair, noise: Array | None, perfect: Array) -> "Arena":
        first, second = (Machine.of(x, noise) for x in automata)
        width = len(second.initial)
        size = len(first.initial) * width
        own, other = (lax.argmax(x.transitions, 3, jnp.int32) for x in (first, second))
        successors = (width * own[:, None] + other.mT[None]).reshape(size, *game.num_actions)
        rows, columns = first.outputs.repeat(width, 0), jnp.tile(second.outputs, (len(own), 1))
        possible = (rows > 0)[:, :, None] & (columns > 0)[:, None] | perfect

        def choices(payoffs: Array, own: Array, rival: Array, successors: Array) -> Choices:
            # A player with fewer actions has the last one several times.
            actions = jnp.minimum(jnp.arange(max(payoffs.shape), dtype=jnp.int32), len(payoffs) - 1)
            pure = trembling(jax.nn.one_hot(actions, len(payoffs), dtype=own.dtype), noise)
            played = jnp.concatenate([own[:, None], pure[None].repeat(size, 0)], 1)
            chances = played[..., None] * rival[:, None, None]
            spread = jax.vmap(lambda x, to: jnp.zeros_like(own[:, 0]).at[to].add(x), (0, None))
            paid = chances * payoffs[None, None]
            return Choices(
                jax.vmap(spread)(chances, successors), paid.sum((2, 3)), abs(paid).sum((2, 3))
            )

        def deepen(depths: Array) -> Array:
            return depths.at[successors].min(jnp.where(possible, depths[:, None, None] + 1, size))

        both = (
            choices(game.payoffs[0], rows, columns, successors),
            choices(game.payoffs[1].T, columns, rows, successors.mT),
        )
        start = jnp.outer(first.initial > 0, second.initial > 0).ravel()
        depths = closure(deepen, jnp.where(start, jnp.int32(0), size))
        return Arena(
            jax.tree.map(lambda *x: jnp.stack(x), *both), successors, possible, depths, perfect
        )

    @property
    def start(self) -> Array:
        return lax.argmin(self.depths, 0, jnp.int32)

    def history(self, state: Array) -> Array:
        """`[S - 1, 2]` the actions of a shortest history that leads to `state`, and then -1."""
        shape, count = self.successors.shape, self.successors.size
        shortest = self.possible & (self.depths[self.successors] == self.depths[:, None, None] + 1)
        edges = jnp.where(shortest, jnp.arange(count, dtype=jnp.int32).reshape(shape), count)
        entered_by = jnp.full_like(self.depths, count).at[self.successors].min(edges)

        def step_back(state: Array, time: Array) -> tuple[Array, Array]:
            earlier, *actions = jnp.unravel_index(entered_by[state], shape)
            played = time < self.depths[state]
            return jnp.where(played, earlier, state), jnp.where(played, jnp.stack(actions), -1)

        return lax.scan(step_back, state, jnp.arange(shape[0] - 1, dtype=jnp.int32), reverse=True)[
            1
        ]


class Deviation(NamedTuple):
    depth: Array
    """The rounds before it starts, or S if none is profitable."""
    state: Array
    """The pair of states where it starts."""
    origin: Array
    """The pair of states from which its gain is counted."""
    gain: Array
    """That of keeping to the policy of `deviated`."""
    single: Array
    """Whether the first departure pays by itself, and is all that needs to be shown."""
    followed: Assessment
    deviated: Assessment


class Findings(NamedTuple):
    deviation: Deviation
    player: Array
    holds: Array
    payoffs: Array
    status: Array


def search(arena: Arena, discount: Array, caution: float = 1) -> Findings:
    """A gain counts if it is over `caution` times its doubt."""
    size = len(arena.depths)

    def for_player(choices: Choices) -> tuple[Deviation, Array]:
        followed = assess(choices, jnp.zeros_like(arena.depths), discount)
        sure = improved(followed, caution * followed.doubt)
        single = arena.perfect & ((sure > 0) & (arena.depths < size)).any()
        first = jnp.where(single, sure, improved(followed, caution * followed.local_doubt))
        deviated, stable = best_policy(choices, discount, followed, first, single)
        gain, doubt = gains(deviated, followed, discount)
        pays = gain > caution * doubt
        starts = (deviated.policy > 0) & jnp.where(arena.perfect, single | pays, pays[arena.start])
        depths = jnp.where(starts, arena.depths, size)
        state = lax.argmin(depths, 0, jnp.int32)
        origin = jnp.where(arena.perfect, state, arena.start)
        status = jnp.where(stable, Status.CONVERGED.value, Status.MAX_STEPS.value)
        return (
            Deviation(depths.min(), state, origin, gain[origin], single, followed, deviated),
            jnp.maximum(status, overflow_status(followed.doubt + deviated.doubt)),
        )

    deviations, status = jax.vmap(for_player)(arena.choices)
    player = lax.argmin(deviations.depth, 0, jnp.int32)
    blurred = 1 - discount < _FEWEST_ROUNDINGS_FROM_ONE * roundoff(discount.dtype)
    return Findings(
        deviation=jax.tree.map(lambda x: x[player], deviations),
        player=player,
        holds=deviations.depth.min() == size,
        payoffs=deviations.followed.values[:, arena.start],
        status=jnp.maximum(status.max(), blurred * Status.STALLED.value).astype(jnp.int8),
    )
