"""Let the Triton kernel propose values, and certify them here."""

from jax import Array

from jaxrl_tab._core.chunks import each, spread
from jaxrl_tab._core.precision import relative_tolerance
from jaxrl_tab.mdp._search.certificate import backup_from_sums, certify
from jaxrl_tab.mdp._search.problem import Estimate, Problem, as_probabilities, starting_values
from jaxrl_tab.mdp.solution import Path


def solve(tables: Array, problems: Problem, earlier: Estimate) -> Estimate:
    """Search a chunk of problems whose `transitions` are positions in `tables`."""
    from jaxrl_tab._kernels import newton

    def request(problem: Problem) -> newton.Request:
        # A span of (1-γ)·tol gives a bound of tol / 2, which leaves the other half for rounding.
        leak, rewards, policy, tol = (
            1 - problem.discount,
            problem.rewards,
            problem.policy,
            problem.tol,
        )
        return newton.Request(
            positions=problem.transitions,
            rewards=rewards,
            discounts=problem.discount,
            terminals=problem.terminal,
            weights=None if policy is None else as_probabilities(policy, rewards),
            starts=starting_values(problem),
            span_targets=leak * (0 if tol is None else tol),
            span_fractions=leak * (relative_tolerance(leak.dtype) if tol is None else 0),
            step_limits=problem.max_steps,
        )

    def judge(problem: Problem, values: Array, steps: Array, *sums: Array) -> Estimate:
        return certify(problem, values, backup_from_sums(*sums), steps, Path.KERNEL)[0]

    requests = spread(each(request)(problems), len(earlier.steps))
    return each(judge)(problems, *newton.search(tables, requests))
