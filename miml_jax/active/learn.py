"""From observations to a state: the one way in which any answer reaches the learner."""

import dataclasses
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from miml_jax import ridge
from miml_jax.active import pixel_kernel
from miml_jax.active.method import Method, method_for
from miml_jax.active.state import Learner, State
from miml_jax.active.weighing import summed_rows
from miml_jax.bags import (
    UNKNOWN,
    UNLABELLED,
    Annotations,
    Bags,
    open_tags,
    unannotated,
)
from miml_jax.errors import InputError
from miml_jax.kernels import as_pytree
from miml_jax.numerics.arrays import Array, Integer
from miml_jax.numerics.capacity import Capacity, checked_capacity, doubled, with_room
from miml_jax.numerics.tracing import is_concrete, largest_in_batch, switch, to_host
from miml_jax.pixels import AnyBags, PixelBags
from miml_jax.questions import PIXEL_KINDS, Kind, Observations, still_open
from miml_jax.questions.observations import (
    SHAPE,
    Known,
    instance_rows,
    joined,
    known_of,
    only,
    padding,
    recorded,
    tag_rows,
)
from miml_jax.questions.own import rules_of
from miml_jax.status import Status

_SPARE_ROWS = 256  # that the host keeps free in a table of pixels, for answers under a trace


@jax.jit
def first_fault(earlier: Integer, later: Integer) -> Integer:
    return jnp.where(earlier != int(Status.OK), earlier, later).astype(jnp.int32)


@jax.jit
def _unlocated(
    known: Known, mask: Bool[Array, "bag instance"], method: Method
) -> tuple[Annotations, Integer]:
    """The tags that no row accounts for with the instances that could carry them, and how many."""
    tags, labels = known.annotations
    own = Annotations(jnp.where(known.located, UNKNOWN, tags), labels[:, : method.carriers])
    return own, open_tags(own, mask[:, : method.carriers])[0].sum()


@partial(jax.jit, static_argnames="count")
def _first_of_each(space: ridge.Space, count: int) -> ridge.Space:
    return ridge.Space(space.feature_map, *(rows[:, :count] for rows in space[1:]))


def refitted(state: State, rows: Integer) -> State:
    """`state` with the models of its observations, which are so many `rows`."""
    method, table, noise = state.method, state.observations, state.settings.noise
    unlocated, count = _unlocated(state.known, state.bags.mask, method)
    everything = Capacity(len(table.bags), unlocated.tags.size)
    room, needed = everything.at_most(method.capacity or everything), Capacity(rows, count)  # type: ignore[arg-type]
    carriers = _first_of_each(state.space, method.carriers) if method.carriers else state.space
    filters = state.bags.groups.filters if isinstance(state.bags, PixelBags) else 0
    summed = partial(summed_rows, state.space, table, unlocated, noise, method, filters)
    needed = to_host(needed)
    sums, weighing = with_room(summed, needed.labels, 256, room.labels)
    belief = ridge.posterior(carriers, unlocated, sums, needed, room, noise, method.tag_fading)
    status, fitted = first_fault(state.status, belief.status), None
    if state.learner is not None:
        capacity = method.capacity or (None if is_concrete(count) else everything)
        kernel = state.space.feature_map.kernel
        fitted = state.learner(Bags(*state.bags[:3]), state.annotations, kernel, capacity)
        status = first_fault(status, getattr(fitted, "status", 0))
    return state._replace(belief=belief, weighing=weighing, fitted=fitted, status=status)


@jax.jit
def _changes(before: Observations, after: Observations) -> tuple[Integer, Integer]:
    """Whether the kernel's training rows differ, and whether the new ones have two classes."""
    differ = jnp.stack([(old != new).any() for old, new in zip(before[1:], after[1:], strict=True)])
    are_mixed = (after.labels != after.labels[0]).any(
        where=(after.bags >= 0) & (after.roles < SHAPE)
    )
    return largest_in_batch(differ.any().astype(int)), are_mixed.astype(int)


def _mapped(
    bags: PixelBags, rows: Observations, mix: pixel_kernel.Mix, rank: int
) -> tuple[ridge.Space, Float[Array, "bag region rank"]]:
    feature_map = pixel_kernel.feature_map(bags, rows, mix, rank)
    return ridge.embed_in(bags, feature_map), ridge.embed_in(bags.regions, feature_map).instances


def _with_kernel(state: State) -> State:
    """It maps the pool anew if other rows now choose the kernel. The belief is left to follow."""
    bags, of_objects = state.bags, bool(state.method.counted)
    rows = pixel_kernel.kernel_training_rows(state.observations, of_objects)
    assert isinstance(bags, PixelBags)
    have_changed, are_mixed = _changes(state.kernel_rows, rows)
    learn = partial(
        pixel_kernel.learn_mix, rows, state.settings.noise, pixel_kernel.is_filter(bags)
    )

    def anew() -> tuple[ridge.Space, Float[Array, "bag region rank"]]:
        mix = switch(are_mixed, [lambda: pixel_kernel.PRIOR, learn])
        return _mapped(bags, rows, mix, state.method.rank)

    # Under `vmap`, a run whose rows have not changed only computes its own map again.
    space, embedding = switch(have_changed, [lambda: (state.space, state.embedding), anew])
    return state._replace(kernel_rows=rows, space=space, embedding=embedding)


@jax.jit
def row_count(table: Observations) -> Integer:
    return jnp.sum(table.bags >= 0)


def refit_kernel(state: State) -> State:
    """Chooses the kernel between pixels from the first 16, 32, 64… observations.

    `tell` does so too, unless it is to `keep_kernel`.
    """
    if not state.method.learns_kernel:
        return state
    return refitted(_with_kernel(state), row_count(state.observations))


def with_table_of(state: State, size: int) -> State:
    """With room for at least so many rows."""
    table = state.observations
    if (more := size - len(table.bags)) <= 0:
        return state
    return state._replace(observations=joined(table, padding(more, state.bags.row_width)))


def learn(state: State, rows: Observations, keep_kernel: bool = False) -> State:
    """Adds the `rows` to the table, and refits. The host enlarges a table of pixels as needed."""
    known, table, count = recorded(state.bags, state.known, state.observations, rows)
    grows = state.bags.row_width and not state.method.capacity and is_concrete(count)
    if grows and (size := doubled(int(count) + _SPARE_ROWS, 1024)) > len(table.bags):
        return learn(with_table_of(state, size), rows, keep_kernel)
    state = state._replace(**known._asdict(), observations=table)
    if state.method.learns_kernel and not keep_kernel:
        state = _with_kernel(state)
    return refitted(state, count)


@partial(jax.jit, static_argnames="classes")
def _nothing_known(bags: AnyBags, classes: int) -> Known:
    return known_of(bags, unannotated(bags, classes))


@jax.jit
def _emptied(table: Observations) -> Observations:
    return only(table, False)


def cleared(state: State, classes: int) -> State:
    """The pool with no observation, for `learn` to take others in. Its belief is still the old."""
    known, table = _nothing_known(state.bags, classes), _emptied(state.observations)
    return state._replace(**known._asdict(), observations=table, status=np.int32(Status.OK))


@jax.jit
def _labelled(bags: AnyBags, annotations: Annotations) -> Integer:
    return jnp.sum(bags.mask & (annotations.regions != UNLABELLED))


@partial(jax.jit, static_argnames="size")
def _rows_of(bags: AnyBags, annotations: Annotations, size: int) -> Observations:
    known = known_of(bags, annotations)
    labels = known.annotations.regions.ravel()
    slots = jnp.flatnonzero(labels != UNLABELLED, size=size, fill_value=-1)
    rows = instance_rows(bags, *jnp.divmod(slots, bags.mask.shape[1]), labels[slots])
    return joined(tag_rows(bags, jnp.arange(len(bags.mask)), known.named), only(rows, slots >= 0))


def revise(state: State, annotations: Annotations) -> State:
    """The same pool under other answers: another start, several answers at once, or an undo."""
    annotations = Annotations(annotations.tags, annotations.regions)
    size, count = state.bags.mask.size, _labelled(state.bags, annotations)
    if state.bags.row_width:  # one more than fit, so that too many are noticed
        size = doubled(int(count), 16) if is_concrete(count) else len(state.observations.bags) + 1
    rows = _rows_of(state.bags, annotations, size)
    return learn(cleared(state, annotations.tags.shape[1]), rows)


def _check(bags: AnyBags, annotations: Annotations, more_kinds: Sequence[Kind]) -> None:
    tags, regions = np.shape(annotations.tags), np.shape(annotations.regions)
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


def blank_state(
    bags: AnyBags,
    classes: int,
    method: Method,
    settings: ridge.Settings | None = None,
    learner: Learner | None = None,
) -> State:
    """The pool in the kernel's map, for `learn` to take rows in. It has no belief yet."""
    bags, settings = jax.device_put(bags), settings or ridge.Settings(noise=method.noise)
    width, size = bags.row_width, method.capacity.labels if method.capacity else 1024
    no_rows = padding(pixel_kernel.EXAMPLES * method.learns_kernel, width)
    if method.learns_kernel:
        no_rows = pixel_kernel.kernel_training_rows(padding(size, width), bool(method.counted))
        space, embedding = _mapped(bags, no_rows, pixel_kernel.PRIOR, method.rank)  # type: ignore[arg-type]
    else:
        space = ridge.embed(bags, settings.kernel, method.rank)
        regions = ridge.embed_in(bags.regions, space.feature_map) if width else space
        embedding = regions.instances
    known, table = _nothing_known(bags, classes), padding(size if width else bags.mask.size, width)
    shapes = jax.eval_shape(partial(still_open, rules=method.kinds, kinds=()), bags, known)
    return State(
        bags=bags,
        settings=settings._replace(kernel=None),
        method=method,
        observations=table,
        **known._asdict(),
        kernel_rows=no_rows,
        space=space,
        embedding=embedding,
        belief=None,  # type: ignore[arg-type]
        status=np.int32(Status.OK),
        spent=np.float32(0),
        answers=np.int32(0),
        asked_without_result={name: np.zeros(x.shape, bool) for name, x in shapes.items()},
        learner=None if learner is None else as_pytree(learner),
    )


def start(
    bags: AnyBags,
    annotations: Annotations,
    settings: ridge.Settings | None = None,
    *,
    learner: Learner | None = None,
    more_kinds: Sequence[Kind] = (),
    capacity: int | Sequence[int] | None = None,
    rank: int | None = None,
) -> State:
    """Embeds the pool and learns from `annotations`, which may be empty.

    Args:
        settings: the kernel, and the settings of `ridge`. Without a kernel, the answers choose that
            between pixels.
        learner: what predicts in the place of `ridge`, such as `SVM()`.
        more_kinds: kinds of question to ask beside those that are built in.
        capacity: room for the labelled instances and for the tags, as one number or two.
        rank: of the kernel's map: by default 256, and 384 for pixels.
    """
    _check(bags, annotations, more_kinds)
    usual = method_for(bags)
    method = dataclasses.replace(
        usual,
        kinds=(*usual.kinds, *map(rules_of, more_kinds)),
        capacity=checked_capacity(capacity),
        rank=rank or usual.rank,
        learns_kernel=usual.learns_kernel and (settings is None or settings.kernel is None),
    )
    blank = blank_state(bags, annotations.tags.shape[1], method, settings, learner)
    return revise(blank, annotations)
