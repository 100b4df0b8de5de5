"""MDPs from the arrays of QuantEcon and pymdptoolbox. Neither package is needed."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxrl_tab._core.precision import requested_dtype
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.models import scipy_rows
from jaxrl_tab.models.mdp import MDP
from jaxrl_tab.models.names import Names
from jaxrl_tab.models.sparse import SparseMDP


def from_quantecon(
    R: Any,
    Q: Any = None,
    beta: ArrayLike | None = None,
    s_indices: Any = None,
    a_indices: Any = None,
    *,
    dtype: DTypeLike | None = None,
) -> MDP | SparseMDP:
    """The MDP of a `DiscreteDP`, or of the arguments that would make one.

    States and actions keep their numbers. A `DiscreteDP`'s `state_values` and `action_values`
    become names. A sparse `Q` gives a `SparseMDP`.

    Args:
        R: A `DiscreteDP`, or rewards: `[S, A]` in the product form, or `[L]` for L pairs of a state
            and an action. An action is illegal where its reward is -inf or its pair is not listed.
        Q: `[S, A, S]`, or `[L, S]`, which may be sparse.
        beta: `[...]` the discount.
        s_indices, a_indices: `[L]` the state and action of each pair.
        dtype: float32 or float64.

    Example:
        >>> R, Q = [5, 10, -1], [[0.5, 0.5], [0, 1], [0, 1]]
        >>> tab.from_quantecon(R, Q, 0.95, [0, 0, 1], [0, 1, 0]).legal.tolist()
        [[True, True], [True, False]]
    """
    dtype, names = requested_dtype(dtype), None
    if hasattr(R, "Q") and all(x is None for x in (Q, beta, s_indices, a_indices)):
        labels = [getattr(R, field, None) for field in ("state_values", "action_values")]
        if any(x is not None for x in labels):
            names = Names(*(None if x is None else np.asarray(x).tolist() for x in labels))
        R, Q, beta, s_indices, a_indices = R.R, R.Q, R.beta, R.s_indices, R.a_indices
    if Q is None or beta is None:
        raise TypeError("from_quantecon takes a DiscreteDP alone, or R, Q and beta")
    rewards, discount = _dense("R", R, dtype), jnp.asarray(beta, dtype)
    rows = Q.tocsr().astype(dtype) if _is_sparse(Q) else _dense("Q", Q, dtype)
    if (rewards.ndim, rows.ndim) == (2, 3):
        return MDP(rows, rewards, discount, names=names)
    if rows.ndim != 2 or rewards.shape != rows.shape[:1] or not rewards.size:
        raise InvalidModelError(
            "R and Q must have the shapes [S, A] and [S, A, S], or [L] and [L, S], not "
            f"{list(rewards.shape)} and {list(rows.shape)}"
        )
    named = len((names or Names()).actions or ())
    source = _pairs(s_indices, a_indices, len(rewards), rows.shape[1], named)
    legal = source >= 0
    options: dict[str, Any] = {"legal": None if legal.all() else legal, "names": names}
    rewards = np.where(legal, rewards[source], 0)
    if not _is_sparse(rows):
        return MDP(rows[source] * legal[..., None], rewards, discount, **options)
    listed = rows[source.ravel()]
    listed.data *= np.repeat(legal.ravel(), np.diff(listed.indptr))
    return SparseMDP.from_scipy(listed, rewards, discount, **options)


def _pairs(s_indices: Any, a_indices: Any, count: int, states: int, named: int) -> np.ndarray:
    """`[S, A]` the place of each pair in the lists, or -1. `named` actions may go unused."""
    state, action = np.asarray(s_indices), np.asarray(a_indices)
    for name, index in (("s_indices", state), ("a_indices", action)):
        if index.shape != (count,) or index.dtype.kind not in "iu" or index.min() < 0:
            raise InvalidModelError(f"{name} must be {count} integers from 0, one for each reward")
    if state.max() >= states:
        raise InvalidModelError(f"s_indices holds {state.max()}, but Q has {states} columns")
    source = np.full((states, max(named, int(action.max()) + 1)), -1)
    source[state, action] = np.arange(count)
    for i in np.flatnonzero(source[state, action] != np.arange(count))[:1]:
        raise InvalidModelError(f"state {state[i]}, action {action[i]} is listed twice")
    return source


def from_mdptoolbox(
    transitions: Any, reward: Any, discount: ArrayLike, *, dtype: DTypeLike | None = None
) -> MDP | SparseMDP:
    """The MDP of pymdptoolbox's P and R. Any sparse matrix in P gives a `SparseMDP`.

    Args:
        transitions: `[A, S, S]`, or a list, tuple or object array of A matrices, dense or sparse.
        reward: `[S]`, `[S, A]`, or one for each transition in any layout of `transitions`. As in
            pymdptoolbox, a square array is `[S, A]`. A list of S lists of S numbers is refused.
        discount: `[...]`.
        dtype: float32 or float64.

    Example:
        >>> stay, swap = [[1, 0], [0, 1]], [[0, 1], [1, 0]]
        >>> tab.from_mdptoolbox([stay, swap], [0, 1], 0.5).rewards.tolist()
        [[0.0, 0.0], [1.0, 1.0]]
    """
    dtype = requested_dtype(dtype)
    matrices = _matrices("transitions", transitions, dtype)
    if not matrices:
        raise InvalidModelError("transitions must be [A, S, S], or a list of A matrices [S, S]")
    states, actions = matrices[0].shape[0], len(matrices)
    paid = _matrices("reward", reward, dtype)
    for name, given in (("transitions", matrices), ("reward", paid or matrices)):
        if (shapes := [x.shape for x in given]) != [(states, states)] * actions:
            raise InvalidModelError(
                f"{name} must have a matrix [S={states}, S={states}] for each of {actions} "
                f"actions, not {len(shapes)} of the shapes {sorted(set(shapes))}; "
                "the action comes first"
            )
    rewards = np.zeros((states, actions), dtype)
    if not paid:
        rewards = _pair_rewards(reward, states, actions, dtype)
    discount = jnp.asarray(discount, dtype)
    if not any(map(_is_sparse, matrices)):
        table = np.stack([_dense("reward", x, dtype) for x in paid], 1) if paid else None
        return MDP(np.stack(matrices, 1), rewards, discount, transition_rewards=table)

    from scipy import sparse

    successors, chances = scipy_rows.listed([sparse.csr_array(x, dtype=dtype) for x in matrices])
    state, table = np.arange(states).repeat(successors.shape[2]), None
    if paid:
        own = (sparse.csr_array(x)[state, successors[:, a].ravel()] for a, x in enumerate(paid))
        table = np.stack([x.reshape(states, -1) for x in own], 1).astype(dtype)
    return SparseMDP(successors, chances, rewards, discount, transition_rewards=table)


def _matrices(name: str, given: Any, dtype: np.dtype) -> list[Any]:
    """The matrix of each action, or nothing if it has another layout."""
    if _is_sparse(given) or not np.iterable(given):
        return []
    items = list(given) if getattr(given, "ndim", 1) != 2 else []
    if not items or not (_is_sparse(items[0]) or _dense(name, items[0], dtype).ndim == 2):
        return []
    return [x if _is_sparse(x) else _dense(name, x, dtype) for x in items]


def _pair_rewards(reward: Any, states: int, actions: int, dtype: np.dtype) -> np.ndarray:
    rewards = _dense("reward", reward, dtype)
    if rewards.shape == (states,):
        return rewards[:, None].repeat(actions, 1)
    if rewards.shape != (states, actions):
        raise InvalidModelError(
            f"reward must have the shape [S={states}], [S, A={actions}] or [A, S, S], "
            f"not {list(rewards.shape)}"
        )
    if states == actions > 1 and isinstance(reward, list | tuple):
        raise InvalidModelError(
            "with as many states as actions, a list of rewards may have a row for each state or "
            "for each action; pass an array [S, A]"
        )
    return rewards


def _is_sparse(x: Any) -> bool:
    return hasattr(x, "tocsr")


def _dense(name: str, x: Any, dtype: np.dtype) -> np.ndarray:
    try:
        with np.errstate(over="raise"):
            return np.asarray(x.toarray() if _is_sparse(x) else x, dtype)
    except FloatingPointError:
        raise InvalidModelError(f"{name} holds a number that is too large for {dtype}") from None
    except (TypeError, ValueError) as error:
        raise InvalidModelError(f"{name} is not a rectangular array of numbers") from error
