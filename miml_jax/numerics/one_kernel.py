"""Has a CPU run a loop of tiny operations as one compiled function.

XLA's runtime otherwise dispatches every operation by itself, which takes far longer than a step of
a small solver does. The mark is only a hint, and changes no result.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from miml_jax.numerics.platforms import is_cpu

_TESTED_ON = ((0, 10),)  # the hint is not a public interface, and XLA aborts where it is misused
_NO_SUM = -3.2109876e38


def _reading_all(function: Callable[..., Any], *arguments: Any) -> Any:
    """XLA aborts on a kernel with an unused argument, so every result depends on each, idly."""
    corners = (jnp.ravel(x)[0] for x in jax.tree.leaves(arguments) if jnp.size(x))
    never = sum(corner.astype(jnp.float32) for corner in corners) == _NO_SUM
    return jax.tree.map(lambda x: jnp.where(never, jnp.zeros_like(x), x), function(*arguments))


def one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, for use where no derivative passes through it.

    It must close over no traced array, and hold no scatter, sort or LAPACK call. `vmap` takes the
    members of a batch in turn within the kernel, so none iterates for the sake of another.
    """
    if not is_cpu() or jax.__version_info__[:2] not in _TESTED_ON:
        return function

    @jax.custom_batching.custom_vmap
    def marked(*arguments: Any) -> Any:
        results = jax.jit(partial(_reading_all, function))(*arguments)
        return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")

    @marked.def_vmap
    def in_turn(size: int, batched: list, *arguments: Any) -> tuple:
        def of_all(*arguments: Any) -> Any:
            def of_one(index: jax.Array) -> Any:
                own = jax.tree.map(lambda x, has: at(x, index) if has else x, [*arguments], batched)
                return function(*own)

            return jax.lax.map(of_one, jnp.arange(size))

        results = one_kernel(of_all)(*arguments)
        return results, jax.tree.map(lambda _: True, results)

    return marked


def each(function: Callable[..., Any], *rows: Any) -> Any:
    """`vmap(function)(*rows)` for use inside such a kernel: in turn on a CPU."""
    return jax.lax.map(lambda row: function(*row), rows) if is_cpu() else jax.vmap(function)(*rows)


def at(array: Any, index: Any) -> jax.Array:
    """`array[index]` for an index that is in range."""
    return jax.lax.dynamic_index_in_dim(array, index, 0, False, allow_negative_indices=False)


def put(array: Any, index: Any, value: Any) -> jax.Array:
    """`array.at[index].set(value)` without a scatter."""
    return jax.lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def put_rows(arrays: Any, indices: jax.Array, rows: Any) -> Any:
    """`array.at[indices].set(rows)` for each array of a pytree."""
    if not is_cpu():
        return jax.tree.map(lambda array, new: array.at[indices].set(new), arrays, rows)

    def write(place: jax.Array, arrays: Any) -> Any:
        return jax.tree.map(lambda x, new: put(x, at(indices, place), at(new, place)), arrays, rows)

    return jax.lax.fori_loop(0, len(indices), write, arrays)
