import dataclasses

import gymnasium
import jax
import numpy as np
import pytest

import jaxrl_tab as tab
from tests.plot.drawing import arrows, new_axes, solution_of, texts

UP, RIGHT, DOWN, LEFT = (-1, 0), (0, 1), (1, 0), (0, -1)
AWKWARD = ["$x$", "$x", "_a", "a\\b", "$\\nonsense$"]


def actions_beside(ax):
    return [x.get_text() for x in ax.child_axes[0].get_yticklabels()]


def cycling(states, actions=4, **fields):
    """State s takes the action s mod A."""
    return solution_of(np.eye(actions)[np.arange(states) % actions], **fields)


def test_rows_give_each_state_its_value_and_action():
    q_values = [[1, 2], [5, -np.inf], [3, 3], [np.nan] * 2]
    solution = solution_of(q_values, names=tab.Names(AWKWARD[:4], AWKWARD[3:]))
    ax = new_axes()
    assert tab.plot.values(solution, ax=ax) is ax
    assert {*AWKWARD, "nan"} <= set(texts(ax))
    assert ax.collections[0].get_offsets()[:3].tolist() == [[2, 0], [5, 1], [3, 2]]
    assert actions_beside(ax) == [AWKWARD[4], AWKWARD[3], "(any)", "(none)"]


def test_tracks_hold_every_state_and_label_few():
    q_values = np.random.default_rng(0).normal(size=(100_000, 5))
    q_values[:, 0] = -9
    names = tab.Names([f"${i}$" for i in range(len(q_values))], AWKWARD)
    ax = tab.plot.values(solution_of(q_values, names=names), ax=new_axes())
    assert {"$0$", *AWKWARD[1:]} <= set(texts(ax))
    assert len(ax.get_xticks()) <= 10
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), q_values.max(1))
    shown = np.array(actions_beside(ax))[ax.child_axes[0].lines[0].get_ydata().astype(int)]
    np.testing.assert_array_equal(shown, np.array(AWKWARD)[q_values.argmax(1)])


def test_time_is_told_from_a_stochastic_policy():
    soft = solution_of([[0, 1], [1, 0]], policy=np.array([[0.25, 0.75], [1, 0]]))
    assert actions_beside(tab.plot.values(soft, ax=new_axes())) == ["1 (75%)", "0"]
    timed = solution_of([[[0, 1], [0, 1]], [[1, 0], [0, 1]]], values=np.arange(6.0).reshape(3, 2))
    assert actions_beside(tab.plot.values(timed, ax=new_axes())) == ["1", "1"]
    ax = tab.plot.values(timed, time=1, ax=new_axes())
    assert actions_beside(ax) == ["0", "1"]
    assert ax.collections[0].get_offsets()[:, 0].tolist() == [2, 3]
    assert not tab.plot.values(timed, time=2, ax=new_axes()).child_axes
    with pytest.raises(ValueError, match="times are 0 to 2"):
        tab.plot.values(timed, time=3)
    with pytest.raises(ValueError, match="has none"):
        tab.plot.values(soft, time=0)


def test_the_advice_for_a_batch_works():
    batch = jax.tree.map(lambda x: np.broadcast_to(x, (2, 3, *x.shape)), cycling(4))
    with pytest.raises(ValueError, match=r"batch of shape \[2, 3\]") as error:
        tab.plot.values(batch)
    one = eval(str(error.value).split("pick one with ")[1], {"jax": jax, "result": batch})
    assert actions_beside(tab.plot.values(one, ax=new_axes())) == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("name", "options", "shape", "steps"),
    [
        ("FrozenLake-v1", {}, (4, 4), [LEFT, DOWN, RIGHT, UP]),
        ("FrozenLake-v1", {"is_slippery": False}, (4, 4), [LEFT, DOWN, RIGHT, UP]),
        ("CliffWalking-v1", {}, (4, 12), [UP, RIGHT, DOWN, LEFT]),
        ("CliffWalking-v1", {"is_slippery": True}, (4, 12), [UP, RIGHT, DOWN, LEFT]),
    ],
)
def test_gymnasium_arrows_follow_its_documented_actions(name, options, shape, steps):
    model = tab.from_gymnasium(gymnasium.make(name, **options), discount=0.9)
    solution = cycling(model.num_states)
    live = np.flatnonzero(~np.asarray(model.terminal))
    ax = tab.plot.grid(solution, shape, model=model, ax=new_axes())
    assert arrows(ax) == {divmod(x, shape[1]): steps[x % 4] for x in live}
    assert ax.yaxis_inverted()
    bare = tab.plot.grid(solution, shape, ax=new_axes())
    assert not arrows(bare)
    assert [x.get_text() for x in bare.texts[:4]] == ["0", "1", "2", "3"]


def test_walls_are_blank_and_exits_are_not():
    rooms = tab.problems.four_rooms()
    solution = tab.solve(rooms)
    walls = np.array(rooms.terminal).reshape(11, 11)
    walls[6, 8] = False
    unnamed = dataclasses.replace(solution, names=None)
    pictures = [
        tab.plot.grid(solution, (11, 11), ax=new_axes()),
        tab.plot.grid(unnamed, (11, 11), model=rooms, ax=new_axes()),
    ]
    for ax in pictures:
        np.testing.assert_array_equal(ax.images[0].get_array().mask, walls)
        assert (arrows(ax)[5, 8], arrows(ax)[7, 8], arrows(ax)[2, 5]) == (DOWN, UP, RIGHT)
        assert len(arrows(ax)) == 103


def test_no_direction_is_guessed():
    river = cycling(4, 2, names=tab.Names(actions=["down", "up"]))
    assert not arrows(tab.plot.grid(river, (1, 4), ax=new_axes()))
    for seed in range(10):
        chances = np.random.default_rng(seed).dirichlet(np.ones(16), (16, 4))
        model = tab.MDP(chances, np.zeros((16, 4)), 0.9, terminal=np.zeros(16, bool))
        assert not arrows(tab.plot.grid(cycling(16), (4, 4), model=model, ax=new_axes()))


def test_given_moves_and_an_extra_terminal_state():
    q_values = np.vstack([np.eye(4), np.zeros(4)])
    solution = solution_of(q_values, names=tab.Names(actions=AWKWARD[:4]))
    ax = tab.plot.grid(solution, (2, 2), moves=[None, "West", (1, 1), "up"], ax=new_axes())
    assert arrows(ax) == {(0, 1): LEFT, (1, 0): (1, 1), (1, 1): UP}
    assert "$x$" in texts(ax)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 2), {}, "4 cells for 5 states"),
        ((5,), {}, "rows, columns"),
        ((1, 5), {"moves": ["up"]}, "1 moves for 4 actions"),
        ((1, 5), {"moves": ["sideways"]}, "not 'sideways'"),
    ],
)
def test_a_grid_that_does_not_fit_is_refused(shape, options, message):
    with pytest.raises(ValueError, match=message):
        tab.plot.grid(cycling(5), shape, **options)


@pytest.mark.exhaustive
def test_other_kinds_of_result():
    forest = tab.problems.forest(discount=0.9)
    average = tab.mdp.average_reward(forest)
    limited = tab.mdp.constrained(forest, np.ones((3, 2, 1)), [100.0])
    game = tab.solve(tab.problems.soccer(rows=1, columns=3))
    run = tab.learn.train(jax.random.key(0), tab.learn.QLearning(), forest, steps=100)
    evaluation = tab.evaluate(forest, [0, 1, 0])
    for result, expected in [
        (average, average.bias),
        (limited, limited.occupancy.sum(1)),
        *((x, x.values) for x in (game, run, evaluation)),
    ]:
        ax = tab.plot.values(result, ax=new_axes())
        np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 0], expected, 1e-6)
