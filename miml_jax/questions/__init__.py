"""The kinds of question. Each is a module with all its `Rules`, and an entry in a list here."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from miml_jax.bags import Annotations, Bags
from miml_jax.errors import InputError
from miml_jax.numerics.tracing import to_host
from miml_jax.pixels import AnyBags, PixelBags
from miml_jax.questions import dots, example, fix, outline, point, region, segmentation, tag, window
from miml_jax.questions.kind import About, Form, Rules
from miml_jax.questions.observations import Known, Observations, known_of, padding, recorded
from miml_jax.questions.own import Kind
from miml_jax.questions.values import PerQuestion, Question, Values, view

__all__ = ["About", "Form", "Kind", "Observations", "PerQuestion", "Question", "Rules", "Values"]

FOR_BAGS = (tag.RULES, region.RULES, segmentation.RULES)
FOR_PIXELS = (
    *(tag.RULES, region.ON_PIXELS, segmentation.ON_PIXELS),
    *(point.RULES, example.RULES, fix.RULES, window.RULES),
)
FOR_OBJECTS = (outline.RULES, dots.RULES)  # they come on top, where some classes are counted
RULES = {kind.name: kind for kind in (*FOR_PIXELS, *FOR_OBJECTS)}
KINDS, PIXEL_KINDS = PerQuestion._fields, tuple(kind.name for kind in FOR_PIXELS)
ALL_KINDS = tuple(RULES)
SECONDS = tuple(kind.seconds for kind in FOR_BAGS)  # VG's mean times
# What a drawing is stored as when no question asked for it: as a whole mask, or as strokes.
MASK, STROKES = segmentation.RULES.name, fix.RULES.name
WINDOW, OUTLINE, DOTS = window.RULES.name, outline.RULES.name, dots.RULES.name


def built_in(bags: AnyBags) -> tuple[Rules, ...]:
    return FOR_PIXELS if isinstance(bags, PixelBags) else FOR_BAGS


def check_kinds(kinds: Collection[str], among: Collection[str]) -> None:
    if unknown := set(kinds) - set(among):
        raise InputError(f"There is no question kind {min(unknown)!r}; use {', '.join(among)}.")


@partial(jax.jit, static_argnames=("rules", "kinds"))
def still_open(
    bags: AnyBags, known: Known, rules: tuple[Rules, ...], kinds: tuple[str, ...]
) -> Values:
    return {kind.name: kind.candidates(bags, known) & (kind.name in kinds) for kind in rules}


@partial(jax.jit, static_argnames="kinds")
def _open_questions(bags: AnyBags, annotations: Annotations, kinds: tuple[str, ...]) -> Values:
    return still_open(bags, known_of(bags, annotations), built_in(bags), kinds)


def open_questions(
    bags: AnyBags, known: Annotations, kinds: Collection[str] | None = None
) -> PerQuestion:
    """The questions of these `kinds`, or of any, whose answers are not known yet."""
    names = [kind.name for kind in built_in(bags)]
    check_kinds(kinds := tuple(names if kinds is None else kinds), names)
    return to_host(view(_open_questions(bags, known, kinds), names))


@jax.jit
def _filled(bags: AnyBags, seconds: Values) -> Values:
    shapes = {About.REGION: bags.regions.mask.shape, About.INSTANCE: bags.mask.shape}
    shapes |= {About.WINDOW: bags.mask.shape, About.CLASS: (len(bags.mask), 1)}
    return {
        name: jnp.full(shapes.get(RULES[name].about, len(bags.mask)), price, jnp.float32)
        for name, price in seconds.items()
    }


def flat_seconds(bags: AnyBags, seconds: Sequence[Any] = ()) -> PerQuestion:
    """The same price for every question of a kind: the `seconds` in order, and then its own."""
    prices = {kind.name: kind.seconds for kind in built_in(bags)}
    given = dict(zip(prices, seconds, strict=False))
    return to_host(view(_filled(bags, prices | given), tuple(prices)))


@jax.jit
def with_answer(annotations: Annotations, question: Question, answer: Any) -> Annotations:
    """Of ready-made bags, for a look ahead: nothing is checked or learned."""
    mask = jnp.ones(annotations.regions.shape, bool)
    known = known_of(bags := Bags(mask[..., None], mask, mask), annotations)
    kind = FOR_BAGS[KINDS.index(question.kind)]
    rows = kind.observe(bags, known, question, jnp.asarray(answer))
    return recorded(bags, known, padding(0, 0), rows)[0].annotations
