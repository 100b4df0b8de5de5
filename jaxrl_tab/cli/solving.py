"""The work behind the commands."""

import contextlib
import time
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

import jax
import numpy as np
import typer

import jaxrl_tab as tab

_DEMO_ENTRIES = 2**31
_ACTIONS_PER_LINE = 25


def solve_environment(name: str, discount: float, tol: float | None) -> None:
    try:
        import gymnasium
    except ImportError:
        _fail(
            'Gymnasium is not installed; install this package with its extra: pip install ".[gym]"'
        )

    with (
        _errors_as_one_line(gymnasium.error.Error, ImportError),
        jax.enable_x64(jax.default_backend() != "tpu"),
    ):
        env: Any = gymnasium.make(name).unwrapped
        solution = tab.solve(tab.from_gymnasium(env, discount=discount), tol=tol)
    policy = np.asarray(solution.policy)[: env.observation_space.n]
    _show("start value", f"{solution.start_value:.6f}")
    _show("error bound", f"{solution.error_bound:.1e}")
    _show("path", _paths(solution))
    typer.echo("policy, as the action in each state")
    width = getattr(env, "ncol", None) or getattr(env, "shape", [_ACTIONS_PER_LINE])[-1]
    for first in range(0, len(policy), width):
        typer.echo(f"{first:>6}: " + " ".join(map(str, policy[first : first + width])))


def run_demo(batch: int, states: int, actions: int, discount: float) -> None:
    if batch * states * actions * states > _DEMO_ENTRIES:
        _fail("the demo holds at most 8 GiB of transitions; lower --batch or --states")
    with _errors_as_one_line():
        key = jax.random.key(0)
        mdps = tab.problems.garnet(
            key, states=states, actions=actions, batch=batch, discount=discount
        )
        jax.block_until_ready(mdps)
        seconds = []
        for _ in range(4):
            start = time.perf_counter()
            solution = jax.block_until_ready(tab.solve(mdps))
            seconds.append(time.perf_counter() - start)
    typical = float(np.median(seconds[1:]))
    _show("device", jax.devices()[0].device_kind)
    _show(
        "solved",
        f"{batch:,} MDPs of {states} states and {actions} actions in {typical * 1e3:,.1f} ms",
    )
    _show("rate", f"{batch / typical:,.0f} MDPs/s")
    _show(
        "worst bound",
        f"{np.max(solution.error_bound):.1e} on values up to {np.abs(solution.values).max():.1f}",
    )
    _show("path", _paths(solution))
    _show("first call", f"{seconds[0]:.1f} s, with compiling")


def _paths(solution: tab.Solution) -> str:
    return ", ".join(tab.Path(code).name for code in np.unique(solution.path))


def _show(label: str, text: str) -> None:
    typer.echo(f"{label:<13}{text}")


def _fail(message: str) -> NoReturn:
    typer.echo(f"error: {message}", err=True)
    raise typer.Exit(1)


@contextlib.contextmanager
def _errors_as_one_line(*also: type[Exception]) -> Iterator[None]:
    expected: tuple[type[Exception], ...] = (tab.InvalidModelError, tab.ConvergenceWarning, *also)
    with warnings.catch_warnings():
        warnings.simplefilter("error", tab.ConvergenceWarning)
        try:
            yield
        except expected as error:
            _fail(str(error).encode("unicode_escape").decode())
