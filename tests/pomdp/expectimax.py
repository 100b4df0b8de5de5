"""Optimal values of a POMDP by expanding every history, in NumPy."""

import jax.numpy as jnp
import numpy as np

import jaxrl_tab as tab


def optimal_values(pomdp, beliefs, horizon):
    """`[n]` for beliefs `[n, S]`, which need not sum to 1."""
    given = {
        k: np.asarray(x, float) for k, x in vars(pomdp).items() if k != "names" and x is not None
    }
    moves, shows = (
        x / x.sum(-1, keepdims=True) for x in (given["transitions"], given["observations"])
    )
    ended, final = (given.get(x, np.zeros(len(moves))) for x in ("terminal", "terminal_values"))
    rewards = given["rewards"] + (moves * given.get("transition_rewards", 0)).sum(2)

    def values(beliefs, left):
        if left == 0:
            return beliefs @ final
        running = beliefs * (1 - ended)
        joint = np.einsum("nat,atz->nazt", np.tensordot(running, moves, 1), shows)
        later = values(joint.reshape(-1, len(moves)), left - 1).reshape(joint.shape[:3]).sum(2)
        return (beliefs * ended) @ final + (running @ rewards + given["discount"] * later).max(1)

    return values(np.asarray(beliefs, float), horizon)


def random_model(seed, discount, states=4, rooms=1, ending=False):
    """Two actions and observations. The room is known from the actions, if the start's is."""
    rng, size = np.random.default_rng(seed), states * rooms
    room = np.arange(size) // states
    leads = rng.integers(rooms, size=(rooms, 2))[room][:, :, None] == room
    moves = rng.random((size, 2, size)) ** 6 * leads
    shows = rng.dirichlet([0.3, 0.3], (2, size))
    shows[0, ::3] = [1, 0]
    initial = rng.random(size) * (room == 0)
    return tab.POMDP(
        moves / moves.sum(2, keepdims=True),
        shows,
        rng.normal(size=(size, 2)) + rng.choice([-3, 0, 3]),
        jnp.asarray(discount),
        terminal=(np.arange(size) % states == 1) & ending,
        initial=initial / initial.sum(),
        transition_rewards=rng.normal(size=moves.shape),
        terminal_values=rng.normal(size=size),
    )


def beliefs_of(pomdp, count=12):
    """The initial belief, and then random ones."""
    others = np.random.default_rng(0).dirichlet(np.full(pomdp.num_states, 0.1), count - 1)
    return np.vstack([np.asarray(pomdp.initial, float), others])
