import jax
import jax.numpy as jnp

import jaxrl_tab as tab


def test_a_large_model_prints_as_its_shapes():
    names = tab.Names(states=[f"\x1b[31m{i}" for i in range(300)])
    text = repr(tab.MDP(jnp.ones((300, 1, 300)) / 300, jnp.zeros((300, 1)), 0.5, names=names))
    assert "transitions=float32[300, 1, 300]" in text
    assert "discount=0.5" in text
    assert "legal" not in text
    assert "\x1b" not in text
    assert len(text) < 400


def test_statuses_print_by_name_and_tracers_by_type():
    def result(status):
        return tab.pomdp.Beliefs(beliefs=None, log_likelihood=jnp.float32(0.1), status=status)

    assert repr(result(jnp.int8(1))) == "Beliefs(log_likelihood=0.1, status=MAX_STEPS)"
    assert "status=2 CONVERGED + 1 INVALID" in repr(result(jnp.array([0, 8, 0])))
    traced = []
    jax.eval_shape(lambda x: traced.append(repr(result(x))), jnp.int8(1))
    assert "status=int8[]" in traced[0]
