"""Triton kernels for NVIDIA GPUs. Only the submodules import Triton."""

import importlib.util

MAX_STATES = 128


def installed() -> bool:
    return importlib.util.find_spec("jax_triton") is not None
