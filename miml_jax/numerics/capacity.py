"""The fixed room that compiled learners have for their examples."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int

from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array, Integer, capacity
from miml_jax.numerics.tracing import is_concrete, largest_in_batch

CAPACITY_STEPS = (0, 128, 256, 384, 1024, 4096)  # the sizes that a trace chooses among


class Capacity(NamedTuple):
    labels: int  # answered regions
    tags: int  # tags that no labelled region accounts for, and negative bags

    @staticmethod
    def of_everything(
        mask: Bool[Array, "bag region"], tags: Int[Array, "bag classes"]
    ) -> "Capacity":
        """Room for any answers about these bags."""
        return Capacity(mask.size, tags.size)

    def at_most(self, other: "Capacity") -> "Capacity":
        return Capacity(min(self.labels, other.labels), min(self.tags, other.tags))


def checked_capacity(given: int | Sequence[int] | None) -> Capacity | None:
    """One number for both, or a pair."""
    if given is None:
        return None
    sizes = tuple(given) if isinstance(given, Sequence) else (given, given)
    if len(sizes) != 2 or not all(isinstance(n, int | np.integer) and n >= 0 for n in sizes):
        raise InputError(
            f"A capacity is a whole number, or one for labels and one for tags; not {given!r}."
        )
    return Capacity(*map(int, sizes))


def doubled(count: int, smallest: int) -> int:
    """Room for a growing `count`, so that it is compiled for a handful of times."""
    return capacity(count) if count > 2048 else max(smallest, 1 << (int(count) - 1).bit_length())


def with_room(function: Callable[[int], Any], count: Integer, least: int, most: int) -> Any:
    """`function(size)` for a size from `least` to `most` that holds `count` items.

    The host compiles only that size. A trace compiles a few, and runs the smallest that fits.
    """
    if is_concrete(count):
        return function(min(doubled(int(count), max(least, 64)) if count else least, most))
    sizes = [size for size in CAPACITY_STEPS if least <= size < most]
    step = largest_in_batch(jnp.sum(count > jnp.array(sizes, int)))
    return jax.lax.switch(step, [partial(function, size) for size in (*sizes, most)])
