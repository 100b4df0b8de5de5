"""A scripted stream with masks, terminations, truncations and a discount that varies."""

import jax
import numpy as np

import jaxrl_tab as tab

STATES, ACTIONS = 4, 3
LEGAL = np.array([[1, 1, 1], [1, 0, 1], [0, 1, 1], [1, 1, 0]], bool)
TASK = tab.learn.Task(STATES, ACTIONS, np.float32(0.9), max_reward=1.0)
KEY = jax.random.key(0)


def script(steps=80, seed=0):
    """A list of transitions of Python numbers, whose last one ends an episode."""
    rng, stream, state = np.random.default_rng(seed), [], 0
    for time in range(steps):
        action, following = int(rng.choice(np.flatnonzero(LEGAL[state]))), int(rng.integers(STATES))
        terminated = rng.random() < 0.1
        truncated = not terminated and (rng.random() < 0.08 or time == steps - 1)
        numbers = (rng.normal(), following, float(rng.choice([0.7, 0.9, 1.0])))
        masks = LEGAL[state], LEGAL[following]
        stream.append(tab.learn.Transition(state, action, *numbers, terminated, truncated, *masks))
        state = int(rng.integers(STATES)) if terminated or truncated else following
    return stream


def episodes(stream):
    ends = [i + 1 for i, step in enumerate(stream) if step.terminated or step.truncated]
    return [stream[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def as_log(stream):
    return jax.tree.map(lambda *x: np.array(x), *stream)


def states_along(agent, stream, task=TASK):
    """The agent's state after each step, as in a user's own loop."""
    state, update = jax.jit(agent.init)(KEY, task), jax.jit(type(agent).update)
    return [state := update(agent, state, step) for step in stream]


def keys(count):
    return jax.random.split(KEY, count)
