"""Triton kernels for NVIDIA GPUs. Only the submodules import Triton."""

import importlib.util

import jax

MAX_STATES = 128


def available() -> bool:
    """Whether the extra is installed, and this machine has a GPU that Triton supports."""
    if importlib.util.find_spec("jax_triton") is None or jax.default_backend() != "gpu":
        return False
    return float(jax.local_devices()[0].compute_capability) >= 8
