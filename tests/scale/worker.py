"""One of two processes that solve together over the loopback interface."""

import functools
import sys

import jax
import numpy as np
import pytest
from jax.experimental.multihost_utils import process_allgather
from jaxlib import _jax

import jaxrl_tab as tab
from tests.scale.models import DISCOUNT, arrays, exact_values


def join(process, address):
    # JAX has no setting for this, and by default listens at the address of the host's name.
    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(
        coordinator_address=address,
        coordinator_bind_address=address,
        num_processes=2,
        process_id=process,
        cluster_detection_method="deactivate",
        initialization_timeout=120,
    )


def solve_together():
    tables, rewards = arrays(4, states=8)

    def solve_batch(steps):
        return tab.solve(
            tab.shard(tab.on_host(tab.MDP, tables, rewards, DISCOUNT)), max_steps=steps
        )

    solution = solve_batch(np.full(4, 100))
    assert not solution.values.is_fully_addressable
    values = process_allgather(solution.values, tiled=True)
    np.testing.assert_allclose(values, exact_values(tables, rewards), rtol=1e-4)
    with pytest.warns(tab.ConvergenceWarning, match=r"problem \[3\] ran out"):
        solve_batch(np.array([100, 100, 100, 0]))

    single = tab.shard(tab.on_host(tab.MDP, tables[0], rewards[0], DISCOUNT), by="states")
    plan = tab.solve(single, horizon=2)
    expected = (rewards[0] + DISCOUNT * tables[0] @ rewards[0].max(1)).max(1)
    np.testing.assert_allclose(process_allgather(plan.values, tiled=True)[0], expected, rtol=1e-5)

    tables[2, 7, 1] *= 2
    with pytest.raises(tab.InvalidModelError, match=r"problem \[2\].*state 7, action 1 sum to 2"):
        solve_batch(np.full(4, 100))


if __name__ == "__main__":
    join(int(sys.argv[1]), sys.argv[2])
    solve_together()
