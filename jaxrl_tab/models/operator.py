"""An MDP whose transitions are a function, for structure that no table can hold."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl_tab._core.arrays import as_array
from jaxrl_tab._core.batching import map_leading_axes
from jaxrl_tab._core.precision import contract
from jaxrl_tab._core.pytree import STATIC, pytree, unchecked_replace
from jaxrl_tab._core.resolvent import look_up
from jaxrl_tab._core.shapes import check_shapes
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.models.base import MASKS, Model
from jaxrl_tab.models.mdp import MDP
from jaxrl_tab.models.names import Names
from jaxrl_tab.models.rows import Operator


@pytree
@dataclasses.dataclass(frozen=True, eq=False)
class OperatorMDP(Model):
    """An MDP that takes its expectations by calling a function.

    Attributes:
        expect: `expect(parameters, values)` maps `[S]` values to their `[S, A]` expectations at the
            next state, for one problem. It must be linear in the values, with weights that are not
            negative and sum to 1 within 1e-4; only the sums are checked. Each new function object
            compiles anew, so define it once, and pass arrays through `parameters`.
        parameters: Any pytree of arrays. Results are differentiable in the floating ones.
        parameter_ranks: The number of axes that each leaf of `parameters` has in one problem, in
            the order of `jax.tree.leaves`. By default the leaves have no batch axes.
        follow: Optionally `follow(parameters, policy, values)`, a faster way to get the `[S]`
            entries of `expect` for one integer action in each state.

    The other fields are those of `Model`.

    Example:
        >>> def stay_or_step(slip, values):
        ...     return jnp.stack([values, slip * values + (1 - slip) * jnp.roll(values, -1)], 1)
        >>> mdp = tab.OperatorMDP(stay_or_step, 0.5, [[0, 0], [0, 0], [1, 0]], 0.5)
        >>> print(tab.solve(mdp).policy)
        [1 1 0]
    """

    expect: Callable[[Any, Array], Array] = dataclasses.field(metadata=STATIC)
    parameters: Any
    parameter_ranks: tuple[int, ...] | None = dataclasses.field(metadata=STATIC)
    follow: Callable[[Any, Array, Array], Array] | None = dataclasses.field(metadata=STATIC)

    _REQUIRED = ("rewards", "discount")

    def __init__(
        self,
        expect: Callable[[Any, Array], Array],
        parameters: Any,
        rewards: Any,
        discount: Any,
        *,
        legal: Any = None,
        terminal: Any = None,
        initial: Any = None,
        terminal_values: Any = None,
        continuation: Any = None,
        names: Names | None = None,
        parameter_ranks: Any = None,
        follow: Callable[[Any, Array, Array], Array] | None = None,
    ) -> None:
        if not callable(expect):
            raise InvalidModelError(f"expect must be a function, not {type(expect).__name__}")
        parameters = jax.tree.map(functools.partial(as_array, "parameters"), parameters)
        if parameter_ranks is not None:
            parameter_ranks = tuple(jax.tree.leaves(parameter_ranks))
        self._fill(locals())

    @classmethod
    def from_exogenous(
        cls, chain: ArrayLike, rewards: ArrayLike, discount: ArrayLike, **options: Any
    ) -> Self:
        """The action chooses the next of W levels, while a shock follows its own Markov chain.

        State w·Z + z is level w with shock z, so results reshape to `[..., W, Z]`. A backup costs
        W·Z·(W + Z) operations, where a table would hold W³·Z² numbers.

        Args:
            chain: `[..., Z, Z]` probabilities of the next shock.
            rewards: `[..., W, Z, W]` for the level, the shock and the chosen next level.
            discount: `[...]`.
            **options: The optional fields, with the axes W, Z in place of S.

        Example:
            >>> level, shock, chosen = jnp.indices((3, 2, 3))
            >>> rewards = level * (2 * shock - 1) - 0.1 * abs(chosen - level)
            >>> mdp = tab.OperatorMDP.from_exogenous([[0.9, 0.1], [0.1, 0.9]], rewards, 0.9)
            >>> print(tab.solve(mdp).policy.reshape(3, 2)[1])
            [0 2]
        """
        layouts = {"chain": "ZZ", "rewards": "WZW", "legal": "WZW", "continuation": "WZW"}
        layouts |= dict.fromkeys(("terminal", "initial", "terminal_values"), "WZ")
        options |= {"chain": chain, "rewards": rewards}
        given = {
            field: as_array(field, options[field], floating=field not in MASKS)
            for field in layouts
            if options.get(field) is not None
        }
        check_shapes({field: (jnp.shape(array), layouts[field]) for field, array in given.items()})
        shocks = given.pop("chain")
        if not isinstance(shocks, jax.core.Tracer) and (np.asarray(shocks) < 0).any():
            raise InvalidModelError(f"chain includes the probability {np.nanmin(shocks):g}")
        del options["chain"]
        for field, array in given.items():
            first = array.ndim - len(layouts[field])
            options[field] = jax.lax.collapse(array, first, first + 2)
        return cls(
            _expect_exogenous,
            shocks,
            discount=discount,
            parameter_ranks=2,
            follow=_follow_exogenous,
            **options,
        )

    def to_dense(self) -> MDP:
        """The same model with its `[..., S, A, S]` table written out."""

        def table(parameters: Any) -> Array:
            return dataclasses.replace(self.rows(), parameters=parameters).dense()

        parameters = jax.tree.map(jnp.asarray, self.parameters)
        transitions = map_leading_axes(table, (parameters,), self._parameter_ranks())
        return MDP(transitions, **self.shared_fields())

    def ranks(self) -> Self:
        ranks = jax.tree.unflatten(jax.tree.structure(self.parameters), self._parameter_ranks())
        return unchecked_replace(super().ranks(), parameters=ranks)

    def rows(self) -> Operator:
        dtype = self.rewards.dtype
        return Operator(self.parameters, self.expect, self.follow, self.num_states, dtype)

    def _parameter_ranks(self) -> list[int]:
        most = [np.ndim(x) for x in jax.tree.leaves(self.parameters)]
        ranks = most if self.parameter_ranks is None else list(self.parameter_ranks)
        if len(ranks) != len(most) or not all(
            0 <= n <= m for n, m in zip(ranks, most, strict=True)
        ):
            raise InvalidModelError(
                f"parameter_ranks is {ranks}, but the leaves of parameters have {most} axes"
            )
        return ranks

    def _arrays(self) -> dict[str, tuple[Any, str]]:
        arrays = super()._arrays()
        leaves = zip(jax.tree.leaves(self.parameters), self._parameter_ranks(), strict=True)
        for i, (leaf, rank) in enumerate(leaves):
            batch = np.shape(leaf)[: np.ndim(leaf) - rank]
            arrays[f"parameter {i}"] = (jax.ShapeDtypeStruct(batch, jnp.result_type(leaf)), "")
        return arrays


def _after_shock(chain: Array, values: Array) -> Array:
    """`[Z, W]`: the expected value of each next level, given the shock now."""
    checked = jnp.where(chain < 0, jnp.nan, chain)  # Under `jit`, this makes the model `INVALID`.
    return contract("zy,wy->zw", checked, values.reshape(-1, len(chain)))


def _expect_exogenous(chain: Array, values: Array) -> Array:
    expected = _after_shock(chain, values)
    return jnp.tile(expected, (expected.shape[1], 1))


def _follow_exogenous(chain: Array, policy: Array, values: Array) -> Array:
    shock = jnp.arange(len(policy), dtype=policy.dtype) % len(chain)
    return look_up(_after_shock(chain, values), (shock, policy))
