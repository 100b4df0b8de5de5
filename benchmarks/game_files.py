"""Loading and saving `.nfg` files against pygambit, and game trees.

We hold payoffs as floats, and pygambit as exact fractions.
"""

import importlib.util
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxrl_tab as tab
from benchmarks.timing import Row, median_seconds
from jaxrl_tab.games import trees


def rows() -> Iterator[Row]:
    """`(name, our seconds, peer, peer's seconds)`. Answers must agree."""
    with tempfile.TemporaryDirectory() as folder:
        for actions in ((10, 10), (100, 100), (1000, 500)):
            yield from _files(Path(folder, "game.nfg"), actions)
    for depth, batch in ((4, 100_000), (16, 1), (10, 1000)):
        yield from _induction(f"binary {depth}", _binary(depth), batch)
    yield from _induction("centipede 10000", _centipede(10_000), 1)
    for cards, batch in ((3, 1000), (5, 1)):
        tree = _random_payoffs(trees.build(_poker(cards)), batch)
        shape = "x".join(map(str, trees.to_normal_form(tree).num_actions))
        yield _alone(f"to_normal_form/{batch}x{shape}", trees.to_normal_form, tree)


def _alone(name: str, function: Any, argument: Any) -> Row:
    jax.block_until_ready(function(argument))  # Compiles.
    return name, median_seconds(lambda: function(argument))[0], "", math.nan


def _files(path: Path, actions: tuple[int, int]) -> Iterator[Row]:
    payoffs = np.random.default_rng(0).integers(-9999, 10_000, (2, *actions)) / 100
    game, size = tab.NormalFormGame(tuple(payoffs)), "x".join(map(str, actions))
    saving = _alone(f"save/{size}", lambda x: tab.save(path, x), game)
    loading = _alone(f"load/{size}", tab.load, path)
    np.testing.assert_array_equal(tab.load(path).payoffs, game.payoffs)
    if not importlib.util.find_spec("pygambit") or payoffs.size > 20_000:
        yield from (saving, loading)
        return
    import pygambit

    reading, theirs = median_seconds(lambda: pygambit.read_nfg(str(path)))
    np.testing.assert_allclose(np.array(theirs.to_arrays(), float), payoffs)
    yield *saving[:2], "pygambit", median_seconds(lambda: theirs.to_nfg(str(path)))[0]
    yield *loading[:2], "pygambit", reading


def _induction(name: str, root: trees.Node, batch: int) -> Iterator[Row]:
    yield _alone(f"build/{name}", trees.build, root)
    tree = _random_payoffs(trees.build(root), batch)
    yield _alone(f"backward_induction/{batch}x{name}", trees.backward_induction, tree)


def _random_payoffs(tree: trees.GameTree, batch: int) -> trees.GameTree:
    payoffs = np.random.default_rng(0).random((batch, *tree.payoffs.shape))
    return trees.GameTree(payoffs, tree.probabilities, tree.structure)


def _binary(depth: int) -> trees.Node:
    node = trees.leaf(0, 0)
    for level in range(depth):
        node = trees.decision(level % 2, {"left": node, "right": node})
    return node


def _centipede(length: int) -> trees.Node:
    node = end = trees.leaf(0, 0)
    for turn in range(length):
        node = trees.decision(turn % 2, {"take": end, "pass": node})
    return node


def _poker(cards: int) -> trees.Node:
    """The shape of Kuhn's poker with this many cards."""
    end = trees.leaf(0, 0)

    def deal(mine: int, yours: int) -> trees.Node:
        answers = {"fold": end, "call": end}
        last = trees.decision(0, answers, knows=(mine, "bet"))
        checked = trees.decision(1, {"check": end, "bet": last}, knows=yours)
        raised = trees.decision(1, answers, knows=(yours, "bet"))
        return trees.decision(0, {"check": checked, "bet": raised}, knows=mine)

    return trees.chance({x: deal(*x) for x in np.ndindex(cards, cards) if x[0] != x[1]})
