"""The one helper that maps over classes, on all the devices of this process."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np
from jaxtyping import Shaped

from miml_jax.numerics.platforms import is_cpu

_BATCH = 8  # classes that an accelerator takes at once


def classes_at_once() -> int:
    """How many classes keep this process's devices busy."""
    return len(jax.local_devices()) * (2 if is_cpu() else _BATCH)


@cache
def _compiled(function: Callable[..., Any], devices: tuple[Any, ...], static: Any) -> Any:
    def on_device(classes: Any, shared: Any) -> Any:
        def one(item: Any) -> Any:
            return function(item, *shared, **dict(static))

        # Under vmap every class iterates until the slowest has converged, and all their matrices
        # compete for the cache. Only an accelerator gains more from batching than that costs.
        if is_cpu():
            return jax.lax.map(one, classes)
        return jax.vmap(one)(classes)

    if len(devices) == 1:
        return jax.jit(on_device)
    return jax.pmap(on_device, in_axes=(0, None), devices=devices)


def map_classes(function: Callable[..., Any], classes: Any, *shared: Any, **static: Any) -> Any:
    """Stacks `function(classes[i], *shared, **static)` over `i`, as NumPy arrays.

    `classes` is a pytree with a row for each class. Any number of them works on any number of
    devices: they are padded with rows of zeros, whose results are dropped. `shared` pytrees go
    to every device whole, and `static` values are compiled in.

    >>> map_classes(lambda x, y: x * y, np.arange(3), 2).tolist()
    [0, 2, 4]
    """
    devices = tuple(jax.local_devices())
    count = len(jax.tree.leaves(classes)[0])
    at_once = classes_at_once()
    shape = (at_once,) if len(devices) == 1 else (len(devices), at_once // len(devices))
    compiled = _compiled(function, devices, tuple(static.items()))

    def run(start: int) -> Any:
        def deal(leaf: Any) -> Shaped[np.ndarray, "..."]:
            part = np.zeros((at_once, *leaf.shape[1:]), leaf.dtype)
            part[: count - start] = leaf[start : start + at_once]
            return part.reshape(*shape, *leaf.shape[1:])

        return jax.tree.map(
            lambda leaf: np.asarray(leaf).reshape(at_once, *leaf.shape[len(shape) :]),
            compiled(jax.tree.map(deal, classes), shared),
        )

    groups = [run(start) for start in range(0, count, at_once)]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *groups)
