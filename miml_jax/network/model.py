"""A network as a run's model. Its outputs at a pixel are that pixel's features."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from miml_jax.bags import NO_CLASS, Bags, noisy_or
from miml_jax.counting import Decoder
from miml_jax.network.layers import Network
from miml_jax.numerics.arrays import Array
from miml_jax.ridge import among


class Shapes(NamedTuple):
    counted: Bool[Array, "classes"]
    decoder: Decoder = Decoder()


class Model(NamedTuple):
    """The outputs are the classes' logits, that of "none of them", and perhaps the relief."""

    network: Network
    seen: Bool[Array, "outputs"]
    # Pixels of the pool, as the kernel learner describes them: for the quick form, by the filters.
    landmarks: Float[Array, "point feature"]
    shapes: Shapes | None = None  # where some classes are counted

    @jax.jit
    def posteriors(self, features: Float[Array, "*batch output"]) -> Float[Array, "*batch classes"]:
        """What a row lacks of 1 is "none of the classes"."""
        return among(features[..., : len(self.seen)].astype(jnp.float32), self.seen)[..., :-1]

    def relief(self, features: Float[Array, "pixel output"]) -> Float[Array, "pixel 2"]:
        """Inside and height: see `counting`."""
        return features[:, -2:]

    def bag_posteriors(self, bags: Bags) -> Float[Array, "bag classes"]:
        """By noisy-OR."""
        return noisy_or(self.posteriors(bags.features), bags.mask)


@jax.jit
def judge(
    outputs: Float[Array, "output pixel"], seen: Bool[Array, "outputs"]
) -> tuple[Float[jax.Array, "classes pixel"], Int[jax.Array, "pixel"]]:
    """`Model.posteriors` and their labels, with the pixels last, as suits a whole image."""
    logits = jnp.where(seen[:, None], outputs[: len(seen)], -1e9)
    best, codes = logits.max(axis=0), jnp.arange(len(seen), dtype=jnp.float32)[:, None]
    labels = jnp.where(logits == best, codes, len(seen)).min(axis=0)  # quicker than `argmax`
    odds = jnp.exp(logits - best)
    labels = jnp.where(labels < len(seen) - 1, labels, NO_CLASS).astype(jnp.int16)
    return odds[:-1] / odds.sum(axis=0), labels
