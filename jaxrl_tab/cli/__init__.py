"""The `jaxrl-tab` command. JAX is imported inside the commands, so that `--help` is instant."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, help="Solve tabular models with JAX.")


@app.command()
def solve(
    model: Annotated[
        str,
        typer.Argument(
            help="A .pomdp, .dpomdp or .mdp file, or a Gymnasium id such as FrozenLake-v1."
        ),
    ],
    discount: Annotated[
        float | None, typer.Option(help="From 0 to 1. Overrides a file's; Gymnasium needs it.")
    ] = None,
    tol: Annotated[float | None, typer.Option(help="The error bound or gap to reach.")] = None,
    horizon: Annotated[int | None, typer.Option(min=1, help="Plan for so many steps.")] = None,
    time_limit: Annotated[
        float | None, typer.Option(min=0, help="The seconds to spend on a POMDP or Dec-POMDP.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="An .alpha file for a POMDP's vectors.")
    ] = None,
) -> None:
    """Solve a model, and print its start value with bounds, and how to act."""
    from jaxrl_tab.cli.solving import Request, solve_model

    solve_model(model, Request(discount, tol, horizon, time_limit, output))


@app.command()
def demo(
    batch: Annotated[int, typer.Option(min=1, help="How many MDPs.")] = 10_000,
    states: Annotated[int, typer.Option(min=1, help="States in each.")] = 64,
    actions: Annotated[int, typer.Option(min=1, help="Actions in each.")] = 4,
    discount: Annotated[float, typer.Option(help="At least 0 and below 1.")] = 0.99,
) -> None:
    """Solve a batch of random MDPs, and print the device, rate and worst error bound."""
    from jaxrl_tab.cli.demonstration import run_demo

    run_demo(batch, states, actions, discount)
