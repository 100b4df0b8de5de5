"""Stand-ins for `launch` that need no GPU: Triton's interpreter, and its compiler alone."""

import jax
import numpy as np

_TYPES = {"float32": "fp32", "float64": "fp64", "int32": "i32", "int8": "i8"}


def interpret(
    kernel, inputs, outputs, *, num_warps, programs=None, input_output_aliases=(), **constants
):
    """Needs TRITON_INTERPRET=1 when Triton is first imported."""
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    def pointer(array):
        kind = tl.pointer_type(getattr(tl, array.dtype.name))
        return tl.tensor(TensorHandle(np.array([array.ctypes.data], np.uint64), kind), kind)

    def run(*arrays):
        results = [np.full(x.shape, 77, x.dtype) for x in outputs]
        for source, target in dict(input_output_aliases).items():
            results[target][...] = arrays[source]
        buffers = [*map(np.ascontiguousarray, arrays), *results]
        with np.errstate(all="ignore"):
            kernel[(programs or len(results[0]),)](*map(pointer, buffers), **constants)
        return results

    return jax.pure_callback(run, list(outputs), *inputs)


def compile_for_hopper(
    kernel, inputs, outputs, *, num_warps, programs=None, input_output_aliases=(), **constants
):
    import triton
    from triton.backends.compiler import GPUTarget

    pointers = ["*" + _TYPES[x.dtype.name] for x in (*inputs, *outputs)]
    signature = dict(zip(kernel.arg_names, pointers, strict=False)) | dict.fromkeys(
        constants, "constexpr"
    )
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(len(pointers))}
    source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
    options = {"num_warps": num_warps, "num_stages": 1}
    return triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)


def _compile_every_variant():
    import jaxrl_tab as tab
    from jaxrl_tab import _kernels
    from jaxrl_tab._kernels import launch

    def compile_only(kernel, inputs, outputs, **constants):
        if compile_for_hopper(kernel, inputs, outputs, **constants).asm["cubin"]:
            print("compiled")
        return [jax.numpy.zeros(x.shape, x.dtype) for x in outputs]

    launch.launch, _kernels.available = compile_only, lambda: True
    jax.config.update("jax_enable_x64", True)
    for states, dtype, mixed in [
        (16, np.float32, False),
        (99, np.float32, True),
        (64, np.float64, False),
    ]:
        mdp = tab.MDP(np.ones((states, 2, states), dtype), np.ones((states, 2), dtype), 0.9)

        def value(mdp, mixed=mixed):
            return (tab.evaluate(mdp, mdp.rewards) if mixed else tab.solve(mdp)).start_value

        jax.jit(jax.value_and_grad(value)).trace(mdp).lower(lowering_platforms=("cuda",))
    for shape, dtype in [((99, 3, 4), np.float32), ((9, 50, 20), np.float64)]:
        jax.jit(tab.games.minimax).trace(np.ones(shape, dtype)).lower(lowering_platforms=("cuda",))
    from tests.kernels.test_learning_kernel import CASES, model

    for agent, kind, dtype in CASES:

        def learned(mdp, agent=agent):
            return tab.learn.train(jax.random.key(0), agent, mdp, steps=9, exact=False).q_values

        jax.jit(learned).trace(model(kind, dtype)).lower(lowering_platforms=("cuda",))


if __name__ == "__main__":
    _compile_every_variant()
