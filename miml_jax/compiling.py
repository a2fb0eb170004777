"""A `jit` for programs that take longer to compile than to run."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from miml_jax.platforms import is_cpu
from miml_jax.tracing import is_compiling, is_traced

# XLA's older emitters compile sooner, and their code is as quick. JAX 0.11 has dropped them.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else None


def quick_jit(function: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    """`jax.jit(function, **settings)`. Only an outermost `jit` may take compiler options."""
    inner = jax.jit(function, **settings)
    outermost = jax.jit(function, compiler_options=_OPTIONS, **settings)

    @functools.wraps(function)
    def compiled(*arguments: Any, **named: Any) -> Any:
        is_inner = is_traced(arguments, named) or is_compiling()
        return (inner if is_inner or not is_cpu() else outermost)(*arguments, **named)

    return compiled
