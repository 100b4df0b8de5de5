import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

import jaxrl_tab as tab
from jaxrl_tab.games.trees import (
    GameTree,
    backward_induction,
    build,
    chance,
    decision,
    leaf,
    to_behaviour,
    to_normal_form,
)


def kuhn_poker():
    def deal(mine, yours):
        sign = 1 if "JQK".index(mine) > "JQK".index(yours) else -1
        call = leaf(2 * sign, -2 * sign)
        last = decision(0, {"fold": leaf(-1, 1), "call": call}, knows=f"{mine} raised")
        checked = decision(1, {"check": leaf(sign, -sign), "bet": last}, knows=f"{yours} checked")
        raised = decision(1, {"fold": leaf(1, -1), "call": call}, knows=f"{yours} raised")
        return decision(0, {"check": checked, "bet": raised}, knows=mine)

    return build(chance({a + b: deal(a, b) for a, b in itertools.permutations("JQK", 2)}))


def bluff(ace):
    """Player 0 sees a card, and may resign with a low one. Player 1 may call the bluff."""

    def held(won):
        return decision(1, {"fold": leaf(1, -1), "call": leaf(won, -won)}, knows="held")

    low = decision(0, {"resign": leaf(-1, 1), "hold": held(-2)}, knows="low")
    return build(chance({"ace": (ace, held(2)), "low": (1 - ace, low)}))


def solomon(anna, bess, fine=1.0, bids=(2.0, 4.0, 6.0, 8.0)):
    def challenged(bid):
        return decision(
            0, {"yield": leaf(-fine, bess - bid), "match": leaf(anna - bid - fine, -fine)}
        )

    claimed = decision(1, {"agree": leaf(anna, 0)} | {bid: challenged(bid) for bid in bids})
    return build(decision(0, {"hers": leaf(0, bess), "mine": claimed}))


def centipede(length):
    node = leaf(length, length)
    for turn in reversed(range(length)):
        shares = (turn + 2, turn - 1) if turn % 2 == 0 else (turn - 1, turn + 2)
        node = decision(turn % 2, {"pass": node, "take": leaf(*shares)})
    return build(node)


def random_node(rng, depth, information, memories=((), (), ())):
    """Three players, integer payoffs, and probabilities in eighths, so that ties are exact."""
    if depth == 0 or (depth < 3 and rng.random() < 0.25):
        return leaf(*rng.integers(-2, 3, 3).tolist())
    player, width = int(rng.integers(-1, 3)), int(rng.choice([1, 2, 2, 2, 3]))
    if player < 0:
        shares = rng.multinomial(8, np.ones(width) / width) / 8
        below = (random_node(rng, depth - 1, information, memories) for _ in shares)
        return chance(dict(enumerate(zip(shares.tolist(), below, strict=True))))
    knows = {"perfect": None, "recall": (width, memories[player]), "forgetful": width}[information]
    children = {}
    for action in rng.permutation(width).tolist():
        later = [(*x, (width, action)) if i == player else x for i, x in enumerate(memories)]
        children[action] = random_node(rng, depth - 1, information, later)
    return decision(player, children, knows=knows)


def expected(node, chances, path=""):
    """By recursion, given `chances[player][set][action]`."""
    if not node.children:
        return np.array(node.numbers, float)
    shares = node.numbers
    if node.player is not None:
        shares = [chances[node.player][node.knows or path or "/"].get(x, 0) for x in node.children]
    moves = zip(shares, node.children.items(), strict=True)
    return sum(float(p) * expected(child, chances, f"{path}/{x}") for p, (x, child) in moves if p)


def pure_strategies(tree, player):
    sets = [x for x in tree.structure.sets if x.player == player]
    choices = itertools.product(*(x.actions for x in sets))
    return [{x.name: {a: 1} for x, a in zip(sets, own, strict=True)} for own in choices]


def induced(node, chosen, path=""):
    values = [induced(child, chosen, f"{path}/{x}") for x, child in node.children.items()]
    if node.player is None:
        return np.dot(node.numbers, values) if values else np.array(node.numbers)
    best = int(np.argmax([x[node.player] for x in values]))
    chosen[node.player][path or "/"] = {x: i == best for i, x in enumerate(node.children)}
    return values[best]


def maximin(matrix):
    m, n = matrix.shape
    bounds, rows = [(0, None)] * m + [(None, None)], np.c_[-np.asarray(matrix).T, np.ones(n)]
    found = linprog([0] * m + [-1], rows, np.zeros(n), [[1] * m + [0]], [1], bounds).x
    return found[-1], found[:-1].clip(0)


def test_kuhn_poker_has_its_known_value_and_equilibrium():
    tree = kuhn_poker()
    game = to_normal_form(tree)
    assert game.num_actions == (27, 64)
    assert game.names.actions[0][-2] == "J: bet, Q: bet, K: check, K raised: call"
    (value, first), (_, second) = maximin(game.payoffs[0]), maximin(np.transpose(game.payoffs[1]))
    assert value == pytest.approx(-1 / 18, abs=1e-6)
    mine = jax.device_get(to_behaviour(tree, first, player=0))
    yours = jax.device_get(to_behaviour(tree, second, player=1))
    alpha = mine["J"]["bet"]
    found = [mine["K"]["bet"], mine["Q raised"]["call"], yours["Q raised"]["call"]]
    np.testing.assert_allclose(found, [3 * alpha, alpha + 1 / 3, 1 / 3], atol=1e-5)
    assert yours["J checked"]["bet"] == pytest.approx(1 / 3, abs=1e-5)


def test_the_normal_form_is_batched_and_differentiable_in_chance():
    def matrix(ace):
        return to_normal_form(bluff(ace)).payoffs[0]

    aces = np.array([0, 0.5, 1], np.float32)
    values, slopes = jax.jit(lambda x: jax.jvp(matrix, (x,), (jnp.ones_like(x),)))(aces)
    expected_values = [[[2 * p - 1, 3 * p - 1], [1, 4 * p - 2]] for p in aces]
    np.testing.assert_allclose(values, expected_values, atol=1e-6)
    np.testing.assert_allclose(slopes, [[[2, 3], [0, 4]]] * 3, atol=1e-6)


@pytest.mark.parametrize(("information", "seed"), [("recall", 9), ("forgetful", 4)])
def test_the_full_normal_form_matches_brute_force(information, seed):
    root = random_node(np.random.default_rng(seed), 4, information)
    tree = build(root)
    game = to_normal_form(tree, reduced=False)
    profiles = itertools.product(*(pure_strategies(tree, player) for player in range(3)))
    table = np.stack(jax.device_get(game.payoffs), -1).reshape(-1, 3)
    np.testing.assert_array_equal(table, [expected(root, x) for x in profiles])
    assert len(np.unique(table, axis=0)) > 4


def test_behaviour_earns_what_its_reduced_mixed_strategy_does():
    rng = np.random.default_rng(14)
    root = random_node(rng, 5, "recall")
    tree = build(root)
    game = to_normal_form(tree)
    assert game.num_actions < tuple(len(pure_strategies(tree, i)) for i in range(3))
    assert all(len(set(labels)) == len(labels) for labels in game.names.actions)
    mixed = [rng.dirichlet(np.ones(n)) for n in game.num_actions]
    behaviour = [jax.device_get(to_behaviour(tree, x, player=i)) for i, x in enumerate(mixed)]
    earned = np.einsum("pabc,a,b,c->p", jax.device_get(game.payoffs), *mixed)
    np.testing.assert_allclose(expected(root, behaviour), earned, atol=1e-5)


def test_behaviour_is_uniform_where_it_is_never_needed_and_its_gradient_is_finite():
    tree = build(decision(0, {"a": leaf(0), "b": decision(0, {"c": leaf(1), "d": leaf(2)})}))

    def later(strategy):
        return to_behaviour(tree, strategy, player=0)["/b"]["d"]

    mixed = np.array([[1, 0, 0], [0.5, 0.125, 0.375]], np.float32)
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(later)))(mixed)
    np.testing.assert_allclose(values, [0.5, 0.75])
    np.testing.assert_allclose(slopes, [[0, 0, 0], [0, -1.5, 0.5]])


def test_backward_induction_matches_recursion_with_ties():
    rng = np.random.default_rng(0)
    root = chance({i: random_node(rng, 1 + i % 7, "perfect") for i in range(128)})
    chosen = [{}, {}, {}]
    payoffs = induced(root, chosen)
    solution = jax.device_get(backward_induction(build(root)))
    np.testing.assert_allclose(solution.payoffs, payoffs, atol=1e-6)
    assert [dict(x) for x in solution.behaviour] == chosen
    assert solution.outcome.sum() == pytest.approx(1)


@pytest.mark.parametrize("root", [leaf(3, 4), chance({"x": decision(1, {"y": leaf(3, 4)})})])
def test_trees_without_a_choice(root):
    tree = build(root)
    assert backward_induction(tree).payoffs.tolist() == [3, 4]
    game = to_normal_form(tree)
    assert [x.tolist() for x in game.payoffs] == [[[3]], [[4]]]
    assert not to_behaviour(tree, [1], player=0)


def test_solomon_gives_the_child_to_its_mother_and_nobody_pays():
    anna, bess = np.array(list(itertools.permutations([1, 3, 5, 7, 9], 2)), np.float32).T
    solution = jax.jit(lambda *x: backward_induction(solomon(*x)))(anna, bess)
    np.testing.assert_array_equal(
        solution.payoffs, np.c_[anna * (anna > bess), bess * (bess > anna)]
    )
    np.testing.assert_array_equal(jax.device_get(solution).behaviour[0]["/"]["mine"], anna > bess)


def test_gradients_hold_the_actions_fixed_and_an_invalid_tree_spoils_only_itself(x64):
    def value(prize, odds):
        lottery = chance({"win": (odds, leaf(prize)), "lose": (1 - odds, leaf(0))})
        solution = backward_induction(build(decision(0, {"keep": leaf(1), "play": lottery})))
        return jnp.where(solution.converged, solution.payoffs[..., 0], 0).sum(), solution

    odds = np.array([0.125, 0.5, 1, np.nan], np.float32)
    program = jax.jit(jax.grad(value, (0, 1), has_aux=True)).lower(np.float32(4), odds)
    assert "xf64>" not in program.as_text()
    (by_prize, by_odds), solution = program.compile()(np.float32(4), odds)
    np.testing.assert_array_equal(solution.payoffs, [[1], [2], [4], [np.nan]])
    assert solution.status.tolist() == [0, 0, 0, tab.Status.INVALID]
    np.testing.assert_allclose([by_prize, *by_odds.tolist()[:3]], [1.5, 0, 4, 4])


def test_a_long_centipede_unravels_with_a_program_of_the_same_size():
    long = centipede(3000)
    solution = jax.device_get(backward_induction(long))
    assert solution.payoffs.tolist() == [2, -1]
    assert all(x["take"] == 1 for own in solution.behaviour for x in own.values())
    assert long.leaves[0] == "node 3000 (…/pass/pass)"
    for function in (backward_induction, to_normal_form):
        texts = [jax.jit(function).lower(centipede(n)).as_text() for n in (20, 200)]
        assert texts[1].count("\n") < 1.1 * texts[0].count("\n")


def test_large_trees_are_refused_before_the_work():
    node = leaf(0)
    for _ in range(100):
        node = chance({"a": node, "b": node})
    with pytest.raises(ValueError, match="more than 1,048,576 nodes"):
        build(node)

    def informed(sets):
        choices = (decision(i % 2, {"a": leaf(0, 0), "b": leaf(1, 1)}) for i in range(sets))
        return build(chance(dict(enumerate(choices))))

    with pytest.raises(ValueError, match="player 0 has more than 65,536 pure strategies"):
        to_normal_form(informed(2000))
    with pytest.raises(ValueError, match="8,192 × 8,192 strategies need a table of 134,217,728"):
        to_normal_form(informed(26))


def choice(player=0, actions="ab", **options):
    return decision(player, dict.fromkeys(actions, leaf(0, 0)), **options)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: chance({"x": choice(knows=1), "y": choice(0, "ac", knows=1)}), "'/y'.*'1'.*'/x'"),
        (lambda: chance({"x": choice(), "y": choice(knows="/x")}), "'/y': '/x' also names"),
        (lambda: chance({"x": leaf(1, 2), "y": leaf(1)}), "'/y': there are 1 payoffs for 2"),
        (lambda: chance({"x": choice(2)}), "'/x': the player 2 is neither"),
        (lambda: choice("Ann"), r"'Ann' is neither.*build\(players="),
        (lambda: chance({"x": leaf("1")}), "'/x' must be an array, not str"),
        (lambda: chance({"x": leaf(np.ones(2), np.ones(3))}), r"'/x' has the batch shape \[3\]"),
        (lambda: chance({"x": (0.5, leaf(1)), "y": leaf(1)}), "'y' must be a pair"),
        (lambda: decision(0, {"x": (1, 2)}), "'x' must lead to"),
        (lambda: decision(0, {1: leaf(1), "1": leaf(1)}), "distinct names"),
        (lambda: decision(0, {}), "needs a dict"),
        (lambda: leaf([1, 2]), "for each player"),
    ],
)
def test_a_malformed_tree_is_refused_by_node(write, message):
    with pytest.raises(tab.InvalidModelError, match=message):
        build(write())


@pytest.mark.parametrize(
    ("p", "q", "prize", "message"),
    [
        (0.5, 0.25, 1, "chance node '/go' sum to 0.75"),
        (1.5, -0.5, 1, "move '/go/y' has the probability -0.5"),
        (0.5, 0.5, np.inf, "leaf '/go/y' pays inf to player 1"),
    ],
)
def test_bad_numbers_are_refused_by_node(p, q, prize, message):
    tree = build(decision(0, {"go": chance({"x": (p, leaf(0, 0)), "y": (q, leaf(0, prize))})}))
    with pytest.raises(tab.InvalidModelError, match=message):
        to_normal_form(tree)


def test_what_a_function_needs_of_a_tree_is_named():
    forgetful = build(decision(0, {x: choice(knows="?") for x in "xy"}), players=["Ann", "Bob"])
    with pytest.raises(tab.InvalidModelError, match=r"perfect information.*'\?' of player Ann"):
        backward_induction(forgetful)
    with pytest.raises(tab.InvalidModelError, match=r"recall is imperfect.*'/x' and '/y'"):
        to_behaviour(forgetful, [1, 0, 0, 0], player="Ann")
    with pytest.raises(tab.InvalidModelError, match=r"shape \[..., 1\] for player Bob"):
        to_behaviour(forgetful, [1, 0], player="Bob")
    with pytest.raises(tab.InvalidModelError, match="strategy sums to 2"):
        to_behaviour(forgetful, [2], player="Bob")
    with pytest.raises(tab.InvalidModelError, match=r"payoffs must end in the axes \[4, 2\]"):
        dataclasses.replace(forgetful, payoffs=np.zeros((3, 2)))
    with pytest.raises(TypeError, match=r"build\(root\)"):
        to_normal_form(choice())
    assert GameTree(0, None, forgetful.structure).payoffs == 0  # As `in_axes`.
