"""Multichain policy iteration (Howard, 1960; Puterman, 1994, §9.2).

A state switches to a choice that leads to a higher gain or, among those that keep its gain, to one
that leads to a higher bias. It switches only for more than rounding could explain.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrl_tab._core.chunks import anywhere
from jaxrl_tab._core.driver import iterate, select
from jaxrl_tab._core.precision import relative_tolerance, roundoff
from jaxrl_tab._core.status import Status
from jaxrl_tab.mdp._search.average import bound, laurent
from jaxrl_tab.mdp._search.average.chain import Chain, from_owners
from jaxrl_tab.mdp._search.average.classes import UNDECIDED
from jaxrl_tab.mdp._search.average.opening import opening
from jaxrl_tab.mdp._search.certificate import problem_scale, reward_error, verdict
from jaxrl_tab.mdp._search.problem import Problem, as_probabilities, best_action, over_actions
from jaxrl_tab.mdp._search.total.choices import Choices

_GUESSES = 6
"""The most steps to take for gains that may be only the error of an evaluation."""


class Facts(NamedTuple):
    """What the search finds that has no derivative."""

    actions: Array
    owners: Array
    error_bound: Array
    steps: Array
    status: Array


class _Point(NamedTuple):
    choice: Array
    landmark: Array
    """An earlier policy."""
    guesses: Array


class _Report(NamedTuple):
    terms: laurent.Terms
    owners: Array
    levels: Array
    """The gain, with entries that only rounding tells apart made equal."""
    earning: bound.Table
    """r + Ph - h."""
    even_bound: Array
    stable: Array
    finished: Array
    steps: Array


def right_side(policy: Array, rewards: Array, terminal: Array) -> Array:
    """The equations' `[3, S]` right side. A terminal value is paid once, so it joins the bias."""
    paid = (as_probabilities(policy, rewards) * rewards).sum(1)
    return jnp.stack([jnp.zeros_like(paid), jnp.where(terminal, 0, paid), paid * terminal])


def blank_answer(problem: Problem) -> tuple[Array, Facts]:
    terms = jnp.zeros((3, len(problem.rewards)), problem.rewards.dtype)
    indices = jnp.zeros(len(problem.rewards), jnp.int32)
    return terms, Facts(indices, indices, terms[0, 0], jnp.int32(0), jnp.int8(0))


def search(problem: Problem) -> tuple[Array, Facts]:
    """The `laurent` terms of the best policy or of the given one. The discount must be 1."""
    choices = Choices(problem)
    problem = choices.problem
    paid = jnp.where(problem.rewards > -jnp.inf, problem.rewards, 0)
    known_error = jnp.zeros_like(paid) + reward_error(problem)

    def actions_of(choice: Array) -> Array:
        return choice if problem.policy is None else problem.policy

    def measure(point: _Point, steps: Array) -> tuple[_Report, tuple[Array, Array]]:
        choice, landmark, guesses = point
        chain = Chain(problem.rows, actions_of(choice), problem.terminal)
        owners = chain.owners()
        terms = laurent.solve(chain, owners, right_side(actions_of(choice), paid, problem.terminal))
        gain = jnp.where(owners == UNDECIDED, terms.values[0], from_owners(owners, terms.values[0]))
        terms = terms._replace(values=terms.values.at[0].set(gain))
        earning = bound.one_step_changes(choices, paid, known_error, terms.values[1])
        levels, surely, perhaps = _improved(choices, choice, terms, earning)
        guessing = (surely == choice).all() & (guesses < _GUESSES)
        better = jnp.where(guessing, perhaps, surely)
        even_bound = bound.even_bound(gain, as_probabilities(choice, earning.value) > 0, earning)
        stable = (better == choice).all()
        finished = stable | (better == landmark).all()
        if problem.tol is not None:
            finished |= even_bound <= problem.tol
        report = _Report(terms, owners, levels, earning, even_bound, stable, finished, steps)
        return report, (better, guessing)

    def proceed(report: _Report, _: _Report, __: Array) -> Array:
        return ~report.finished & (report.steps < problem.max_steps)

    def advance(point: _Point, detail: tuple[Array, Array], rounds: Array) -> _Point:
        # Should rounding ever lead in a circle, it comes back to a landmark (Brent, 1980).
        landmark = jnp.where(rounds & (rounds + 1) == 0, point.choice, point.landmark)
        return _Point(detail[0], landmark, point.guesses + detail[1])

    first = opening(choices)[0] if problem.policy is None else jnp.zeros(len(paid), jnp.int32)
    start = _Point(first, first, jnp.int32(0))
    (choice, *_), report = iterate(measure, proceed, advance, start, _blank(choices))
    error_bound, status = _judged(choices, choice, actions_of(choice), report)
    first_legal = best_action((problem.rewards > -jnp.inf).astype(paid.dtype))
    actions = jnp.where(problem.terminal, first_legal, choice)
    return report.terms.values, Facts(actions, report.owners, error_bound, report.steps, status)


def _blank(choices: Choices) -> _Report:
    terms, facts = blank_answer(choices.problem)
    zero, table = facts.error_bound, bound.Table(choices.rewards, choices.rewards)
    unsolved, no = laurent.Terms(terms, terms[:, 0], zero), jnp.bool_(False)
    return _Report(unsolved, facts.owners, terms[0], table, zero, no, no, facts.steps)


def _improved(
    choices: Choices, choice: Array, terms: laurent.Terms, earning: bound.Table
) -> tuple[Array, Array, Array]:
    """The levels of the gain, a policy that is surely no worse, and one that is likely better."""
    gain, bias, _ = terms.values
    unit = roundoff(gain.dtype)
    blur = 4 * (over_actions(choice, earning.error).max() + terms.change[0])
    blur += 16 * unit * jnp.abs(gain).max()

    def compare_gains() -> tuple[Array, Array, Array]:
        levels = _merged(gain, blur)
        slope, error = bound.slopes(choices, levels)
        # The error is small with the chance of leaving a level, so a rare exit is still seen.
        margin = error + jnp.minimum(blur, error / math.sqrt(unit))
        slope -= over_actions(choice, slope)[:, None]
        margin += over_actions(choice, margin)[:, None]
        return levels, jnp.where(slope > margin, slope, 0), slope >= -margin

    def all_level() -> tuple[Array, Array, Array]:
        return jnp.full_like(gain, gain.min()), jnp.zeros_like(earning.value), earning.error >= 0

    varies = gain.max() - gain.min() > blur
    levels, rise, level = lax.cond(
        anywhere(varies), lambda: select(varies, compare_gains(), all_level()), all_level
    )
    sure = jnp.where(level, earning.value - earning.error, -jnp.inf)
    own = over_actions(choice, earning.value + earning.error)
    lead = sure.max(1) - own - 8 * unit * jnp.abs(bias).max()
    perhaps = jnp.where(lead > 0, best_action(sure), choice)
    # An evaluation that has not settled is one at a discount near 1, which still shows the way.
    surely = jnp.where(lead > jnp.where(terms.settled, 2 * terms.change[1], 0), perhaps, choice)
    return levels, jnp.where(rise.max(1) > 0, best_action(rise), surely), perhaps


def _merged(gain: Array, blur: Array) -> Array:
    """Entries within `blur` of each other take the least of them, unless that moves one far."""
    ranked, order = lax.sort_key_val(gain, jnp.arange(len(gain), dtype=jnp.int32))
    opens = jnp.diff(ranked, prepend=jnp.array(-jnp.inf, gain.dtype)) > blur
    least = lax.cummax(jnp.where(opens, ranked, -jnp.inf))
    return gain.at[order].set(jnp.where(ranked - least <= 4 * blur, least, ranked))


def _judged(
    choices: Choices, choice: Array, actions: Array, report: _Report
) -> tuple[Array, Array]:
    """The error bound and the status."""
    problem, gain = choices.problem, report.terms.values[0]
    varies = report.levels.max() > report.levels.min()

    def uneven_bound() -> Array:
        undecided = report.owners == UNDECIDED
        invert = Chain(problem.rows, actions, problem.terminal).inverse(report.owners)
        delay = invert(undecided.astype(gain.dtype), relative_tolerance(gain.dtype)) * undecided
        taken = as_probabilities(choice, report.earning.value) > 0
        return bound.uneven_bound(choices, gain, report.levels, delay, taken, report.earning)

    uneven = lax.cond(anywhere(varies), uneven_bound, lambda: jnp.full_like(gain[0], jnp.inf))
    error_bound = jnp.minimum(report.even_bound, jnp.where(varies, uneven, jnp.inf))
    largest = jnp.abs(gain).max()
    # A gain near 0 is a difference of rewards and of biases, and is only as accurate as they are.
    ended = jnp.where(problem.terminal, jnp.abs(report.terms.values[1]), 0).max()
    scale = problem_scale(problem._replace(policy=actions), actions, jnp.maximum(largest, ended))
    status = verdict(problem, error_bound, largest, scale, report.finished)
    # Near ties between gains can defeat the proof, or leave it useless, with nothing else wrong.
    unproved = report.stable & report.terms.settled & varies & (status == Status.STALLED.value)
    if problem.tol is not None:
        unproved &= uneven == jnp.inf
    outcomes = {
        Status.INVALID: ~choices.valid,
        Status.DIVERGED: ~jnp.isfinite(report.terms.values[:2]).all(),
        Status.MAX_STEPS: ~report.finished,
        Status.STALLED: ~report.terms.settled,
        Status.CONVERGED: unproved,
    }
    status = jnp.select(list(outcomes.values()), [code.value for code in outcomes], status)
    return jnp.where(unproved, jnp.inf, error_bound), status.astype(jnp.int8)
