"""Learn a PSR from sequences by least squares (Boots, Siddiqi and Gordon, 2011)."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxrl_tab._core.arrays import whole_number
from jaxrl_tab._core.precision import requested_dtype
from jaxrl_tab.pomdp._windows import Log, Windows, read_log
from jaxrl_tab.pomdp.psr import PSR
from jaxrl_tab.pomdp.psr_filtering import filter_psr

_LENGTHS = ((1, 1), (2, 1), (1, 2), (2, 2), (3, 3), (4, 4))
_MOST_SEARCHED = 2**22
_SPLITS, _BLOCKS = 4, 64
_RANKS_TRIED, _SAMPLE = 8, 2**13


def learn_psr(
    actions: ArrayLike,
    observations: ArrayLike,
    *,
    lengths: ArrayLike | None = None,
    propensities: ArrayLike | None = None,
    rank: int | None = None,
    history_length: int | None = None,
    test_length: int | None = None,
    num_actions: int | None = None,
    num_observations: int | None = None,
    dtype: DTypeLike | None = None,
) -> PSR:
    """Estimate H[t, h] = P(t | h) and H[a, z][t, h] = P(azt | h), and solve M[a, z]·H = H[a, z].

    With H ≈ UΣVᵀ at rank K, that is M[a, z] = Uᵀ·H[a, z]·V·Σ⁻¹. Each history h is weighted by the
    root of its count. There are no iterations and no local optima. This runs on the host.

    The estimate converges to the true system if tests and histories of these lengths reach its
    rank, every action keeps a chance, and lengths do not depend on what happened. The actions may
    come from any fixed rule on the last step, or the last `history_length`. With `propensities`
    they may come from any policy that cannot see the hidden state.

    Args:
        actions, observations: `[..., T]` indices. All the sequences come from one system.
        lengths: `[...]` how many steps count. The others may hold anything.
        propensities: `[..., T]` the chance that the policy gave to each action that it took.
        rank: K. By default, the number of singular values that stand clear of the sampling noise,
            or fewer if that fits the data much better.
        history_length, test_length: In steps. By default the shortest, up to 4, that show the
            highest rank. Windows of L = history_length + 1 + test_length steps are counted in about
            (A·Z)^L entries, and the limit is 2²⁵.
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
            whole_number(name, size, 1)
    log = read_log(*given, (num_actions, num_observations))
    hankel = _best_hankel(log, history_length, test_length, rank)
    if rank is None:
        rank = _stable_rank(hankel, log, dtype)
    elif rank > (most := int((hankel.values > 1e-10 * hankel.values[0]).sum())):
        raise ValueError(
            f"rank is {rank}, but these data give at most {most}; "
            "for more, raise history_length and test_length"
        )
    return _models(hankel, rank, np.ones(rank, bool), dtype)


class _Hankel(NamedTuple):
    windows: Windows
    chances: np.ndarray
    """`[histories, tests]` Hᵀ."""
    weights: np.ndarray
    left: np.ndarray
    values: np.ndarray
    right: np.ndarray
    rank: int
    """How many singular values stand clear of the noise."""

    @classmethod
    def of(cls, windows: Windows) -> "_Hankel":
        steps, total, random = windows.ahead - 1, len(windows.codes), np.random.default_rng(0)
        chances, weights = windows.conditionals(steps), np.sqrt(windows.tally(0))
        left, values, right = np.linalg.svd((weights * chances).T, full_matrices=False)
        # Two halves of the data differ by twice the error of the whole.
        blocks, error = np.arange(total) * _BLOCKS // total, 0.0
        for _ in range(_SPLITS):
            half = (random.permutation(_BLOCKS) % 2 == 0)[blocks]
            difference = windows.conditionals(steps, half) - windows.conditionals(steps, ~half)
            error = max(error, float(np.linalg.norm(weights * difference / 2, 2)))
        # The margin grows, so that in the end noise is never taken for a dimension.
        clear = values > max(1, error * math.sqrt(math.log(total)) / 2)
        return cls(windows, chances, weights, left, values, right, max(1, int(clear.sum())))


def _best_hankel(log: Log, behind: int | None, ahead: int | None, rank: int | None) -> _Hankel:
    """Of the lengths whose table the data can fill, the shortest that show the highest rank."""
    first, *longer = dict.fromkeys((behind or i, 1 + (ahead or j)) for i, j in _LENGTHS)
    best = _Hankel.of(log.windows(*first))
    budget = min(_MOST_SEARCHED, 16 * log.counted.sum())
    for lengths in longer:
        if best.rank >= (rank or math.inf):
            break
        if log.table_size(*lengths) <= budget and log.counted[:, lengths[1] - 1 :].any():
            other = _Hankel.of(log.windows(*lengths))
            if other.rank > best.rank or len(best.values) < (rank or 0):
                best = other
    return best


def _models(hankel: _Hankel, rank: int, kept: np.ndarray, dtype: np.dtype) -> PSR:
    """For each `[..., rank]` mask, the model with only those singular vectors."""
    windows, counts = hankel.windows, hankel.weights[:, 0] ** 2
    basis = hankel.left[:, :rank]
    inverse = hankel.weights * hankel.right[:rank].T / hankel.values[:rank]
    shape = (windows.histories, windows.actions, windows.observations, -1)
    extended = windows.conditionals(windows.ahead).reshape(shape)
    operators = np.einsum("hazt,ti,hj->azij", extended, basis, inverse, optimize=True)
    normaliser, average = inverse.sum(0), kept * (counts @ hankel.chances @ basis)
    average /= (average @ normaliser)[..., None]
    # The last history is the start of a sequence.
    initial = kept * (hankel.chances[-1] @ basis)
    initial += (1 - initial @ normaliser)[..., None] * average
    return PSR(
        (kept[..., None, None, :, None] * operators).astype(dtype),
        normaliser.astype(dtype),
        initial.astype(dtype),
        floor=jnp.asarray(1 / (windows.observations * math.sqrt(1 + len(windows.codes))), dtype),
        restart=average.astype(dtype),
    )


def _stable_rank(hankel: _Hankel, log: Log, dtype: np.dtype) -> int:
    """The highest rank, up to the clear one, that no other beats by far on a sample of the data.

    A model of too few dimensions for its system can be unstable, and worse than one of fewer still.
    """
    ranks = np.unique(np.linspace(1, hankel.rank, _RANKS_TRIED).round().astype(int))
    models = _models(hankel, hankel.rank, np.arange(hankel.rank) < ranks[:, None, None], dtype)
    longest = np.argsort(-log.counted.sum(1), kind="stable")
    sample = longest[: max(1, _SAMPLE // log.counted.shape[1])], slice(_SAMPLE)
    filtered = filter_psr(
        models, log.actions[sample], log.observations[sample], lengths=log.counted[sample].sum(1)
    )
    scores = np.asarray(filtered.log_likelihood).sum(1)
    # Any model beats the true one by 10 nats with a chance below e⁻¹⁰.
    return int(ranks[scores >= scores.max() - 10].max())
