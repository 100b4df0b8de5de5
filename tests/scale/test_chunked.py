"""Batches that reach the device a chunk at a time."""

import dataclasses
import itertools

import jax
import numpy as np
import pytest

import jaxrl_tab as tab
from tests import support
from tests.scale.models import DISCOUNT, arrays, assert_exact, exact_values

QUIET = {"chunk_size": 4, "progress": False}
TABLES, REWARDS = arrays(10)


def hosted(tables=TABLES, rewards=REWARDS, **options):
    return tab.on_host(tab.MDP, tables, rewards, DISCOUNT, **options)


def batches(*edges):
    for first, last in itertools.pairwise(edges):
        yield tab.MDP(TABLES[first:last], REWARDS[first:last], DISCOUNT)


def singles():
    return (tab.MDP(*problem, DISCOUNT) for problem in zip(TABLES, REWARDS, strict=True))


def test_a_memmap_is_read_a_chunk_at_a_time(tmp_path):
    events = []

    class Watched(np.memmap):
        def __getitem__(self, index):
            events.append((index.start, index.stop))
            return np.asarray(self)[index]

    np.save(tmp_path / "tables.npy", TABLES)
    tables = np.load(tmp_path / "tables.npy", mmap_mode="r").view(Watched)
    mdps = hosted(tables, names=tab.Names(actions="ab"))
    assert mdps.transitions is tables

    def solve(mdps):
        events.append("solve")
        return tab.solve(mdps)

    solution = tab.map_chunks(mdps, solve, **QUIET)
    assert events == [(0, 4), "solve", (4, 8), "solve", (8, 10), "solve"]
    assert_exact(solution, TABLES, REWARDS)
    assert isinstance(solution, tab.Solution)
    assert solution.names == mdps.names
    assert {type(x) for x in jax.tree.leaves(solution)} == {np.ndarray}


def test_the_device_holds_two_chunks_and_one_copy_of_what_is_shared():
    tables, rewards = arrays(20, states=7, actions=3)
    held, shared = [], []

    def stream():
        for first in range(0, 20, 4):
            mdps = tab.MDP(tables[first : first + 4], rewards[first : first + 4], DISCOUNT)
            held.append(sum(x.shape == (4, 7, 3, 7) for x in jax.live_arrays()))
            yield mdps
            del mdps

    def backup(mdps, values):
        held.append(sum(x.shape == (4, 7, 3, 7) for x in jax.live_arrays()))
        shared.append((mdps.rewards, values))
        return tab.mdp.bellman(mdps, values)

    tab.map_chunks(hosted(tables, rewards[0]), backup, values=np.zeros(7), **QUIET)
    assert [len(set(map(id, column))) for column in zip(*shared, strict=True)] == [1, 1]
    tab.map_chunks(stream(), backup, values=np.zeros(7), **QUIET)
    assert max(held) == 2


@pytest.mark.parametrize(
    "source", [hosted, singles, lambda: batches(0, 3, 9, 10), lambda: next(batches(0, 10))]
)
def test_every_source_gives_chunks_of_one_shape(source):
    shapes = []

    @jax.jit
    def traced(mdps):
        shapes.append(mdps.batch_shape)
        return mdps.rewards

    def solve(mdps):
        return tab.solve(mdps), traced(mdps)

    solution, rewards = tab.map_chunks(source(), solve, **QUIET)
    assert shapes == [(4,)]
    np.testing.assert_array_equal(rewards, REWARDS)
    assert_exact(solution, TABLES, REWARDS)


@pytest.mark.parametrize("source", [hosted, singles])
def test_batched_options_follow_their_problems(source):
    init, steps = exact_values(TABLES, REWARDS), np.zeros(10, int)
    init[7], steps[7] = np.nan, 100
    solution = tab.map_chunks(source(), init=init, max_steps=steps, tol=[1e-3] * 10, **QUIET)
    assert_exact(solution, TABLES, REWARDS)
    assert np.flatnonzero(solution.steps).tolist() == [7]


def test_positional_arrays_may_be_the_only_batch():
    policies = np.random.default_rng(0).integers(2, size=(10, 5))
    evaluation = tab.map_chunks(hosted(TABLES[0], REWARDS[0]), tab.evaluate, policies, **QUIET)
    assert_exact(evaluation, TABLES[0], REWARDS[[0] * 10], policies)


def test_later_batch_axes_stay_whole_even_at_the_same_length():
    grid, values = hosted(TABLES[:, None], REWARDS), np.arange(5.0)
    found = tab.map_chunks(grid, tab.mdp.q_values, values=values, **QUIET)
    np.testing.assert_allclose(found, REWARDS + DISCOUNT * TABLES[:, None] @ values, rtol=1e-5)


def test_single_operators_are_stacked():
    models = (dataclasses.replace(support.as_operator(x), parameter_ranks=None) for x in singles())
    found = tab.map_chunks(models, tab.mdp.q_values, values=np.arange(5.0), **QUIET)
    np.testing.assert_allclose(found, REWARDS + DISCOUNT * TABLES @ np.arange(5.0), rtol=1e-5)


def test_the_default_chunk_is_bounded_by_memory():
    def first_rows(count):
        tables = np.broadcast_to(np.float32(0.002), (count, 500, 4, 500))
        mdps = hosted(tables, np.zeros((500, 4)))
        return next(tab.iter_chunks(mdps, lambda x: x.transitions[:, 0, 0, 0], progress=False))[0]

    assert first_rows(3) == slice(0, 3)
    if jax.default_backend() == "cpu":
        assert 2**25 < 4e6 * first_rows(10**6).stop <= 2**26


def test_a_bad_model_is_named_in_the_whole_batch_and_loses_nothing_before_it():
    tables, finished = TABLES.copy(), []
    tables[9, 2, 1] *= 2
    with pytest.raises(
        tab.InvalidModelError, match=r"^problem \[9\]: .*state 2, action 1 sum to 2"
    ):
        finished.extend(tab.iter_chunks(hosted(tables), **QUIET))
    assert [rows for rows, _ in finished] == [slice(0, 4), slice(4, 8)]
    assert_exact(finished[1][1], TABLES[4:8], REWARDS[4:8])


def test_a_warning_names_the_problem_and_points_at_the_caller():
    init = exact_values(TABLES, REWARDS)
    init[9] = np.nan
    with pytest.warns(tab.ConvergenceWarning, match=r"problem \[9\] ran out") as caught:
        tab.map_chunks(hosted(), init=init, max_steps=np.zeros(10, int), tol=[1e-3] * 10, **QUIET)
    assert [warning.filename for warning in caught] == [__file__]


def test_an_interrupt_still_delivers_the_chunk_at_work():
    def interrupted():
        yield from batches(0, 4)
        raise KeyboardInterrupt

    finished = []
    with pytest.raises(KeyboardInterrupt):
        finished.extend(tab.iter_chunks(interrupted(), **QUIET))
    assert_exact(finished[0][1], TABLES[:4], REWARDS[:4])


def test_the_progress_bar_is_on_stderr_and_can_be_turned_off(capsys):
    tab.map_chunks(hosted(), chunk_size=4)
    output = capsys.readouterr()
    assert (output.out, "10/10" in output.err) == ("", True)
    tab.map_chunks(hosted(), **QUIET)
    assert tuple(capsys.readouterr()) == ("", "")


def other_size():
    return tab.MDP(*(x[0] for x in arrays(1, states=3)), DISCOUNT)


def rewards_of(mdps, *_):
    return mdps.rewards


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tab.map_chunks(hosted(), chunk_size=0), "chunk_size must be"),
        (lambda: tab.map_chunks(next(singles())), "no batch"),
        (lambda: tab.map_chunks([]), "no models"),
        (lambda: tab.map_chunks(TABLES), "expected an MDP"),
        (lambda: tab.map_chunks(hosted(), REWARDS), "expected a function"),
        (lambda: tab.map_chunks(hosted(), tol=np.ones(9)), "tol 9, the model 10"),
        (lambda: tab.map_chunks(singles(), rewards_of, np.ones(9), **QUIET), "more models came"),
        (lambda: tab.map_chunks(singles(), rewards_of, np.ones(11), **QUIET), "10 models came"),
        (lambda: tab.map_chunks([*singles(), other_size()], **QUIET), "model 10 differs"),
        (lambda: tab.map_chunks([hosted(), other_size()], **QUIET), "began with 1 batch axes"),
        (
            lambda: tab.map_chunks([hosted(), hosted(*arrays(2, states=3))], rewards_of, **QUIET),
            "from problem 10 on differ",
        ),
        (lambda: tab.map_chunks(hosted(), lambda x: x.discount, **QUIET), "the chunk's axis"),
        (lambda: hosted(rewards=REWARDS[:, :4]), "rewards must have shape"),
        (lambda: tab.on_host(tab.MDP.from_action_first, TABLES, REWARDS, 0.9), "model's class"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
