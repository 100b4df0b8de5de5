"""The work behind `jaxrl-tab demo` and `bench`."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_tab as tab
from jaxrl_tab.cli._terminal import Report, working

_DEMO_ENTRIES = 2**31
_ACCELERATOR_SCALE = 16
_STEPS = 1000

Work = Callable[[], Any]


def _timed(work: Work) -> tuple[float, float, Any]:
    """The seconds of the first call, the median of three more, and the result."""
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        result = jax.block_until_ready(work())
        seconds.append(time.perf_counter() - start)
    return seconds[0], statistics.median(seconds[1:]), result


def _three_digits(number: float) -> float:
    rounded = float(f"{number:.3g}")
    return int(rounded) if rounded >= 100 else rounded


def demonstrated(batch: int, states: int, actions: int, discount: float) -> Report:
    if batch * states * actions * states > _DEMO_ENTRIES:
        raise ValueError("the demo holds at most 8 GiB of transitions; lower --batch or --states")
    with working("Solving"):
        sizes: dict[str, Any] = {"states": states, "actions": actions, "batch": batch}
        mdps = jax.block_until_ready(
            tab.problems.garnet(jax.random.key(0), **sizes, discount=discount)
        )
        first, seconds, solution = _timed(lambda: tab.solve(mdps))
    facts = {
        "seconds": seconds,
        "MDPs per s": batch / seconds,
        "worst bound": np.max(solution.error_bound),
        "top value": np.abs(solution.values).max(),
        "first call s": first,
    }
    return Report(
        {"device": jax.devices()[0].device_kind, **sizes}
        | {label: _three_digits(x) for label, x in facts.items()}
        | {"path": [tab.Path(code).name for code in np.unique(solution.path)]}
    )


def _solving(problem: Callable[..., tab.MDP], states: int) -> Callable[[Any, int], Work]:
    def prepare(key: Any, batch: int) -> Work:
        mdps = problem(key, states=states, actions=4, batch=batch, discount=0.99)
        return lambda: tab.solve(mdps)

    return prepare


def _differentiating(key: Any, batch: int) -> Work:
    mdps = tab.problems.garnet(key, states=64, actions=4, batch=batch, discount=0.99)

    def total(rewards: Any, transitions: Any) -> Any:
        return tab.solve(tab.MDP(transitions, rewards, 0.99)).start_value.sum()

    slope = jax.jit(jax.grad(total))
    return lambda: slope(mdps.rewards, mdps.transitions)


def _playing(key: Any, batch: int) -> Work:
    payoffs = jax.random.uniform(key, (batch, 16, 16))
    return lambda: tab.games.minimax(payoffs)


def _learning(key: Any, batch: int) -> Work:
    mdp, keys = (
        tab.problems.garnet(key, states=64, actions=4, discount=0.99),
        jax.random.split(key, batch),
    )
    return lambda: tab.learn.train(keys, tab.learn.QLearning(), mdp, steps=_STEPS, exact=False)


def _filtering(key: Any, batch: int) -> Work:
    pomdp = tab.problems.random_pomdp(key, states=64, actions=1, observations=8)
    seen = jax.random.randint(key, (batch, _STEPS), 0, 8)
    return lambda: tab.pomdp.log_likelihood(pomdp, jnp.zeros_like(seen), seen)


class _Job(NamedTuple):
    prepare: Callable[[Any, int], Work]
    batch: int
    """At scale 1."""
    unit: str = "MDPs"
    each: int = 1
    """The units in one problem."""


_JOBS = {
    "solve, 16 sparse states": _Job(_solving(tab.problems.garnet, 16), 16_384),
    "solve, 64 sparse states": _Job(_solving(tab.problems.garnet, 64), 1024),
    "solve, 256 dense states": _Job(_solving(tab.problems.dense_random, 256), 64),
    "gradient, 64 states": _Job(_differentiating, 1024),
    "minimax, 16 × 16": _Job(_playing, 16_384, "games"),
    "Q-learning, 64 states": _Job(_learning, 4096, "steps", _STEPS),
    "beliefs, 64 states": _Job(_filtering, 512, "steps", _STEPS),
}


def rated(scale: float | None, only: str) -> Report:
    """An unconverged solve warns, and so fails the command."""
    if scale is None:
        scale = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_SCALE
    if not (jobs := {name: job for name, job in _JOBS.items() if only.lower() in name.lower()}):
        raise ValueError(f"no job's name contains {only!r}; they are {'; '.join(_JOBS)}")
    rows = []
    for name, job in jobs.items():
        batch = max(1, round(job.batch * scale))
        with working(name):
            first, seconds, _ = _timed(job.prepare(jax.random.key(0), batch))
        rate = _three_digits(batch * job.each / seconds)
        rows.append((name, batch, rate, job.unit, _three_digits(first)))
    score = _three_digits(statistics.geometric_mean(row[2] for row in rows))
    facts = {"device": jax.devices()[0].device_kind, "jax": jax.__version__, "score": score}
    return Report(facts, ("job", "batch", "per second", "of", "first call s"), rows)
