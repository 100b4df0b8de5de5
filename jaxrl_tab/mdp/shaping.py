"""Change the rewards of a model without changing its best policies."""

import dataclasses
import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl_tab._core.arrays import as_array
from jaxrl_tab._core.precision import finite, working_dtype
from jaxrl_tab._core.status import InvalidModelError
from jaxrl_tab.mdp._dynamics import continuation
from jaxrl_tab.mdp._frontend import Algorithm, finished, require_model, run
from jaxrl_tab.models.base import Model
from jaxrl_tab.models.validation import Prepared

AnyModel = TypeVar("AnyModel", bound=Model)


def shape_rewards(mdp: AnyModel, potential: ArrayLike) -> AnyModel:
    """Add γ·E[Φ(s′)] - Φ(s) to each reward, with Φ = 0 in terminal states (Ng et al., 1999).

    Every policy's values become V - Φ, so optimal and soft policies stay as they are. That holds
    over a finite horizon too, since Φ is also taken from the values that are paid there. γ includes
    the `continuation`, and is the model's present one: shape again after changing the discount.

    At discount 1 with no horizon, it holds only for policies that end. One that can wait for ever
    at no cost is worth 0 before and after, and so becomes the best wherever Φ is above V.

    Args:
        mdp: One model or a batch.
        potential: `[..., S]` Φ, such as a guess at the values. Terminal entries are ignored.

    Returns:
        A model of the same type that shares the transitions.

    Example:
        >>> forest = tab.problems.forest(discount=0.5, fire=0.0)
        >>> print(tab.mdp.shape_rewards(forest, [2, 4, 8]).rewards)
        [[ 0. -1.]
         [ 0. -2.]
         [ 0. -5.]]
    """
    potential = as_array("potential", potential, floating=True)
    require_model(mdp).check(potential=(potential, "S"))
    potential, unusable = _grounded(mdp.terminal, jnp.asarray(potential))
    _refuse(unusable, "potential must be finite in every state that is not terminal")
    bonus = run(Algorithm(_bonus), mdp, potential=(potential, "S"))
    rewards, worth = _shaped(mdp.rewards, mdp.terminal_values, bonus, potential)
    return dataclasses.replace(mdp, rewards=rewards, terminal_values=worth)


def affine_rewards(
    mdp: AnyModel, *, scale: ArrayLike = 1.0, shift: ArrayLike = 0.0, keep_policy: bool = True
) -> AnyModel:
    """Turn each reward r into scale·r + shift, and every policy's values into scale·V + C.

    C = shift/(1-γ) is the worth of the shift for ever. An episode that ends would miss some of it,
    so C is added to the terminal values, and an action with a `continuation` c gets (1-γc)·C in
    place of the shift. At discount 1 there is no C, and a shift needs a model with neither
    `terminal` nor `continuation`. A soft policy stays if its temperature is scaled too.

    Args:
        mdp: One model or a batch.
        scale: `[...]` above 0. It also multiplies `transition_rewards` and `terminal_values`.
        shift: `[...]`.
        keep_policy: If False, the shift goes to the rewards alone, as a wage for each step that may
            change the policy, and the scale may have any sign.

    Returns:
        A model of the same type that shares the transitions. Under `jit`, arguments that would be
        refused give NaN rewards, which the solvers report as `INVALID`.

    Example:
        >>> forest = tab.problems.forest(discount=0.5)
        >>> changed = tab.mdp.affine_rewards(forest, scale=2, shift=1)
        >>> print(changed.rewards[2], changed.terminal_values)
        [9. 5.] [2. 2. 2.]
    """
    scale, shift = as_array("scale", scale, floating=True), as_array("shift", shift, floating=True)
    require_model(mdp).check(scale=(scale, ""), shift=(shift, ""))
    given = {field: vars(mdp).get(field) for field in _READ}
    changes, faults = _affine(bool(keep_policy), scale, shift, **given)
    for message, broken in faults.items():
        _refuse(broken, message)
    return dataclasses.replace(mdp, **changes)


def _refuse(broken: Array, message: str) -> None:
    if not isinstance(broken, jax.core.Tracer) and np.asarray(broken).any():
        raise InvalidModelError(message)


@jax.jit
def _grounded(terminal: Array | None, potential: Array) -> tuple[Array, Array]:
    if terminal is not None:
        terminal, potential = jnp.broadcast_arrays(terminal, potential)
        potential = jnp.where(terminal, 0, potential)
    return potential, ~jnp.isfinite(potential).all()


def _bonus(model: Prepared, potential: Array) -> tuple[Array, Array]:
    bonus = continuation(model, finite(potential)) - finite(potential)[:, None]
    # An infinite potential must not pass for the reward of an illegal action.
    return finished(model, jnp.where(jnp.isfinite(potential).all(), bonus * model.live, jnp.nan))


@jax.jit
def _shaped(rewards: Array, worth: Array | None, bonus: Array, potential: Array) -> Any:
    with jax.numpy_rank_promotion("allow"):
        return rewards + bonus, (0 if worth is None else worth) - potential.astype(bonus.dtype)


_READ = ("rewards", "discount", "terminal", "terminal_values", "continuation", "transition_rewards")


@functools.partial(jax.jit, static_argnums=0)
@jax.numpy_rank_promotion("allow")
def _affine(
    keep_policy: bool, scale: Array, shift: Array, **given: Any
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The fields that change, and where each rule is broken."""
    dtype = working_dtype(*jax.tree.leaves(given), scale, shift)
    scale, shift, discount = (x.astype(dtype) for x in (scale, shift, given["discount"]))
    faults = {"scale and shift must be finite": ~jnp.isfinite(scale) | ~jnp.isfinite(shift)}

    def scaled(field: str, axes: int) -> Array:
        """Entries that are not finite, such as the -inf of an illegal action, stay as they are."""
        array, factor = given[field].astype(dtype), scale.reshape(scale.shape + (1,) * axes)
        return jnp.where(jnp.isfinite(array), finite(factor) * finite(array), array)

    ranks = {"rewards": 2, "terminal_values": 1, "transition_rewards": 3}
    changes = {field: scaled(field, n) for field, n in ranks.items() if given[field] is not None}
    wage = shift[..., None, None]
    if keep_policy:
        terminal, factors = given["terminal"], given["continuation"]
        uneven = (factors is not None) | (False if terminal is None else terminal.any(-1))
        faults["scale must be above 0, unless keep_policy=False"] = scale <= 0
        faults[
            "at discount 1 a shift changes the policy of a model with terminal states or a "
            "continuation; pass keep_policy=False if that is meant"
        ] = uneven & (discount == 1) & (shift != 0)
        forever = jnp.where(discount < 1, shift / jnp.where(discount < 1, 1 - discount, 1), 0)
        worth = changes.get("terminal_values", jnp.zeros(given["rewards"].shape[-2], dtype))
        changes["terminal_values"] = worth + forever[..., None]
        if factors is not None:
            wage += (discount * forever)[..., None, None] * (1 - finite(factors.astype(dtype)))
    broken = functools.reduce(jnp.logical_or, faults.values())[..., None, None]
    changes["rewards"] = jnp.where(broken, jnp.nan, changes["rewards"] + wage)
    return changes, faults
