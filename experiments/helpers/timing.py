"""What the speed benchmarks share."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds of one call, with JAX's asynchronous work included, and its result."""
    began = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - began, result


def warm_seconds(function: Callable[[], Any], repeats: int) -> float:
    """The median of several calls. The caller has made the first, cold one."""
    return float(np.median([timed(function)[0] for _ in range(repeats)]))


def without_compile_cache() -> None:
    """Makes a first call truly cold."""
    jax.config.update("jax_enable_compilation_cache", False)
