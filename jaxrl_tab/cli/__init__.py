"""The `jaxrl-tab` command. JAX is imported inside the commands, so that `--help` is instant."""

from typing import Annotated

import typer

app = typer.Typer(add_completion=False, no_args_is_help=True, help="Solve tabular models with JAX.")


@app.command()
def solve(
    environment: Annotated[str, typer.Argument(help="A Gymnasium id, such as FrozenLake-v1.")],
    discount: Annotated[float, typer.Option(help="At least 0 and below 1.")],
    tol: Annotated[float | None, typer.Option(help="The error bound to reach.")] = None,
) -> None:
    """Solve a Gymnasium table, and print the start value, error bound and policy."""
    from jaxrl_tab.cli.solving import solve_environment

    solve_environment(environment, discount, tol)


@app.command()
def demo(
    batch: Annotated[int, typer.Option(min=1, help="How many MDPs.")] = 10_000,
    states: Annotated[int, typer.Option(min=1, help="States in each.")] = 64,
    actions: Annotated[int, typer.Option(min=1, help="Actions in each.")] = 4,
    discount: Annotated[float, typer.Option(help="At least 0 and below 1.")] = 0.99,
) -> None:
    """Solve a batch of random MDPs, and print the device, rate and worst error bound."""
    from jaxrl_tab.cli.solving import run_demo

    run_demo(batch, states, actions, discount)
