"""The work behind `jaxrl-tab demo`."""

import time

import jax
import numpy as np

import jaxrl_tab as tab
from jaxrl_tab.cli._terminal import errors_as_one_line, fail, paths, show

_DEMO_ENTRIES = 2**31


def run_demo(batch: int, states: int, actions: int, discount: float) -> None:
    if batch * states * actions * states > _DEMO_ENTRIES:
        fail("the demo holds at most 8 GiB of transitions; lower --batch or --states")
    with errors_as_one_line():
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
    show("device", jax.devices()[0].device_kind)
    show(
        "solved",
        f"{batch:,} MDPs of {states} states and {actions} actions in {typical * 1e3:,.1f} ms",
    )
    show("rate", f"{batch / typical:,.0f} MDPs/s")
    show(
        "worst bound",
        f"{np.max(solution.error_bound):.1e} on values up to {np.abs(solution.values).max():.1f}",
    )
    show("path", paths(solution))
    show("first call", f"{seconds[0]:.1f} s, with compiling")
