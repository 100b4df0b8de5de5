"""Nash equilibrium, subgame perfection, and the discounts that they need."""

from fractions import Fraction

import jax
import numpy as np
import pytest

import jaxrl_tab as tab
from tests.games.test_repeated_reference import Deviator, exact, random_automaton, repeated

dilemma = tab.problems.prisoners_dilemma
NEVER = np.inf


@pytest.mark.parametrize(
    ("payoffs", "nash", "perfect"),
    [
        ((5, 3, 1, 0), (2 / 3, 1 / 2, NEVER), (NEVER, 1 / 2, NEVER)),
        ((0, -1, -6, -9), (1 / 6, 1 / 6, 1 / 5), (NEVER, 1 / 6, 1 / 5)),
        # Where T + S = R + P, tit-for-tat is subgame perfect at one discount.
        ((3, 2, 0, -1), (1 / 3, 1 / 3, 1 / 2), (1 / 3, 1 / 3, 1 / 2)),
        ((1000, 1, 0, -999), (0.999, 0.999, NEVER), (0.999, 0.999, NEVER)),
    ],
)
def test_thresholds_of_tit_for_tat_grim_and_pavlov(payoffs, nash, perfect):
    each = repeated.stack([repeated.tit_for_tat(), repeated.grim(), repeated.pavlov()])
    for expected, flag in ((nash, False), (perfect, True)):
        found = repeated.least_discount(dilemma(*payoffs), (each, each), subgame_perfect=flag)
        np.testing.assert_allclose(found.discount, expected, atol=2e-6)
        np.testing.assert_array_equal(found.exists, np.isfinite(expected))


def test_thresholds_are_the_first_discounts_that_hold():
    rng, inner = np.random.default_rng(0), 0
    each = jax.device_get(
        repeated.stack([repeated.tit_for_tat(), repeated.grim(), repeated.pavlov()])
    )
    for trial in range(12):
        game, perfect = dilemma(*np.sort(rng.random(4))[::-1].tolist()), trial % 2 == 1
        pair = each, jax.tree.map(lambda x, shift=trial // 2: np.roll(x, shift, 0), each)
        found = repeated.least_discount(game, pair, subgame_perfect=perfect, lowest=0.05)
        for i, least in enumerate(found.discount.tolist()):
            own = jax.tree.map(lambda x, i=i: x[i], pair)
            players = [Deviator(game.payoffs, own, player) for player in (0, 1)]

            def gain(at, players=players, perfect=perfect):
                return max(
                    x.best_single_gain(at) if perfect else x.best_gain(at, 1e-12) for x in players
                )

            assert least == NEVER or gain(least) * (1 - least) < 1e-5
            if least > 0.051:
                assert min(map(gain, np.linspace(0.05, min(least, 0.99) - 1e-4, 8))) > 1e-9
            inner += 0.051 < least < 1
    assert inner > 8


def holds(check, game, automaton, discount):
    return bool(check(game, (automaton, automaton), discount).holds)


def test_which_strategies_are_subgame_perfect():
    game = dilemma(0, -1, -6, -9)
    strategies = repeated.grim(), repeated.pavlov(), repeated.tit_for_tat()
    for discount in (0.2, 0.9, 0.9999):
        each = (*strategies, repeated.grim(rival_only=True))
        assert all(holds(repeated.check_nash, game, x, discount) for x in each)
        found = [holds(repeated.check_subgame_perfect, game, x, discount) for x in each]
        assert found == [True, True, False, False]


def test_ties_hold_and_near_ties_do_not():
    for check, game, automaton, tie in (
        (repeated.check_nash, dilemma(), repeated.grim(), 1 / 2),
        (repeated.check_nash, dilemma(), repeated.tit_for_tat(), 2 / 3),
        (repeated.check_subgame_perfect, dilemma(0.5, 0.3, 0.1, 0), repeated.grim(), 1 / 2),
        (repeated.check_subgame_perfect, dilemma(3, 2, 0, -1), repeated.tit_for_tat(), 1 / 3),
    ):
        assert holds(check, game, automaton, tie)
        assert not holds(check, game, automaton, tie - 1e-5)
    assert not holds(check, game, automaton, tie + 1e-5)


def test_a_gain_below_the_last_bit_of_the_values_is_seen():
    pair = repeated.pavlov(), repeated.pavlov()
    once = 2 * (1 - float(np.float32(0.9999)))
    assert repeated.check_subgame_perfect(dilemma(), pair, 0.9999).gain == pytest.approx(once, 1e-2)
    assert repeated.check_nash(dilemma(), pair, 0.9999).gain == pytest.approx(1, 1e-2)


def test_doubtful_gains_that_add_up_round_a_cycle_are_seen():
    """Each state pays 3 for ever, and a change of state pays a little more."""
    game = np.float32([[3, 3], [3.004, 3.004]]), np.zeros((2, 2), np.float32)
    switch = repeated.Automaton.deterministic([0, 1], [[0, 1], [1, 0]])
    stay = repeated.Automaton([[1, 0], [1, 0]], np.asarray(switch.transitions).swapaxes(1, 2))
    for check in (repeated.check_nash, repeated.check_subgame_perfect):
        verdict = check(game, (stay, switch), 0.9999)
        assert verdict.gain == pytest.approx(40, 1e-2)
        assert verdict.strategy[0, 0] == verdict.strategy[1, 1] == 1


def test_verdicts_and_their_evidence_agree_with_exact_arithmetic():
    rng, outcomes = np.random.default_rng(1), []
    for trial in range(50):
        game = tuple(np.float32(rng.random((2, 2, 3)) < 0.8))
        pair = (
            random_automaton(rng, 3, 2, 3, public=True),
            random_automaton(rng, 2, 3, 2, public=True),
        )
        discount, noise = rng.choice([0.5, 1 - 2**-13]).item(), rng.choice([0, 0, 0.125]).item()
        check = repeated.check_subgame_perfect if trial % 2 else repeated.check_nash
        verdict = jax.device_get(check(game, pair, discount, noise=noise))
        players = [Deviator(game, pair, i, Fraction(noise), exact) for i in (0, 1)]
        discount = Fraction(discount)
        best = [
            x.best_single_gain(discount) if trial % 2 else x.best_gain(discount) for x in players
        ]
        assert verdict.holds == (max(best) == 0)
        outcomes.append(-1 if verdict.holds else (verdict.history[:, 0] >= 0).sum())
        if verdict.holds:
            continue
        player = players[verdict.player]
        state = player.start.argmax()
        for a, b in verdict.history[: outcomes[-1]]:
            assert trial % 2 or player.moves[state, 0, player.successors[state, a, b].argmax()] > 0
            state = player.successors[state, a, b].argmax()
        assert divmod(state, 2) == tuple(verdict.states)
        if trial % 2:
            q = player.q_values(discount)[state]
            gain = q[1 + verdict.action] - q[0]
        else:
            gain = player.gain(discount, 1 + verdict.strategy.ravel())
            assert gain == pytest.approx(best[verdict.player], 1e-4)
            assert verdict.action == verdict.strategy.ravel()[state]
        assert gain > 0
        assert verdict.gain == pytest.approx(float(gain), 1e-4)
    assert {-1, 0, 1, 2} <= set(outcomes)


def test_a_discount_within_rounding_of_one_warns():
    with pytest.warns(tab.ConvergenceWarning, match="STALLED"):
        repeated.check_nash(dilemma(), (repeated.grim(), repeated.grim()), 1 - 1e-7)


def test_a_gain_that_only_fades_is_not_passed_off_as_a_threshold():
    each = repeated.stack([repeated.pavlov()] * 3)
    with pytest.warns(tab.ConvergenceWarning, match="fades into rounding"):
        repeated.least_discount(dilemma(10005, 10003, 10001, 10000), (each, each))
