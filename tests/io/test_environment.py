import dataclasses
import math
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import jaxrl_tab as tab

RNG = np.random.default_rng(0)
P = RNG.dirichlet(np.ones(3), (3, 2))
R, PAID, WORTH = RNG.normal(size=(2, 3, 2)), RNG.normal(size=(3, 2, 3)), np.array([1.0, 2, 4])
SEEN = np.array([[[0.8, 0.2], [0, 1], [0.5, 0.5]], [[1, 0], [0.3, 0.7], [0.5, 0.5]]])
LEGAL = np.array([[False, True], [True, True], [True, True]])
KINDS = ["dense", "sparse", "operator", "timed", "hidden"]


def expect(table, values):
    return (table * values[None, None]).sum(-1)


def make(kind):
    shared = {"terminal": [False, False, True], "initial": [0.2, 0.6, 0.2]}
    shared |= {"terminal_values": WORTH, "discount": 0.5, "rewards": R[0]}
    if kind == "hidden":
        return tab.POMDP(P, SEEN, transition_rewards=PAID, **shared)
    shared["legal"] = LEGAL
    if kind == "sparse":
        listed = np.broadcast_to([2, 1, 0], P.shape)
        return tab.SparseMDP(listed, P[..., ::-1], transition_rewards=PAID[..., ::-1], **shared)
    if kind == "operator":
        return tab.OperatorMDP(expect, P, **shared | {"rewards": R[0] + (P * PAID).sum(-1)})
    dense = tab.MDP(P, transition_rewards=PAID, **shared)
    return tab.TimeVarying(dataclasses.replace(dense, rewards=R)) if kind == "timed" else dense


def start_value(chances, rewards, steps, worth, ended, legal, initial):
    values = worth
    for time in reversed(range(steps)):
        q_values = np.where(legal, rewards[time % len(rewards)] + 0.5 * chances @ values, -np.inf)
        values = np.where(ended, worth, q_values.max(1))
    return initial @ values


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
def test_the_checker_passes(kind):
    check_env(tab.to_gymnasium(make(kind)))


@pytest.mark.parametrize("kind", KINDS)
def test_first_steps_follow_the_model(kind):
    env, count = tab.to_gymnasium(make(kind)), 6000
    env.reset(seed=0)
    steps = np.array([(env.reset()[0], *env.step(1)[:3]) for _ in range(count)])
    first, following, reward, ended = steps.T
    start = np.array([0.25, 0.75, 0])
    reached = start @ P[:, 1]
    mean = start @ (R[0] + (P * PAID).sum(-1))[:, 1] + 0.5 * reached[2] * WORTH[2]
    assert reward.mean() == pytest.approx(mean, abs=4 * reward.std() / count**0.5)
    assert ended.mean() == pytest.approx(reached[2], abs=0.025)
    if kind == "hidden":
        start, reached = [0, 0, 1], reached @ SEEN[1]
    following -= 3 * (kind == "timed")
    for drawn, chances in ((first, start), (following, reached)):
        shares = np.bincount(drawn.astype(int), minlength=len(chances)) / count
        np.testing.assert_allclose(shares, chances, atol=0.025)


@pytest.mark.parametrize("kind", KINDS[:4])
def test_the_round_trip_keeps_the_optimal_value(kind):
    back = tab.from_gymnasium(tab.to_gymnasium(make(kind)), discount=0.5)
    chances = np.asarray(back.transitions)
    paid = np.asarray(back.rewards) + (chances * np.asarray(back.transition_rewards)).sum(-1)
    rest = np.zeros(len(paid)), np.asarray(back.terminal), True, np.asarray(back.initial)
    rewards, steps = (R, 2) if kind == "timed" else (R[:1], 40)
    own = WORTH, np.arange(3) == 2, LEGAL, np.array([0.25, 0.75, 0])
    expected = start_value(P, rewards + (P * PAID).sum(-1), steps, *own)
    assert start_value(chances, paid[None], 40, *rest) == pytest.approx(expected, abs=1e-5)


def test_masks_seeds_and_illegal_actions():
    def play(env, action, seed):
        state, info = env.reset(seed=seed)
        assert info["action_mask"].tolist() == LEGAL[state].tolist()
        *outcome, info = env.step(action if state == 0 else 1)
        assert info["illegal_action"] == (state == action == 0)
        return state, *outcome

    env = tab.to_gymnasium(make("dense"))
    other = pickle.loads(pickle.dumps(env))
    played = [play(env, 0, seed) for seed in range(20)]
    assert played == [play(other, 1, seed) for seed in range(20)]
    assert len(set(played)) > 3


def test_truncation_and_misuse():
    endless = tab.MDP([[[1]]], [[1]], 0.5, continuation=[[0.5]])
    for length, first in ((None, [99]), (3, [2]), (math.inf, [])):
        env = tab.to_gymnasium(endless, episode_length=length)
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(0)
        env.reset()
        assert [i for i in range(200) if env.step(0)[3]][:1] == first
    assert env.step(0)[4]["discount"] == 0.25
    with pytest.raises(ValueError, match="must be 0 to 0"):
        env.step(-1)
    for model in (endless, make("hidden")):
        with pytest.raises(ValueError, match="no transition table"):
            tab.from_gymnasium(tab.to_gymnasium(model), discount=0.5)
    with pytest.raises(ValueError, match="not a batch"):
        tab.to_gymnasium(make("timed").stages)
    with pytest.raises(ValueError, match="starts in a terminal state"):
        tab.to_gymnasium(dataclasses.replace(make("dense"), initial=[0, 0, 1]))
