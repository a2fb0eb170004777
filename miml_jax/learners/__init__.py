"""The learners that commands and stored runs know by name.

A learner is `fit(bags, annotations, settings)`, and returns a `Model`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
from jaxtyping import Float

from miml_jax import mlmil, ridge
from miml_jax.bags import Annotations, Bags
from miml_jax.errors import InputError
from miml_jax.msk import learner as msk
from miml_jax.mtml import learner as mtml
from miml_jax.mtml import miles, start, structured, traced
from miml_jax.numerics.arrays import Array
from miml_jax.numerics.capacity import checked_capacity
from miml_jax.numerics.tracing import is_concrete


class Model(Protocol):
    """A NamedTuple of arrays and kernels that predicts."""

    def posteriors(
        self, features: Float[Array, "*batch feature"]
    ) -> Float[Array, "*batch classes"]:
        """What a row lacks of 1 is "none of the classes"."""

    def bag_posteriors(self, bags: Bags) -> Float[Array, "bag classes"]:
        """The probability that each bag shows each class."""


class Learner(NamedTuple):
    fit: Callable[..., Model]
    settings: Any  # the defaults
    model: type  # what a checkpoint is rebuilt into


LEARNERS = {
    "msk": Learner(start.fit, msk.Settings(rounds=None), msk.Model),
    "paper-msk": Learner(msk.fit, msk.Settings(), msk.Model),
    "nsk": Learner(msk.fit, msk.Settings(rounds=0), msk.Model),
    "ridge": Learner(ridge.fit, ridge.Settings(), ridge.Model),
    "mtml": Learner(mtml.fit, mtml.Settings(), mtml.Model),
    "ovr": Learner(mtml.fit_one_vs_rest, mtml.Settings(), mtml.Model),
    "structured": Learner(structured.fit, mtml.Settings(), mtml.Model),
    "miles": Learner(miles.fit, mtml.Settings(), miles.Model),
    "mlmil": Learner(mlmil.fit, mlmil.Settings(), mlmil.Model),
}


def fit(
    bags: Bags,
    annotations: Annotations,
    learner: str = "msk",
    *,
    capacity: int | Sequence[int] | None = None,
    **settings: Any,
) -> Model:
    """Fits one of `LEARNERS`. `settings` are fields of its `Settings`, such as `kernel` or `c`.

    `capacity` is the room for labelled regions and for tags, as one number or two. A trace through
    the annotations otherwise makes room for any. SF's learners need none.
    """
    if learner not in LEARNERS:
        raise InputError(f"There is no learner {learner!r}; use one of {', '.join(LEARNERS)}.")
    function, defaults, model = LEARNERS[learner]
    if unknown := set(settings) - set(defaults._fields):
        fields = ", ".join(defaults._fields)
        raise InputError(f"{learner} has no setting {min(unknown)!r}, but {fields}.")
    chosen, room = defaults._replace(**settings), checked_capacity(capacity)
    if not isinstance(chosen, mtml.Settings):
        return function(bags, annotations, chosen, capacity=room)
    if not is_concrete(bags, jax.device_put(annotations), chosen):
        return traced.called_back(function, model, bags, annotations, chosen)
    return function(bags, annotations, chosen)
