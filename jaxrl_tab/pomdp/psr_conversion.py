"""The exact PSR of a POMDP."""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_tab._core.precision import working_dtype
from jaxrl_tab.models.pomdp import POMDP
from jaxrl_tab.pomdp._tables import Tables, on_host, require_pomdp
from jaxrl_tab.pomdp.psr import PSR, Test

MOST_ENTRIES = 2**27


def to_psr(pomdp: POMDP, *, tol: float = 1e-9) -> PSR:
    """A PSR that gives every sequence the chance that the POMDP does, with K ≤ S core tests.

    A test's outcome u is its chance from each state: u(∅) = 1, and u(azt) = G[a, z]·u(t) with
    G[a, z] = T[a]·diag(O[a, z]). The core tests are the shortest whose outcomes span all others
    (Littman, Sutton and Singh, 2001).

    Their own chances are a poor state, since long tests are nearly dependent. So the state is the
    belief, moved onto K states whose outcomes span the others', and `outcomes` maps it to those
    chances. If K = S it is the belief itself. This runs on the host, in float64.

    Args:
        pomdp: One model, with A·Z·S² at most 2²⁷. Its rewards play no part.
        tol: A new direction counts if its length is above this, once each G is scaled to norm 1.

    Example:
        >>> psr = tab.pomdp.to_psr(tab.problems.tiger())
        >>> psr.rank, psr.core_tests
        (2, ((), ((0, 0),)))
    """
    size = require_pomdp(pomdp).num_actions * pomdp.num_observations * pomdp.num_states**2
    if size > MOST_ENTRIES:
        raise ValueError(f"the operators may need {size:,} entries; the limit is {MOST_ENTRIES:,}")
    if not 0 < tol < 1:
        raise ValueError(f"tol is {tol}, but must be between 0 and 1")
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(pomdp)) or pomdp.batch_shape:
        raise TypeError("to_psr takes one POMDP, outside jit, vmap and grad, as its rank may vary")
    model = on_host(pomdp, "to_psr", endless=False)
    tests, outcomes, basis = _core(model, tol)
    kept, shares = _interpolation(basis)
    # G·C = C·Mᵀ, and the kept rows of C are the identity.
    reaching = model.transitions[kept].transpose(1, 2, 0)
    dtype = working_dtype(*jax.tree.leaves(pomdp))
    operators = np.empty((*model.observations.shape[::2], len(kept), len(kept)), dtype)
    for action, seen in np.ndindex(operators.shape[:2]):
        likelihood = model.observations[action, :, seen]
        where = np.flatnonzero(likelihood)
        operators[action, seen] = shares[where].T * likelihood[where] @ reaching[action, where]
    return PSR(
        jnp.asarray(operators),
        jnp.asarray(np.ones(len(kept), dtype)),
        (model.initial @ shares).astype(dtype),
        outcomes=jnp.asarray(outcomes[:, kept].astype(dtype)),
        core_tests=tuple(tests),
        names=pomdp.names and dataclasses.replace(pomdp.names, states=None),
    )


def _core(model: Tables, tol: float) -> tuple[list[Test], np.ndarray, np.ndarray]:
    """The core tests, their `[K, S]` outcomes, and an orthonormal basis `[K, S]` of those.

    As in Arnoldi's method, G is applied to the basis and not to the outcomes, which fade with
    length. The span is the same, because every earlier vector has been extended already.
    """
    actions, states, count = model.observations.shape
    moves, likelihoods = model.transitions.transpose(1, 2, 0), model.observations.swapaxes(1, 2)
    scales = (likelihoods @ moves).max(-1, keepdims=True)
    scaled = likelihoods / np.where(scales > 0, scales, 1)
    tests: list[Test] = [()]
    outcomes, basis = [np.ones(states)], np.zeros((states, states))
    basis[0] = states**-0.5
    for parent, test in enumerate(tests):
        if len(tests) == states:
            break
        candidates = (scaled * basis[parent] @ moves).reshape(actions * count, states)
        for index in _extend(basis, len(tests), candidates, tol):
            action, seen = divmod(index, count)
            tests.append(((action, seen), *test))
            outcomes.append(likelihoods[action, seen] * outcomes[parent] @ moves[action])
    return tests, np.array(outcomes), basis[: len(tests)]


def _extend(basis: np.ndarray, size: int, candidates: np.ndarray, tol: float) -> Iterator[int]:
    """Add to the first `size` orthonormal rows, each time from the candidate farthest from them."""
    rest = candidates - candidates @ basis[:size].T @ basis[:size]
    for row in range(size, len(basis)):
        lengths = np.sqrt(np.vecdot(rest, rest))
        if lengths.max() <= tol:
            return
        # The first of those that tie, so that rounding does not choose.
        best = int((lengths >= lengths.max() * (1 - 1e-6)).argmax())
        # A second projection removes what cancellation left of the first.
        new = rest[best] - basis[:row] @ rest[best] @ basis[:row]
        basis[row] = new / np.linalg.norm(new)
        rest -= np.outer(rest @ basis[row], basis[row])
        yield best


def _interpolation(basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """K states, and the `[S, K]` shares C in which they make up each state's outcomes."""
    rank, states = basis.shape
    if rank == states:
        return np.arange(states), np.eye(states)
    kept = np.sort(list(_extend(np.zeros((rank, rank)), 0, basis.T, 0)))
    shares = np.linalg.solve(basis[:, kept], basis).T
    # States that are merely alike then merge exactly, and impossible sequences stay so.
    whole = shares.round()
    return kept, np.where(abs(shares - whole) < 1e-11, whole, shares)
