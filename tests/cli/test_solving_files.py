import re

import numpy as np
import pytest
from typer.testing import CliRunner

import jaxrl_tab as tab
from jaxrl_tab.cli import app

TIGER = """discount: 0.95 states: 2 actions: \x1b[31m[b]listen left right observations: 2
T: * uniform T: 0 identity O: * uniform O: 0 0.85 0.15 0.15 0.85
R: * : * : * : * 10 R: 0 : * : * : * -1 R: 1 : 0 : * : * -100 R: 2 : 1 : * : * -100"""
MDP = """discount: 0.5 states: here \x1b[2Jthere actions: stay go start: here
T: stay identity T: go : * : 1 1 R: stay : 1 : * 1"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"tiger.POMDP": TIGER, "two.mdp": MDP, "v.alpha": "0\n1"}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "bad.pomdp").write_text(TIGER + "\nR: \x1b : 0 1")
    return lambda command: CliRunner().invoke(app, ["solve", *command.split()], color=True)


def bounds(result):
    return [float(re.search(f"{x} bound +(.+)", result.stdout)[1]) for x in ("lower", "upper")]


@pytest.mark.parametrize(
    ("options", "value"), [("--discount 0.75", 1.933438985), ("--horizon 10", 6.693368432)]
)
def test_a_pomdp_is_bounded_and_saved(run, options, value):
    result = run(f"tiger.POMDP {options} --tol 1e-3 --output out.alpha")
    lower, upper = bounds(result)
    assert result.exit_code == 0
    assert lower - 1e-9 <= value <= upper + 1e-9 <= lower + 1.1e-3
    assert "status       CONVERGED\nfirst action \\x1b[31m[b]listen\n" in result.stdout
    assert np.asarray(tab.load("out.alpha").alpha_vectors).mean(1).max() >= lower - 1e-4


def test_a_gap_is_printed_and_saved_but_fails(run):
    result = run("tiger.POMDP --time-limit 0 --output out.alpha")
    lower, upper = bounds(result)
    assert (result.exit_code, lower < 19.3713 < upper) == (1, True)
    assert re.search(r"gap +\S+\nstatus +TIME_LIMIT", result.stdout)
    assert "raise --time-limit" in result.stderr
    assert tab.load("out.alpha").alpha_vectors.shape[1] == 2


def test_an_mdp_prints_its_names_as_plain_text(run):
    result = run("two.mdp --horizon 3")
    assert "start value  0.750000" in result.stdout
    assert result.stdout.endswith("here: go\n\\x1b[2Jthere: stay\n")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("absent.pomdp", "No such file"),
        ("bad.pomdp", "line 4: '\\x1b' is not one of the actions"),
        ("v.alpha", "holds no POMDP or MDP"),
        ("two.mdp --output out.alpha", "are for a POMDP"),
        ("tiger.POMDP --output out.txt", "must be an .alpha file"),
        ("tiger.POMDP --output absent/out.alpha", "a folder that exists"),
        ("tiger.POMDP --discount 1", "needs --horizon"),
        ("FrozenLake-v1", "needs --discount"),
    ],
)
def test_errors_are_one_line(run, command, cause):
    result = run(command)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
