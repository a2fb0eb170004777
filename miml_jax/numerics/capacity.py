"""The fixed room that compiled learners have for their examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array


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
