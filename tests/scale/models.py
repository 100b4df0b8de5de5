"""Small random models in NumPy, and what a compiled program sends between devices."""

import math
import re
from typing import NamedTuple

import numpy as np

import jaxrl_tab as tab
from tests import support

DISCOUNT = 0.9


def arrays(count, states=5, actions=2):
    """The transitions and rewards of a batch."""
    rng = np.random.default_rng(count)
    tables = [support.random_transitions(rng, "garnet", states, actions) for _ in range(count)]
    return np.float32(tables), rng.random((count, states, actions), np.float32)


def exact_values(transitions, rewards, policies=None):
    tables = np.broadcast_to(transitions, (*rewards.shape, rewards.shape[1]))
    policies = [None] * len(rewards) if policies is None else policies
    return np.array(
        [
            support.exact_values(tab.on_host(tab.MDP, table, paid, DISCOUNT), policy)
            for table, paid, policy in zip(tables, rewards, policies, strict=True)
        ]
    )


def assert_exact(result, *problem):
    error = np.abs(np.asarray(result.values) - exact_values(*problem)).max(-1)
    assert (error <= np.asarray(result.error_bound)).all()
    assert np.asarray(result.converged).all()


def exact_gradients(transitions, rewards):
    """Those of one problem's start value, in its transitions and in its rewards."""
    values = exact_values(transitions, rewards[None])[0]
    following = transitions @ values
    taken = np.eye(rewards.shape[1])[(rewards + DISCOUNT * following).argmax(1)]
    chain = np.einsum("sa,sat->st", taken, transitions)
    start = np.full(len(values), 1 / len(values))
    visits = np.linalg.solve(np.eye(len(values)) - DISCOUNT * chain.T, start)[:, None] * taken
    return DISCOUNT * visits[..., None] * (values - following[..., None]), visits


class Collective(NamedTuple):
    numbers: int
    """The size of the largest array that it moves."""
    nested: bool
    """Whether it is in a loop or a branch."""


def collectives(compiled):
    found, nested = [], True
    kinds = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"
    for line in compiled.as_text().splitlines():
        if line.endswith("{") and not line.startswith(" "):
            nested = not line.startswith("ENTRY")
        if match := re.search(rf"= (.*) (?:{kinds})(?:-start)?\(", line):
            shapes = re.findall(r"\[([\d,]*)\]", match[1])
            sizes = [math.prod(map(int, re.findall(r"\d+", shape))) for shape in shapes]
            found.append(Collective(max(sizes), nested))
    return found
