"""Operations on one policy's transition matrix, held on chip as a padded square tile."""

import triton
import triton.language as tl


@triton.jit
def chosen_rows(
    table: tl.tensor,
    actions: tl.tensor,
    acting: tl.tensor,
    STATES: tl.constexpr,
    ACTIONS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """Each acting state's row for its action, and zeros elsewhere."""
    state = tl.arange(0, TILE)
    offsets = ((state * ACTIONS + actions) * STATES)[:, None] + state[None, :]
    return tl.load(table + offsets, acting[:, None] & (state < STATES)[None, :], 0.0)


@triton.jit
def mixed_rows(
    table: tl.tensor,
    weights: tl.tensor,
    acting: tl.tensor,
    STATES: tl.constexpr,
    ACTIONS: tl.constexpr,
    TILE: tl.constexpr,
) -> tl.tensor:
    """Each acting state's normalised rows, averaged with the `[S, A]` weights."""
    state = tl.arange(0, TILE)
    matrix = tl.zeros([TILE, TILE], table.dtype.element_ty)
    for action in range(ACTIONS):
        weight = tl.load(weights + state * ACTIONS + action, acting, 0.0)
        rows = chosen_rows(table, action, weight > 0, STATES, ACTIONS, TILE)
        matrix += rows * tl.where(weight > 0, weight / tl.sum(rows, 1), 0.0)[:, None]
    return matrix


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return tl.maximum(a, c), tl.maximum(b, d)


@triton.jit
def extremes(vector: tl.tensor, real: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The largest and smallest real entries, for the barriers of one reduction."""
    pair = tl.where(real, vector, float("-inf")), tl.where(real, -vector, float("-inf"))
    high, minus_low = tl.reduce(pair, 0, _larger)
    return high, -minus_low


@triton.jit
def resolve(
    matrix: tl.tensor,
    acting: tl.tensor,
    discount: tl.tensor,
    vector: tl.tensor,
    size: tl.tensor,
    STATES: tl.constexpr,
    TILE: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    UP_TO_CONSTANT: tl.constexpr,
) -> tl.tensor:
    """Nearly (I - γP)⁻¹·vector, as (I + γP)(I + (γP)²)(I + (γP)⁴)… with float16 squarings.

    Each power is rescaled to be stochastic, so rounding cannot compound into growth or decay.
    States that do not act are made absorbing for that, and their entries scaled to count only once.
    `size` is about that of the vector, and keeps it within the range of float32.
    """
    state = tl.arange(0, TILE)
    real = state < STATES
    power = tl.where(
        (state[:, None] == state[None, :]) & ~acting[:, None], 1.0, matrix.to(tl.float32)
    )
    once = tl.where(acting, 1.0, 1 - discount)
    size = tl.where(size > 0, size, 1.0)
    total = ((vector if TRANSPOSED else vector * once) / size).to(tl.float32)
    weight = discount  # Below 1 in its own type, though perhaps not in float32.
    running = True
    while running:
        # 256 keeps small probabilities out of float16's subnormal range.
        scale = 256.0 / tl.sum(power, 1)
        power *= scale[:, None]
        if TRANSPOSED:
            term = tl.sum(power * total[:, None], 0) * (weight.to(tl.float32) / 256.0)
        else:
            term = tl.sum(power * total[None, :], 1) * (weight.to(tl.float32) / 256.0)
        total += term
        weight *= weight
        running = weight > (3e-3 if UP_TO_CONSTANT else 3e-4)
        if UP_TO_CONSTANT:
            high, low = extremes(term, real)
            running &= high - low > 0.03  # Once the chain has mixed, the rest is a constant.
        if running:
            half = power.to(tl.float16)
            power = tl.dot(half, half)
    return (total * once if TRANSPOSED else total * 1.0) * size
