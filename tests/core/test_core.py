import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_tab._core import compress, resolvent
from jaxrl_tab._core.chunks import Chunker, each
from tests import support


@pytest.mark.parametrize("budget", [1, 40, 10**6])
def test_chunks_update_exactly_the_pending_problems(budget):
    inputs = (jnp.arange(3.0).reshape(3, 1), 10 * jnp.arange(5.0).reshape(1, 5), jnp.ones((1, 1)))
    pending = np.arange(15) % 4 != 1
    add = each(lambda parts, state: state + sum(parts))
    result = Chunker((3, 5), budget).update(
        add, inputs, jnp.full(15, 100.0), jnp.asarray(pending), 4
    )
    np.testing.assert_array_equal(result, 100 + pending * np.asarray(sum(inputs)).ravel())


@pytest.mark.parametrize("columns", [33, 64, 250])
def test_compression_is_lossless(columns):
    rng = np.random.default_rng(columns)
    matrix = np.zeros((50, columns), np.float32)
    for row in matrix[1:]:
        row[rng.choice(columns, rng.integers(1, 5))] = rng.normal()
    matrix[1] = np.isin(np.arange(columns), [0, columns - 1])

    def unpack(matrix):
        return compress.compress(
            compress.pack(matrix), True, lambda c: matrix[np.arange(50), c], columns, (4,)
        )

    rows = unpack(jnp.asarray(matrix))
    rebuilt = np.zeros_like(matrix)
    np.add.at(rebuilt, (np.arange(50), np.asarray(rows.columns)), np.asarray(rows.entries))
    np.testing.assert_array_equal(rebuilt, matrix)


@pytest.mark.parametrize("transposed", [False, True])
def test_squaring_is_close_for_a_slow_chain_that_ends(transposed):
    rng = np.random.default_rng(0)
    chain = support.random_transitions(rng, "walk", 20, 1)[:, 0].astype(np.float32)
    chain[7] = 0
    vector = rng.random(20, np.float32)
    system = np.eye(20) - 0.999 * chain
    square = each(lambda m, v: resolvent.by_squaring(m, jnp.float32(0.999), v, transposed))
    np.testing.assert_allclose(
        square(chain[None], vector[None])[0],
        np.linalg.solve(system.T if transposed else system, vector),
        rtol=0.05,
    )


def test_extrapolation_removes_two_slow_modes():
    rates, vector = jnp.array([0.98, 0.9, 0.1]), jnp.ones(3)
    sums = resolvent.partial_sums(lambda x: rates * x, vector.at[2].set(0), stride=8)
    limit = resolvent.extrapolate(vector.at[2].set(0), sums, up_to_constant=False)
    np.testing.assert_allclose(limit, [50, 10, 0], rtol=0.02)
