"""Triton kernels for NVIDIA GPUs. Only the submodules import Triton."""

import importlib.util

import jax

MAX_STATES = 128


def available() -> bool:
    """Whether the extra is installed, and this machine has a GPU that Triton supports."""
    if importlib.util.find_spec("jax_triton") is None or jax.default_backend() != "gpu":
        return False
    return float(jax.local_devices()[0].compute_capability) >= 8


def serves_game(rows: int, columns: int) -> bool:
    """Whether a matrix game's tableau fits in the registers of one program."""
    return max(rows, columns) <= 128 and available()
