"""A pool, its answers so far, and what the learner makes of them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from miml_jax import ridge
from miml_jax.active import pixel_pool
from miml_jax.active.pixel_pool import PixelPool, PixelSettings
from miml_jax.bags import PRESENT, Annotations, Bags, labelled_classes
from miml_jax.errors import InputError
from miml_jax.kernels import Kernel, as_pytree
from miml_jax.numerics.arrays import Array, Integer, Scalar
from miml_jax.numerics.capacity import Capacity, checked_capacity
from miml_jax.numerics.tracing import is_traced, on_device
from miml_jax.pixels import Marked, Pixels, unmarked
from miml_jax.questions import BUILT_IN, KINDS, PIXEL_KINDS, Kind
from miml_jax.questions.values import Values, values_type
from miml_jax.status import Status

# (bags, annotations, kernel, capacity) -> a pytree with `posteriors(features)`, and maybe `status`
Learner = Callable[[Bags, Annotations, Kernel, Capacity | None], Any]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Shapes:
    """The part of a state that is compiled in."""

    capacity: Capacity | None = None  # None: as many answers as the pool can have
    more_kinds: tuple[Kind, ...] = ()


class State(NamedTuple):
    """It holds no ground truth, and follows from the pool and its answers alone.

    So a run that is stopped and started again asks the same next question.
    """

    bags: Bags
    annotations: Annotations
    settings: ridge.Settings
    space: ridge.Space
    belief: ridge.Belief
    status: Integer  # the first thing that went wrong under a trace
    # In a pool of images the instances are pixels. `bags` then has the mean features of regions.
    images: PixelPool | None = None
    shapes: Shapes = Shapes()
    learner: Learner | None = None  # None: `ridge` alone
    fitted: Any = None  # that learner's model
    named: Bool[Array, "bag classes"] | None = None  # the tags that rest on no region's label
    # What `step` keeps: the seconds that it has paid, and the questions that brought nothing.
    spent: Scalar = 0.0
    asked_without_result: Values | None = None

    @property
    def kinds(self) -> tuple[str, ...]:
        """The names of the kinds of question. A kind's code is its index here."""
        return tuple(self.kinds_by_name())

    @property
    def embedding(self) -> Float[Array, "bag region rank"]:
        """`φ` of every region: the kernel's low-rank map, which is zero in the padding."""
        return self.space.regions

    @property
    def weights(self) -> Float[Array, "rank outputs"]:
        """The posterior mean of `ridge`'s outputs in `φ`. The last is "none of the classes"."""
        return self.belief.weights

    @property
    def covariance(self) -> Float[Array, "rank rank"]:
        """The posterior covariance of each column of `weights`."""
        return self.belief.covariance

    def model(self) -> Any:
        """The learner's model, with `posteriors(features)` and `bag_posteriors(bags)`."""
        if self.learner is not None:
            return self.fitted
        if self.images is None:
            return ridge.as_model(self.space, self.belief, self.settings)
        return pixel_pool.refined_model(
            self.images.space,
            self.belief,
            self.settings,
            pixel_pool.final_settings(self.images),
            self.annotations.tags,
        )

    def kinds_by_name(self) -> dict[str, Kind]:
        built_in = [BUILT_IN[name] for name in (KINDS if self.images is None else PIXEL_KINDS)]
        return {kind.name: kind for kind in (*built_in, *self.shapes.more_kinds)}

    def of_regions(self) -> "State":
        """Without the marks, whose number would have compiled code compile again."""
        return self._replace(images=None)


def _check(bags: Bags, annotations: Annotations, more_kinds: Sequence[Kind]) -> None:
    tags, regions = map(np.shape, annotations)
    if regions != bags.mask.shape or len(tags) != 2 or tags[0] != len(bags.mask):
        raise InputError(
            f"The bags have shape {bags.mask.shape}, but the annotations have tags of shape "
            f"{tags} and regions of shape {regions}."
        )
    taken = {*PIXEL_KINDS, "at", "updated"}
    for kind in more_kinds:
        if kind.name in taken or not kind.name.isidentifier() or kind.name.startswith("_"):
            raise InputError(f"A new kind needs a new name of one word, not {kind.name!r}.")
        taken.add(kind.name)


def start(
    bags: Bags,
    annotations: Annotations,
    settings: ridge.Settings = ridge.Settings(),  # noqa: B008
    *,
    learner: Learner | None = None,
    more_kinds: Sequence[Kind] = (),
    capacity: int | Sequence[int] | None = None,
    rank: int = ridge.RANK,
) -> State:
    """Embeds the pool and learns from `annotations`, which may be empty.

    Args:
        settings: the kernel, and the settings of `ridge`.
        learner: what predicts in the place of `ridge`, such as `SVM()`.
        more_kinds: kinds of question to ask beside tags, regions and segmentations.
        capacity: room for the labelled regions and for the tags, as one number or two.
        rank: of the kernel's map.
    """
    _check(bags, annotations, more_kinds)
    shapes = Shapes(checked_capacity(capacity), tuple(more_kinds))
    bags = on_device(bags)
    space, settings = ridge.embed(bags, settings.kernel, rank), settings._replace(kernel=None)
    open_now = {name: BUILT_IN[name].candidates(bags, annotations) for name in KINDS}
    open_now |= {kind.name: kind.candidates(bags, annotations) for kind in more_kinds}
    asked_without_result = values_type(tuple(open_now))(
        *(np.zeros(x.shape, bool) for x in open_now.values())
    )
    blank = State(
        *(bags, annotations, settings, space, None, None),  # type: ignore[arg-type]
        shapes=shapes,
        learner=None if learner is None else as_pytree(learner),
        spent=on_device(np.float32(0)),
        asked_without_result=on_device(asked_without_result),
    )
    return revise(blank, annotations)


def start_on_pixels(
    bags: Bags,
    pixels: Pixels,
    annotations: Annotations,
    marked: Marked | None = None,
    settings: PixelSettings = PixelSettings(),  # noqa: B008
) -> State:
    """`start` for a pool of images, on the host."""
    bags, pixels = jax.device_put((bags, pixels))
    images = pixel_pool.mapped_pool(pixels, settings, marked or unmarked(pixels))
    return _learned_on_pixels(bags, annotations, images)


def _learned_on_pixels(
    bags: Bags, annotations: Annotations, images: PixelPool, space: ridge.Space | None = None
) -> State:
    space = space or ridge.embed_in(bags, images.space.feature_map)
    settings = ridge.Settings(noise=images.settings.noise)
    belief = pixel_pool.infer(images, annotations.tags, settings)
    return State(bags, jax.device_put(annotations), settings, space, belief, belief.status, images)


@jax.jit
def _unlocated(
    annotations: Annotations, mask: Bool[Array, "bag region"]
) -> Bool[Array, "bag classes"]:
    return (annotations.tags == PRESENT) & ~labelled_classes(annotations, mask)


def revise(state: State, annotations: Annotations, marked: Marked | None = None) -> State:
    """The same pool under other answers: another start, several answers at once, or an undo."""
    if (before := state.images) is None:
        tags, regions = annotations
        annotations = on_device(Annotations(tags.astype(np.int8), regions.astype(np.int32)))
        named = _unlocated(annotations, state.bags.mask)
        return refitted(state._replace(annotations=annotations, named=named, status=Status.OK))
    images = pixel_pool.mapped_pool(before.pixels, before.settings, marked or before.marked, before)
    space = state.space if images.space is before.space else None
    return _learned_on_pixels(state.bags, annotations, images, space)


def previewed(state: State, annotations: Annotations, marked: Marked) -> State:
    """A quick `revise` of a pool of images, which keeps the kernel as it is."""
    assert state.images is not None
    images = pixel_pool.with_same_map(state.images, marked)
    return _learned_on_pixels(state.bags, annotations, images, state.space)


@jax.jit
def first_fault(earlier: Integer, later: Integer) -> Integer:
    return jnp.where(earlier != int(Status.OK), earlier, later).astype(jnp.int32)


def refitted(state: State) -> State:
    """`state` with the models of its annotations."""
    bags, annotations, capacity = state.bags, state.annotations, state.shapes.capacity
    belief = ridge.posterior(state.space, annotations, state.settings, capacity)
    status, fitted = first_fault(np.int32(0) + state.status, belief.status), None
    if state.learner is not None:
        if capacity is None and is_traced(bags, annotations):
            capacity = Capacity.of_everything(bags.mask, annotations.tags)
        fitted = state.learner(bags, annotations, state.space.feature_map.kernel, capacity)
        status = first_fault(status, getattr(fitted, "status", 0))
    return state._replace(belief=belief, fitted=fitted, status=status)
