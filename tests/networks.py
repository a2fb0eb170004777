"""Networks whose every weight matters, without a training."""

import jax
import numpy as np

from miml_jax import network


def random_network(outputs, bands=3, token_width=0, cell=2):
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda key: network.init(key, outputs, bands, token_width, cell), key())
    drawn = jax.tree.map(
        lambda x: (random.normal(size=x.shape) * (1.5 / len(x)) ** 0.5).astype("f4"), shapes
    )
    return drawn._replace(centre=np.full(bands, 120, "f4"), spread=np.full(bands, 60, "f4"))


def key():
    return jax.ShapeDtypeStruct((2,), np.uint32)
