"""Q-learning, SARSA and expected SARSA with ε-greedy exploration, with one run in each thread.

This mirrors `learn/_run.py`, `learn/control.py` and `learn/_dice.py` operation by operation, so
that it draws the same numbers and takes the same steps. Every tensor has one entry for each thread,
so a thread reads only what it wrote itself.
"""

import triton
import triton.language as tl

LANES = 32
CONSTANT, HARMONIC, INVERSE_SQRT, POLYNOMIAL = map(tl.constexpr, range(4))
Q_LEARNING, SARSA, EXPECTED_SARSA = map(tl.constexpr, range(3))


@triton.jit
def _mix(x: tl.tensor, y: tl.tensor, BITS: tl.constexpr) -> tl.tuple:
    x += y
    return x, (y << BITS | y >> (32 - BITS)) ^ x


@triton.jit
def _uniforms(
    first: tl.tensor, second: tl.tensor, time: tl.tensor, STREAM: tl.constexpr, like: tl.tensor
) -> tl.tuple:
    """Threefry-2x32. Triton's own generator is another."""
    keys = (first, second, first ^ second ^ 0x1BD11BDA)
    x, y = time.to(tl.uint32) + first, second + STREAM
    for group in tl.static_range(1, 6):
        x, y = _mix(x, y, 13 if group % 2 else 17)
        x, y = _mix(x, y, 15 if group % 2 else 29)
        x, y = _mix(x, y, 26 if group % 2 else 16)
        x, y = _mix(x, y, 6 if group % 2 else 24)
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + group
    return (x >> 8).to(like.dtype) * 2.0**-24, (y >> 8).to(like.dtype) * 2.0**-24


@triton.jit
def _descend(
    thresholds: tl.tensor, uniform: tl.tensor, wanted: tl.tensor, LEVELS: tl.constexpr
) -> tl.tensor:
    outcome = tl.zeros(uniform.shape, tl.int32)
    for bit in tl.static_range(LEVELS):
        beyond = uniform >= tl.load(thresholds + outcome + (1 << bit), wanted, 1)
        outcome += beyond.to(tl.int32) << bit
    return outcome


@triton.jit
def _rate(rate: tl.tuple, visits: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    value, scale, power = rate
    age = 1 + visits.to(value.dtype) / scale
    if KIND == HARMONIC:
        value /= age
    if KIND == INVERSE_SQRT:
        value /= tl.sqrt(age)
    if KIND == POLYNOMIAL:
        value *= tl.exp(-power * tl.log(age))
    return value


@triton.jit
def _best(values: tl.tensor, legal: tl.tensor, A: tl.constexpr) -> tl.tensor:
    best = tl.full(legal.shape, -float("inf"), values.dtype.element_ty)
    for a in tl.static_range(A):
        own = tl.where(legal >> a & 1 != 0, tl.load(values + a), -float("inf"))
        best = tl.maximum(best, own, propagate_nan=tl.PropagateNan.ALL)
    return best


@triton.jit
def _policy(
    values: tl.tensor,
    tries: tl.tensor,
    legal: tl.tensor,
    rate: tl.tuple,
    uniform: tl.tensor,
    KIND: tl.constexpr,
    A: tl.constexpr,
) -> tl.tuple:
    """An ε-greedy action, and the mean of the values over that choice."""
    best, nothing = _best(values, legal, A), tl.zeros_like(uniform)
    tied, ties, choices, visits = tl.zeros_like(legal), nothing, nothing, tl.zeros_like(legal)
    for a in tl.static_range(A):
        allowed = legal >> a & 1 != 0
        top = allowed & ~(tl.load(values + a) < best)
        tied, ties, choices = tied | top.to(tl.int32) << a, ties + top, choices + allowed
        if KIND != CONSTANT:
            visits += tl.load(tries + a)
    epsilon = tl.minimum(tl.maximum(_rate(rate, visits, KIND), 0), 1)
    for_any, for_best, mass, total = epsilon * ties, (1 - epsilon) * choices, nothing, nothing
    for a in tl.static_range(A):
        weight = for_any * (legal >> a & 1) + for_best * (tied >> a & 1)
        mass, total = mass + weight, total + tl.where(weight > 0, tl.load(values + a), 0) * weight
    action, passed = tl.zeros_like(legal), nothing
    for a in tl.static_range(A - 1):
        passed += for_any * (legal >> a & 1) + for_best * (tied >> a & 1)
        action += (passed <= uniform * mass).to(tl.int32)
    return action, total / tl.where(mass > 0, mass, 1)


@triton.jit
def _column(
    fields: tl.tensor, RUNS: tl.constexpr, FIRST: tl.constexpr, COUNT: tl.constexpr
) -> tl.tuple:
    found = ()
    for field in tl.static_range(FIRST, FIRST + COUNT):
        found += (tl.load(fields + field * RUNS),)  # type: ignore[assignment]
    return found


@triton.jit
def _store(fields: tl.tensor, values: tl.tuple, RUNS: tl.constexpr) -> None:
    for field in tl.static_range(len(values)):
        tl.store(fields + field * RUNS, values[field])


@triton.jit
def kernel(
    q_in: tl.tensor,
    tries_in: tl.tensor,
    counters_in: tl.tensor,
    amounts_in: tl.tensor,
    count: tl.tensor,
    indices: tl.tensor,
    numbers: tl.tensor,
    masks: tl.tensor,
    initial: tl.tensor,
    thresholds: tl.tensor,
    successors: tl.tensor,
    rewards: tl.tensor,
    transition_rewards: tl.tensor,
    continuation: tl.tensor,
    terminal: tl.tensor,
    terminal_values: tl.tensor,
    regrets: tl.tensor,
    q_values: tl.tensor,
    tries: tl.tensor,
    counters: tl.tensor,
    amounts: tl.tensor,
    RUNS: tl.constexpr,
    LANES: tl.constexpr,
    S: tl.constexpr,
    A: tl.constexpr,
    WIDTH: tl.constexpr,
    LEVELS: tl.constexpr,
    START_LEVELS: tl.constexpr,
    RULE: tl.constexpr,
    STEP_SIZE: tl.constexpr,
    EPSILON: tl.constexpr,
    SPARSE: tl.constexpr,
    PAID: tl.constexpr,
    CONTINUES: tl.constexpr,
    ENDS: tl.constexpr,
    WORTH: tl.constexpr,
    REGRETS: tl.constexpr,
) -> None:
    """The four results share the memory of the first four inputs. `RUNS` is a multiple of `LANES`.

    Each run has a column of `indices`, which ends in its position in each table of the model.
    """
    first = tl.program_id(0) * LANES
    while first < RUNS:
        run = first + tl.arange(0, LANES)
        own_q, own_tries = q_values + run.to(tl.int64) * (S * A), tries + run.to(tl.int64) * (S * A)
        word, other_word, episode_length = _column(indices + run, RUNS, 0, 3)
        word, other_word = word.to(tl.uint32), other_word.to(tl.uint32)
        at = _column(indices + run, RUNS, 3, 10)
        discount = tl.load(numbers + run)
        step_size, epsilon = _column(numbers + run, RUNS, 1, 3), _column(numbers + run, RUNS, 4, 3)
        time, state, age, episodes, waiting, last = _column(counters + run, RUNS, 0, 6)
        earned, peak, total, returns, regret, partial, weight = _column(amounts + run, RUNS, 0, 7)

        left = tl.load(count)
        while left > 0:
            moving, starting = _uniforms(word, other_word, time, 0, discount)
            choosing = _uniforms(word, other_word, time, 1, discount)[0]
            here, legal = state * A, tl.load(masks + at[0] + state)
            action, _ = _policy(
                own_q + here, own_tries + here, legal, epsilon, choosing, EPSILON, A
            )
            pair = here + action
            always = pair >= 0
            following = _descend(thresholds + at[2] + (pair << LEVELS), moving, always, LEVELS)
            reward, factor, terminated = tl.load(rewards + at[4] + pair), discount, ~always
            if PAID:
                reward += tl.load(transition_rewards + at[5] + pair * WIDTH + following)
            if SPARSE:
                following = tl.load(successors + at[3] + pair * WIDTH + following)
                following = tl.minimum(tl.maximum(following, 0), S - 1)
            if CONTINUES:
                factor *= tl.load(continuation + at[6] + pair)
            if ENDS:
                terminated = tl.load(terminal + at[7] + following) != 0
            if WORTH:
                reward += factor * tl.load(terminal_values + at[8] + following)
            if REGRETS:
                regret += tl.load(regrets + at[9] + pair)
            ended = terminated | (age + 1 >= episode_length)

            if RULE == SARSA:
                tl.store(own_q + last, partial + weight * tl.load(own_q + pair), waiting != 0)
            value, visits = tl.load(own_q + pair), tl.load(own_tries + pair)
            size = _rate(step_size, visits, STEP_SIZE)
            there, legal = following * A, tl.load(masks + at[0] + following)
            if RULE == Q_LEARNING:
                future = _best(own_q + there, legal, A)
            else:
                _, future = _policy(
                    own_q + there, own_tries + there, legal, epsilon, choosing, EPSILON, A
                )
            moved = value + size * (reward + factor * tl.where(terminated, 0, future) - value)
            if RULE == SARSA:
                waiting, last = (~ended).to(tl.int32), pair
                partial, weight = value + size * (reward - value), size * factor
                moved = tl.where(ended, moved, value)
            tl.store(own_q + pair, moved)
            tl.store(own_tries + pair, visits + 1)

            earned, total, peak = (
                earned + reward,
                total + reward,
                tl.maximum(peak, tl.abs(reward)),
            )
            returns, episodes = returns + tl.where(ended, earned, 0), episodes + ended.to(tl.int32)
            earned, age = tl.where(ended, 0, earned), tl.where(ended, 0, age + 1)
            fresh = _descend(initial + at[1], starting, ended, START_LEVELS)
            state, time, left = tl.where(ended, fresh, following), time + 1, left - 1

        _store(counters + run, (time, state, age, episodes, waiting, last), RUNS)
        _store(amounts + run, (earned, peak, total, returns, regret, partial, weight), RUNS)
        first += tl.num_programs(0) * LANES
