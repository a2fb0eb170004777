"""DINOv2's layers (Oquab et al. 2023), on a batch of padded sequences. SAM shares the parts.

A product takes the type of its weights, and sums in float32. All else is float32.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Float

from miml_jax.numerics.arrays import Array, Integer
from miml_jax.numerics.platforms import is_cpu

_BLOCKS = 2  # of queries, with which a CPU attends in turn

# By their published names. Matrices are [input, output].
Weights = dict[str, Float[jax.Array, "..."]]
Sequences = Float[jax.Array, "batch token channel"]


def part_of(weights: Weights, prefix: str) -> Weights:
    return {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}


def _product(left: Array, right: Array) -> jax.Array:
    precision = "highest" if right.dtype == jnp.float32 else None
    left = left.astype(right.dtype)
    return jnp.matmul(left, right, precision=precision, preferred_element_type=jnp.float32)


def linear(weights: Weights, name: str, x: Array) -> jax.Array:
    rows = _product(x.reshape(-1, x.shape[-1]), weights[f"{name}.weight"]) + weights[f"{name}.bias"]
    return rows.reshape(*x.shape[:-1], -1)


def gelu(x: jax.Array) -> jax.Array:
    """`jax.nn.gelu` goes by `erfc`, which takes a CPU longer than the product before it."""
    return x * (0.5 + 0.5 * jax.lax.erf(x / math.sqrt(2)))


@partial(jax.jit, static_argnames="name")
def norm(weights: Weights, name: str, x: Sequences, epsilon: float = 1e-6) -> Sequences:
    standard = jax.nn.standardize(x, epsilon=epsilon)
    return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]


@jax.jit
def embed(
    weights: Weights,
    patches: Float[Array, "batch patch input"],
    positions: Float[Array, "patch channel"],
) -> Sequences:
    x = linear(weights, "patch_embeddings.projection", patches) + positions
    return jnp.concatenate([jnp.broadcast_to(weights["cls_token"], x[:, :1].shape), x], axis=1)


def attend(
    padding: Float[jax.Array, "token"] | float,
    query: Float[jax.Array, "*head token channel"],
    key: Float[jax.Array, "*head token channel"],
    value: Float[jax.Array, "*head token channel"],
) -> Float[jax.Array, "*head token channel"]:
    scores = _product(query / math.sqrt(query.shape[-1]), key.swapaxes(-1, -2)) + padding
    odds = jnp.exp(scores - scores.max(axis=-1, keepdims=True))
    return _product(odds, value) / odds.sum(axis=-1, keepdims=True)


def _attend_in_blocks(
    padding: Float[jax.Array, "token"],
    query: Float[jax.Array, "token channel"],
    key: Float[jax.Array, "token channel"],
    value: Float[jax.Array, "token channel"],
) -> Float[jax.Array, "token channel"]:
    """`attend` for a CPU. Smaller blocks stay in its cache, but XLA gives each only one core."""
    key = jax.lax.optimization_barrier(key.T).T  # so that no product has to transpose
    blocks = query.reshape(math.gcd(len(query), _BLOCKS), -1, query.shape[1])
    return jax.lax.map(partial(attend, padding, key=key, value=value), blocks).reshape(query.shape)


@partial(jax.jit, static_argnames="heads")
def layer(weights: Weights, x: Sequences, count: Integer, heads: int) -> Sequences:
    """One block, on the class token, `count` patches and their padding."""
    (batch, length, _), kind = x.shape, weights["mlp.fc1.weight"].dtype
    padding, normed = jnp.where(jnp.arange(length) <= count, 0.0, -1e9), norm(weights, "norm1", x)
    query, key, value = (
        linear(weights, f"attention.attention.{part}", normed)
        .reshape(batch, length, heads, -1)
        .swapaxes(1, 2)
        .reshape(batch * heads, length, -1)
        for part in ("query", "key", "value")
    )
    by_head = query, key.astype(kind), value.astype(kind)
    if is_cpu():
        mixed = jax.lax.map(lambda head: _attend_in_blocks(padding, *head), by_head)
    else:
        mixed = attend(padding, *by_head)
    mixed = mixed.reshape(batch, heads, length, -1).swapaxes(1, 2).reshape(x.shape)
    x += weights["layer_scale1.lambda1"] * linear(weights, "attention.output.dense", mixed)
    hidden = gelu(linear(weights, "mlp.fc1", norm(weights, "norm2", x)))
    return x + weights["layer_scale2.lambda1"] * linear(weights, "mlp.fc2", hidden)
