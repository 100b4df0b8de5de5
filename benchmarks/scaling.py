"""What chunks cost against one call, and what a second CPU device gains."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxrl_tab as tab
from benchmarks.timing import Row, median_seconds

_BATCHES = ((65_536, 16), (4_096, 64))
"""The numbers of problems and of states."""
_CHUNKS = 8


def rows() -> Iterator[Row]:
    """`(name, our seconds, the baseline's name, its seconds)` for each comparison."""
    for count, states in _BATCHES:
        yield _in_chunks(count, states)
    # The number of CPU devices is fixed when JAX starts.
    child = subprocess.run(
        [sys.executable, "-m", "benchmarks.scaling"],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"},
        stdout=subprocess.PIPE,
        check=True,
        timeout=600,
    )
    yield from map(tuple, json.loads(child.stdout))


def _garnets(count: int, states: int) -> tab.MDP:
    key = jax.random.key(0)
    return tab.problems.garnet(key, states=states, actions=4, batch=count, discount=0.99)


def _in_chunks(count: int, states: int) -> Row:
    """Both sides start and end with NumPy arrays."""
    mdps = jax.device_get(_garnets(count, states))
    arrays = (mdps.transitions, mdps.rewards, mdps.discount)
    hosted = tab.on_host(tab.MDP, *arrays)
    return _compare(
        f"{count} Garnets of {states} states, in {_CHUNKS} chunks",
        lambda: tab.map_chunks(hosted, chunk_size=count // _CHUNKS, progress=False),
        "one call",
        lambda: jax.device_get(tab.solve(tab.MDP(*arrays))),
    )


def _on_two_devices(count: int, states: int) -> Row:
    mdps = _garnets(count, states)
    split = tab.shard(mdps)
    return _compare(
        f"{count} Garnets of {states} states, on {jax.device_count()} CPU devices",
        lambda: tab.solve(split),
        "one device",
        lambda: tab.solve(mdps),
    )


def _compare(name: str, ours: Any, baseline_name: str, baseline: Any) -> Row:
    first, second = jax.device_get((ours(), baseline()))  # This also compiles them.
    gap = np.abs(first.values - second.values).max(-1)
    if not (first.converged & (gap <= first.error_bound + second.error_bound)).all():
        raise AssertionError(f"{name}: the values differ from those of {baseline_name}")
    return name, median_seconds(ours)[0], baseline_name, median_seconds(baseline)[0]


if __name__ == "__main__":
    print(json.dumps([_on_two_devices(*batch) for batch in _BATCHES]))
