"""The edge between the host and a trace.

The library computes in `jax.numpy` alone. A result is concrete on the host and a tracer under
`jit`, `vmap` or `scan`. Only the host can raise on it, branch on it in Python, or give it to NumPy.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from miml_jax.numerics.arrays import Integer

Result = TypeVar("Result")


def is_concrete(*results: Any) -> bool:
    """Whether no leaf of these pytrees is a tracer."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(results))


def to_host(result: Result) -> Result:
    """As NumPy arrays, which a user's code may expect, unless it is traced."""
    return jax.device_get(result) if is_concrete(result) else result


def switch(index: Integer, branches: Sequence[Any]) -> Any:
    """`branches[index]()`. On the host, the others are neither called nor compiled."""
    return branches[int(index)]() if is_concrete(index) else jax.lax.switch(index, branches)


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

    `shapes` is a pytree of arrays like the result. Keep the `arguments` small: a CPU copies a large
    one on another of its threads, and waits for ever if it has no other.
    """
    if is_concrete(arguments):
        return function(*arguments)

    def on_host(*values: Any) -> Any:
        result = function(*jax.device_get(values))
        return jax.tree.map(lambda like, leaf: np.asarray(leaf, like.dtype), shapes, result)

    shapes = jax.eval_shape(lambda leaves: leaves, shapes)
    constants = jax.lax.stop_gradient(arguments)
    return jax.pure_callback(on_host, shapes, *constants, vmap_method="sequential")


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
