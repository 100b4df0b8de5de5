"""Learn a PSR from sequences by least squares (Boots, Siddiqi and Gordon, 2011)."""

import math
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxrl_tab._core.precision import requested_dtype
from jaxrl_tab.pomdp._arguments import checked_count
from jaxrl_tab.pomdp._windows import Windows, read_windows
from jaxrl_tab.pomdp.psr import PSR

_SPLITS, _BLOCKS = 4, 64


def learn_psr(
    actions: ArrayLike,
    observations: ArrayLike,
    *,
    lengths: ArrayLike | None = None,
    propensities: ArrayLike | None = None,
    rank: int | None = None,
    history_length: int = 1,
    test_length: int = 1,
    num_actions: int | None = None,
    num_observations: int | None = None,
    dtype: DTypeLike | None = None,
) -> PSR:
    """Estimate H[t, h] = P(t | h) and H[a, z][t, h] = P(azt | h), and solve M[a, z]·H = H[a, z].

    With H ≈ UΣVᵀ at rank K, that is M[a, z] = Uᵀ·H[a, z]·V·Σ⁻¹. Each history h is weighted by the
    root of its count. There are no iterations and no local optima. This runs on the host.

    The estimate converges to the true system if tests and histories of these lengths reach its
    rank, every action keeps a chance, and lengths do not depend on what happened. The actions may
    come from any fixed rule on the last `history_length` steps, or with `propensities` from any
    policy that cannot see the hidden state.

    Args:
        actions, observations: `[..., T]` indices. All the sequences come from one system.
        lengths: `[...]` how many steps count. The others may hold anything.
        propensities: `[..., T]` the chance that the policy gave to each action that it took.
        rank: K. By default, the number of singular values that stand clear of the sampling noise.
        history_length, test_length: In steps. Counting takes a table of about
            (A·Z)^(history_length + 1 + test_length) entries, and the limit is 2²⁵.
        num_actions, num_observations: By default, one more than the largest index.
        dtype: float32 or float64.

    Example:
        >>> alternating = jnp.arange(1000) % 2
        >>> psr = tab.pomdp.learn_psr(0 * alternating, alternating)
        >>> psr.rank
        2
    """
    dtype = requested_dtype(dtype)
    given = (actions, observations, lengths, propensities)
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(given)):
        raise TypeError("learn_psr runs on the host; under jit, vmap or grad use pomdp.fit_em")
    sizes = {"history_length": history_length, "test_length": test_length, "rank": rank}
    sizes |= {"num_actions": num_actions, "num_observations": num_observations}
    for name, size in sizes.items():
        if size is not None:
            checked_count(name, size, 1)
    windows = read_windows(*given, num_actions, num_observations, history_length, 1 + test_length)
    tests = windows.symbols**test_length
    chances, counts = _conditionals(windows.tally(1 + test_length), windows)
    chances, weights = chances.reshape(-1, windows.symbols, tests), np.sqrt(counts)
    hankel = _hankel(windows, test_length)
    left, values, right = np.linalg.svd(hankel.T * weights, full_matrices=False)
    rank = rank or max(1, int((values > _noise(windows, test_length)).sum()))
    if rank > (most := int((values > 1e-10 * values[0]).sum())):
        raise ValueError(
            f"rank is {rank}, but these data give at most {most}; "
            "for more, raise history_length and test_length"
        )
    basis, inverse = left[:, :rank], weights[:, None] * right[:rank].T / values[:rank]
    operators = np.einsum("hst,ti,hj->sij", chances, basis, inverse, optimize=True)
    normaliser = inverse.sum(0)
    # The last history is the start of a sequence.
    initial, average = hankel[-1] @ basis, counts @ hankel @ basis
    average /= normaliser @ average
    initial += (1 - normaliser @ initial) * average
    return PSR(
        operators.reshape(windows.actions, windows.observations, rank, rank).astype(dtype),
        normaliser.astype(dtype),
        initial.astype(dtype),
        floor=np.asarray(1 / (windows.observations * math.sqrt(1 + counts.sum())), dtype),
        restart=average.astype(dtype),
    )


def _conditionals(tally: np.ndarray, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    """From `[histories, tests]` counts, P(test's observations | history, its actions) and n(h).

    A test's chance is the product of each step's, given all before it. The policy cancels from
    each factor. One more count, shared as over all histories, fills the gaps in the data.
    """
    chances, pair = np.ones_like(tally), (windows.actions, windows.observations)
    level = tally
    while level.shape[1] > 1:
        level = level.reshape(len(tally), -1, *pair)
        pooled = level.sum(0) + 1 / windows.observations
        factor = level + pooled / pooled.sum(-1, keepdims=True)
        factor /= factor.sum(-1, keepdims=True)
        chances.reshape(*level.shape, -1)[...] *= factor[..., None]
        level = level.sum((2, 3))
    return chances, tally.sum(1)


def _hankel(windows: Windows, steps: int, chosen: Any = slice(None)) -> np.ndarray:
    return _conditionals(windows.tally(steps, chosen), windows)[0]


def _noise(windows: Windows, steps: int) -> float:
    """A bound on the norm of the weighted Hankel matrix's error, from halves of the data."""
    total, random = len(windows.codes), np.random.default_rng(0)
    blocks, weights = np.arange(total) * _BLOCKS // total, np.sqrt(windows.tally(0))
    errors = []
    for _ in range(_SPLITS):
        half = (random.permutation(_BLOCKS) % 2 == 0)[blocks]
        difference = _hankel(windows, steps, half) - _hankel(windows, steps, ~half)
        errors.append(np.linalg.norm(weights * difference / 2, 2))
    # The margin grows, so that in the end noise is never taken for a dimension.
    return max(1, max(errors) * math.sqrt(math.log(1 + total)) / 2)
