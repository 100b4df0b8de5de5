"""What every solver promises under JAX's transformations."""

import dataclasses
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.contract.registry import (
    AT_DISCOUNT_ONE,
    CONTRACTS,
    DERIVATIVES,
    FITS,
    LOWERING,
    MEMORY,
    VARIANTS,
    WRAPPERS,
)

BATCH = (2, 3)
CLOSE = {"rtol": 3e-4, "atol": 3e-4}
SHARING = [name for name, contract in CONTRACTS.items() if contract.shares]


def marked(names, exhaustive):
    return [pytest.param(x, marks=[pytest.mark.exhaustive] * (x in exhaustive)) for x in names]


@pytest.fixture
def contract(request):
    if request.param not in AT_DISCOUNT_ONE:
        request.getfixturevalue("discounted_only")
    return CONTRACTS[request.param]


def for_each(names, always):
    """Those that are not checked `always` are left to `pytest -m exhaustive`."""
    return pytest.mark.parametrize("contract", marked(names, {*names} - {*always}), indirect=True)


def floating_fields(model):
    def is_floating(field):
        return any(
            jnp.issubdtype(getattr(x, "dtype", int), jnp.floating) for x in jax.tree.leaves(field)
        )

    return {name: x for name, x in vars(model).items() if is_floating(x)}


@for_each(CONTRACTS, {*CONTRACTS} - {*VARIANTS, *WRAPPERS})
def test_eager_and_nested_vmap_agree_and_one_bad_problem_spoils_nothing_else(contract):
    models = contract.source.build(BATCH)
    eager = contract.function(models)
    assert eager.dtype == jnp.float32
    assert eager.shape[:2] == BATCH
    assert np.isfinite(eager).all()
    named = contract.source.named(contract.source.build(BATCH, seed=1))
    with jax.no_tracing(True):  # New numbers and names do not retrace.
        contract.function(named)
    good = np.arange(6).reshape(BATCH) != 4

    @jax.jit
    def run(models):
        def masked_loss(scale):
            def one(model):  # Every problem shares `scale`.
                fields = {name: vars(model)[name] for name in contract.source.scaled_fields}
                scaled = jax.tree.map(lambda x: x + (scale - 1) * jnp.nan_to_num(x), fields)
                return contract.function(dataclasses.replace(model, **scaled))

            result = jax.vmap(jax.vmap(one), in_axes=1, out_axes=1)(models)
            return jnp.where(good, result.reshape(*BATCH, -1).sum(2), 0).sum(), result

        return jax.grad(masked_loss, has_aux=True)(jnp.float32(1))

    clean_gradient, clean = run(models)
    np.testing.assert_allclose(clean, eager, **CLOSE)
    gradient, result = run(contract.source.spoil(models, (1, 1)))
    assert np.isnan(result[1, 1]).all()
    chex.assert_trees_all_equal(result[good], clean[good])
    chex.assert_trees_all_equal(gradient, clean_gradient)


@for_each([name for name in CONTRACTS if name not in FITS], DERIVATIVES)
@pytest.mark.parametrize("order", marked([2, 3], [3]))
def test_derivatives_match_finite_differences(contract, order, x64):
    model = contract.source.build(dtype=np.float64)
    fields = floating_fields(model)
    rng = np.random.default_rng(2)
    # Small enough that distributions stay within their tolerance, and zeros stay zero.
    direction = jax.tree.map(lambda x: x * rng.uniform(-1, 1, x.shape), fields)
    for name in {contract.source.shared_field, "initial", "observations"} & set(fields) - {
        "payoffs"
    }:
        direction[name] -= fields[name] * direction[name].sum(-1, keepdims=True)

    def along(t):
        moved = jax.tree.map(lambda x, change: x + t * change, fields, direction)
        result = contract.function(dataclasses.replace(model, **moved))
        assert result.dtype == jnp.float64
        return jnp.sin(result).sum()

    def in_a_loop(t):  # Older versions of JAX lose custom rules there.
        return jax.lax.map(along, jnp.array([t]))[0]

    def orders(t):
        def two(t):
            return jnp.stack(jax.value_and_grad(in_a_loop)(t))

        def three(t):
            lower, higher = jax.jvp(two, [t], [1.0])
            return higher[1], (*lower, *higher)

        if order == 2:
            value, reverse, forward, second = three(t)[1]
            return jnp.stack([value, reverse, second]), forward
        (_, (value, reverse, forward, second)), third = jax.value_and_grad(three, has_aux=True)(t)
        return jnp.stack([value, reverse, second, third]), forward

    at = jax.jit(orders)
    step = 1e-4
    (here, forward), (above, _), (below, _) = at(0.0), at(step), at(-step)
    np.testing.assert_allclose(forward, here[1], rtol=1e-7)
    np.testing.assert_allclose(here[1:], (above - below)[:-1] / (2 * step), rtol=1e-3, atol=1e-4)
    assert np.abs(here[1:]).min() > 1e-4


@for_each(SHARING, MEMORY)
def test_a_shared_array_is_not_copied(contract):
    models = contract.source.build((512,), large=True)
    shared = getattr(models, contract.source.shared_field)

    def total(fields):
        return contract.function(dataclasses.replace(models, **fields)).sum()

    usage = (
        jax.jit(jax.value_and_grad(total))
        .lower(floating_fields(models))
        .compile()
        .memory_analysis()
    )
    assert usage.temp_size_in_bytes < 512 * shared.nbytes * 0.8


@for_each(CONTRACTS, LOWERING)
def test_lowers_in_its_own_precision_with_full_products(contract, x64):
    models = contract.source.build(BATCH)

    def total(fields):
        return contract.function(dataclasses.replace(models, **fields)).sum()

    traced = jax.jit(jax.value_and_grad(total)).trace(floating_fields(models))
    tpu, cuda = (traced.lower(lowering_platforms=(x,)).as_text() for x in ("tpu", "cuda"))
    program = tpu + cuda
    products = [line for line in program.splitlines() if "stablehlo.dot" in line]
    # Squarings in bfloat16 only propose steps; every float32 product must be exact.
    assert products or contract is not CONTRACTS["solve"]  # Else the pattern finds nothing.
    assert [x for x in products if "xf32>" in x and "[HIGHEST, HIGHEST]" not in x] == []
    assert "callback" not in program
    # JAX's own decomposition has float64 on a TPU.
    by_svd = ("approximate_equilibrium", "lstd", "lspi", "fitted_q_iteration")
    uses_svd = contract in map(CONTRACTS.get, by_svd)
    assert not re.search(r"\dxf64>", cuda if uses_svd else program)
