"""The work behind `jaxrl-tab solve`."""

import dataclasses
import decimal
import itertools
import os
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import typer

import jaxrl_tab as tab
from jaxrl_tab.cli._terminal import errors_as_one_line, fail, paths, plain, show

_ACTIONS_PER_LINE = 25
_DIGITS = 9
_MOST_HISTORIES = 255


class Request(NamedTuple):
    discount: float | None
    tol: float | None
    horizon: int | None
    time_limit: float | None
    output: Path | None


def solve_model(name: str, request: Request) -> None:
    with errors_as_one_line(), jax.enable_x64(jax.default_backend() != "tpu"):
        if Path(name).suffix.lower() in (".pomdp", ".dpomdp", ".mdp") or os.path.isfile(name):
            _solve_file(name, request)
        else:
            _solve_environment(name, request)


def _solve_file(name: str, request: Request) -> None:
    model = tab.load(name)
    if not isinstance(model, tab.POMDP | tab.DecPOMDP | tab.MDP):
        fail(f"{name} holds no POMDP or MDP; give a .pomdp, .dpomdp or .mdp file")
    if request.discount is not None:
        model = dataclasses.replace(model, discount=jax.device_put(request.discount))
    if isinstance(model, tab.POMDP):
        _solve_pomdp(model, request)
    elif isinstance(model, tab.DecPOMDP):
        _solve_team(model, request)
    elif model.names is None:
        _show_rows(_solve_mdp(model, request), _ACTIONS_PER_LINE)
    else:
        for state, action in enumerate(_solve_mdp(model, request)):
            label = _label(model.names.states, state)
            typer.echo(plain(f"{label:>6}: {_label(model.names.actions, action)}"))


def _solve_environment(name: str, request: Request) -> None:
    try:
        import gymnasium
    except ImportError:
        fail(
            'Gymnasium is not installed; install this package with its extra: pip install ".[gym]"'
        )
    if request.discount is None:
        fail(f"{name} is not a file, and a Gymnasium id needs --discount")
    with errors_as_one_line(gymnasium.error.Error, ImportError):
        env: Any = gymnasium.make(name).unwrapped
    policy = _solve_mdp(tab.from_gymnasium(env, discount=request.discount), request)
    width = getattr(env, "ncol", None) or getattr(env, "shape", [_ACTIONS_PER_LINE])[-1]
    _show_rows(policy[: env.observation_space.n], width)


def _solve_mdp(mdp: Any, request: Request) -> np.ndarray:
    """Print all but the `[S]` actions, which over a horizon are those of the first step."""
    if request.time_limit is not None or request.output is not None:
        fail("--time-limit and --output are for a POMDP, and this is an MDP")
    solution = tab.solve(mdp, horizon=request.horizon, tol=request.tol)
    show("start value", f"{solution.start_value:.6f}")
    show("error bound", f"{solution.error_bound:.1e}")
    show("path", paths(solution))
    typer.echo(f"policy, as the {'first ' * bool(request.horizon)}action in each state")
    return np.atleast_2d(solution.policy)[0]


def _solve_pomdp(pomdp: tab.POMDP, request: Request) -> None:
    output = request.output
    if output is not None and (output.suffix.lower() != ".alpha" or not output.parent.is_dir()):
        fail(f"--output must be an .alpha file in a folder that exists, not {output}")
    if pomdp.discount == 1 and request.horizon is None:
        fail("a POMDP at discount 1 needs --horizon, or a lower --discount")
    with warnings.catch_warnings():
        # The bounds hold whatever the status, so they are printed first.
        warnings.simplefilter("ignore", tab.ConvergenceWarning)
        solution = tab.solve(
            pomdp, horizon=request.horizon, tol=request.tol, time_limit=request.time_limit
        )
    vectors, status = solution.at(0), tab.Status(int(solution.status))
    uniform = np.full(pomdp.num_states, 1 / pomdp.num_states)
    action = tab.pomdp.act(vectors, uniform if pomdp.initial is None else pomdp.initial)
    show("lower bound", _rounded(solution.lower_bound, decimal.ROUND_FLOOR))
    show("upper bound", _rounded(solution.upper_bound, decimal.ROUND_CEILING))
    show("gap", f"{solution.gap:.3g}")
    show("status", status.name)
    show("first action", _label((pomdp.names or tab.Names()).actions, int(action)))
    show("vectors", f"{len(vectors.actions):,}")
    if output is not None:
        tab.save(output, vectors)
    if status != tab.Status.CONVERGED:
        remedy = "--time-limit or --tol" if status == tab.Status.TIME_LIMIT else "--tol"
        fail(f"{status.name}: a gap of {solution.gap:.3g} is left; raise {remedy}")


def _solve_team(model: tab.DecPOMDP, request: Request) -> None:
    if request.horizon is None:
        fail("a Dec-POMDP needs --horizon")
    if request.output is not None:
        fail("--output is for a POMDP, and this is a Dec-POMDP")
    solution = tab.solve(
        model, horizon=request.horizon, tol=request.tol, time_limit=request.time_limit
    )
    show("start value", f"{solution.value:.6f}")
    names = model.names or tab.GameNames()
    for agent, policy in enumerate(map(np.asarray, solution.policies)):
        typer.echo(plain(f"policy of agent {_label(names.players, agent)}, by its observations"))
        seen = [_label(names.along(f"Z{agent}"), z) for z in range(model.num_observations[agent])]
        histories = (x for n in itertools.count() for x in itertools.product(seen, repeat=n))
        for action, history in zip(policy[:_MOST_HISTORIES], histories, strict=False):
            label = _label(names.along(f"A{agent}"), action)
            typer.echo(plain(f"  {' '.join(history) or '(none)'}: {label}"))
        if len(policy) > _MOST_HISTORIES:
            typer.echo(f"  and {len(policy) - _MOST_HISTORIES:,} more, which tab.solve returns")


def _rounded(bound: Any, direction: str) -> str:
    """Rounded outwards, so that what is printed is still a bound."""
    return f"{decimal.Context(_DIGITS, direction).create_decimal_from_float(float(bound)):g}"


def _label(names: Any, index: int) -> str:
    return names[index] if names else str(index)


def _show_rows(policy: np.ndarray, width: int) -> None:
    for first in range(0, len(policy), width):
        typer.echo(f"{first:>6}: " + " ".join(map(str, policy[first : first + width])))
