"""Lets one function serve both the host and a trace.

On the host it works in NumPy and branches in Python, so it compiles nothing, and may call code that
does not trace. Under `jit`, `vmap` or `scan` the same lines become JAX operations.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from miml_jax.numerics.arrays import Integer

Result = TypeVar("Result")


def is_traced(*values: Any) -> bool:
    """Whether any leaf of these pytrees is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def is_compiling() -> bool:
    """Whether a `jit` or a loop is being traced, in which even constants become tracers."""
    return is_traced(jax.device_put(np.False_))


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any of the `values` is traced, and `numpy` otherwise."""
    return jnp if is_traced(*values) else np


def switch(index: Integer, branches: Sequence[Any]) -> Any:
    """`branches[index]()`. On the host, the others are never called."""
    return jax.lax.switch(index, branches) if is_traced(index) else branches[int(index)]()


@jax.custom_batching.custom_vmap
def largest_in_batch(value: Integer) -> Integer:
    """`value`, or under `vmap` its maximum over the batch.

    `vmap` runs every branch of a batched `switch`. One whose index comes from here runs only one.
    """
    return value


@largest_in_batch.def_vmap
def _over_the_batch(size: int, batched: list[bool], values: jax.Array) -> tuple[Integer, bool]:
    return largest_in_batch(values.max(axis=0)), False


def from_host(function: Callable[..., Result], shapes: Any, *arguments: Any) -> Result:
    """`function(*arguments)` for host code. Under a trace it is called back, and has no gradient.

    `shapes` is a pytree of arrays like the result.
    """
    if not is_traced(arguments):
        return function(*arguments)

    def on_host(*values: Any) -> Any:
        result = function(*jax.device_get(values))
        return jax.tree.map(lambda like, leaf: np.asarray(leaf, like.dtype), shapes, result)

    shapes = jax.eval_shape(lambda leaves: leaves, shapes)
    constants = jax.lax.stop_gradient(arguments)
    return jax.pure_callback(on_host, shapes, *constants, vmap_method="sequential")


def on_device(value: Result) -> Result:
    """`jax.device_put`, which under `jit` leaves concrete arrays concrete, to be counted."""
    with jax.ensure_compile_time_eval():
        return jax.tree.map(lambda leaf: leaf if is_traced(leaf) else jnp.asarray(leaf), value)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Static:
    value: int | str


def _call(function: Any, *arguments: Any) -> Any:
    def is_static(node: Any) -> bool:
        return isinstance(node, _Static)

    whole = jax.tree.map(lambda x: x.value if is_static(x) else x, function, is_leaf=is_static)
    return whole(*arguments)


def with_static_integers(function: Any) -> Any:
    """A callable pytree whose Python integers and strings are compiled in, as they set shapes."""
    marked = jax.tree.map(lambda x: _Static(x) if isinstance(x, int | str) else x, function)
    return jax.tree_util.Partial(_call, marked)
