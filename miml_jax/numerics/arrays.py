"""Array helpers that keep compiled code at fixed shapes, bounded memory and full precision."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from miml_jax.numerics.platforms import block_size

# Values hold JAX arrays inside compiled code, and may hold NumPy arrays on the host. An annotation
# gives the type and the axes, as in `Float[Array, "bag region feature"]`.
Array: TypeAlias = jax.Array | np.ndarray
Scalar: TypeAlias = float | np.floating | Float[Array, ""]
Integer: TypeAlias = int | np.integer | Int[Array, ""]
Flag: TypeAlias = bool | np.bool_ | Bool[Array, ""]


def matmul(left: Shaped[Array, "..."], right: Shaped[Array, "..."]) -> Float[jax.Array, "..."]:
    """A product in full float32: TF32 and bfloat16 make a Gram matrix indefinite."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def einsum(subscripts: str, *operands: Shaped[Array, "..."]) -> Float[jax.Array, "..."]:
    """`jnp.einsum` in full float32."""
    return jnp.einsum(subscripts, *operands, precision=jax.lax.Precision.HIGHEST)


def capacity(count: int, smallest: int = 16) -> int:
    """Room for `count` items: powers of two up to 256, then quarter steps between them.

    Small shapes are cheap to run and dear to compile, and large ones the reverse.
    """
    size = max(smallest, 1 << max(int(count) - 1, 0).bit_length())
    if size <= 256:
        return size
    step = size // (4 if size <= 2048 else 8)
    return -(-int(count) // step) * step


def normalise(
    weights: Shaped[Array, "*shape"], axis: int | None = -1
) -> Float[jax.Array, "*shape"]:
    """Scales non-negative weights to sum to one; all zeros stay zeros."""
    total = jnp.sum(weights, axis=axis, keepdims=True)
    return jnp.divide(weights, jnp.where(total > 1e-18, total, 1.0))


def map_blocks(function: Callable[[Any], Any], rows: Any, size: int) -> Any:
    """Applies a row-wise `function` to `size` rows at a time, so that memory stays bounded.

    `rows` is an array, or a pytree of arrays with one leading length. The last block overlaps the
    one before it, so nothing is padded or copied and `function` is compiled once. The `size` is a
    CPU's, and an accelerator takes more.
    """
    count, size = len(jax.tree.leaves(rows)[0]), block_size(size)
    if count <= size:
        return function(rows)
    blocks = -(-count // size)
    size = -(-count // blocks)

    def block(start: Integer) -> Any:
        return function(jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), rows))

    def write(whole: Any, start: Integer) -> tuple[Any, None]:
        def put(
            into: Shaped[Array, "row ..."], part: Shaped[Array, "block ..."]
        ) -> Shaped[Array, "row ..."]:
            return jax.lax.dynamic_update_slice_in_dim(into, part, start, 0)

        return jax.tree.map(put, whole, block(start)), None

    shapes = jax.eval_shape(block, 0)
    empty = jax.tree.map(lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), shapes)
    starts = np.minimum(np.arange(blocks) * size, count - size)
    return jax.lax.scan(write, empty, starts)[0]


def spread_sample(
    mask: Bool[Array, "item"], size: int
) -> tuple[Int[Array, "size"], Bool[Array, "size"]]:
    """Up to `size` indices at which a flat `mask` holds, and which of them are real.

    One is drawn from each of `size` equal runs of the items, always by the same seed. A fixed
    stride would fall in step with the bags, and take the same region of each.
    """
    count, slots = jnp.sum(mask), jnp.arange(size)
    starts = jnp.append((slots * (count / size)).astype(jnp.int32), count)
    places = np.random.default_rng(0).random(size, np.float32)
    drawn = starts[:-1] + (places * jnp.diff(starts)).astype(jnp.int32)
    ranks = jnp.where(count > size, drawn, slots)
    indices = jnp.searchsorted(jnp.cumsum(mask), ranks + 1)
    real = slots < count
    return jnp.where(real, indices, indices[0]).clip(max=len(mask) - 1), real


def in_blocks(function: Callable[..., Any], *rows: np.ndarray) -> Shaped[np.ndarray, "row ..."]:
    """`map_blocks` for the host, where the number of rows varies: `function` sees only one."""
    size, count = block_size(1024), len(rows[0])
    blocks = ([x[start : start + size] for x in rows] for start in range(0, max(count, 1), size))
    padded = (
        [x if len(x) == size else np.resize(x, (size, *x.shape[1:])) for x in one] for one in blocks
    )
    return np.concatenate([function(*one) for one in padded])[:count]
