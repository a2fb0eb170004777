"""VG's value of information (section 3.2.2): the expected drop in risk, less the cost."""

import functools
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from miml_jax.active import baselines, drops
from miml_jax.active.checks import require_regions
from miml_jax.active.risk import RISK, Risk
from miml_jax.active.state import State
from miml_jax.active.svm_learner import SVM
from miml_jax.bags import Annotations, Bags
from miml_jax.msk import learner as msk
from miml_jax.msk.examples import sizes_for
from miml_jax.numerics.arrays import Array
from miml_jax.numerics.tracing import is_concrete, switch
from miml_jax.questions import KINDS, PerQuestion
from miml_jax.questions.values import flattened

_DRAWS = 8  # shortlists tried before no question counts as worth its cost


class Options(NamedTuple):
    """Three shortcuts, each turned off by 0, and the length of the Gibbs chain.

    VG has no shortcut, and takes 25 samples after a burn-in of 50.
    """

    shortlist: int = 12  # tags and regions scored at each step; an eighth as many segmentations
    answers: int = 2  # the likeliest answers looked ahead for a tag or a region
    risk_bags: int = 32  # bags on which the pool's risk is estimated
    burn_in: int = 0  # sweeps; the first already draws each region given those before it
    samples: int = 2


AS_PRINTED = Options(shortlist=0, answers=0, risk_bags=0, burn_in=50, samples=25)


def _shortlist(
    weights: Float[Array, "*shape"], allowed: Bool[Array, "*shape"], size: int, key: PRNGKeyArray
) -> Int[Array, "scored"]:
    """`size` flat indices (all, if 0), drawn without replacement in proportion to `weights`."""
    if not 0 < size < allowed.size:
        return jnp.arange(allowed.size)
    draws = jnp.log(weights + 1e-12) + jax.random.gumbel(key, weights.shape)
    return jax.lax.top_k(jnp.where(allowed, draws, -jnp.inf).ravel(), size)[1]


@partial(jax.jit, static_argnames=("options", "kinds", "normalised"))
def risk_drops(
    fit: msk.Fit,
    bags: Bags,
    annotations: Annotations,
    allowed: PerQuestion,
    key: PRNGKeyArray,
    risk: Risk = RISK,
    options: Options = Options(),  # noqa: B008
    kinds: tuple[bool, ...] = (True, True, True),
    normalised: bool = True,
    truth: Annotations | None = None,
) -> PerQuestion:
    """The expected drop in risk from each `allowed` question, in seconds; −inf where not scored.

    It is differentiable in `fit`, and so in the kernel and C, and in `risk`. `kinds` says which of
    tags, regions and segmentations to compile for. `normalised` is the setting of the `fit`.
    Given the `truth`, it looks ahead at true answers alone: VG's "best possible selection".
    """
    count, size = bags.mask.shape
    keys = jax.random.split(key, 5)
    sample = jax.random.permutation(keys[0], count)[: options.risk_bags or count]
    pool = drops.risk_set(fit, bags, annotations, risk, sample, truth)

    # The shortlist favours the questions about which the model is in doubt.
    posteriors = jax.lax.stop_gradient(fit.model.posteriors(bags.features))
    impurity = jnp.sum(posteriors * (1 - posteriors), axis=-1) * bags.mask
    doubts = PerQuestion(impurity.sum(axis=1), impurity, impurity.sum(axis=1))
    sizes = options.shortlist, options.shortlist, -(-options.shortlist // 8)
    tags, regions, segmentations = (
        _shortlist(doubt, is_allowed, length, draw)[: None if wanted else 0]
        for wanted, doubt, is_allowed, length, draw in zip(
            kinds, doubts, allowed, sizes, keys[1:4], strict=True
        )
    )

    of_labels = of_segmentations = jnp.zeros(0)
    if kinds[0] or kinds[1]:
        asked = drops.LabelQuestions(
            jnp.append(tags, regions // size),
            jnp.append(jnp.full_like(tags, -1), regions % size),
            jnp.append(allowed.tag[tags], allowed.region.ravel()[regions]),
        )
        of_labels = drops.of_labels(pool, asked, options.answers, normalised)
    if kinds[2]:
        chain = keys[4], options.burn_in, options.samples
        is_open = allowed.segmentation[segmentations]
        of_segmentations = drops.of_segmentations(pool, segmentations, is_open, *chain)

    def place(
        is_allowed: Bool[Array, "*shape"],
        indices: Int[Array, "scored"],
        values: Float[Array, "scored"],
    ) -> Float[Array, "*shape"]:
        scored = (
            jnp.full(is_allowed.size, -jnp.inf).at[indices].set(values).reshape(is_allowed.shape)
        )
        return jnp.where(is_allowed, scored, -jnp.inf)

    return PerQuestion(
        place(allowed.tag, tags, of_labels[: len(tags)]),
        place(allowed.region, regions, of_labels[len(tags) :]),
        place(allowed.segmentation, segmentations, of_segmentations),
    )


def paper_voi(
    state: State,
    seconds: PerQuestion,
    allowed: PerQuestion,
    key: PRNGKeyArray,
    risk: Risk = RISK,
    options: Options = Options(),  # noqa: B008
    settings: msk.Settings | None = None,
    kinds: Collection[str] = KINDS,
) -> PerQuestion:
    """The strategy of Eq. 6. It looks ahead with the set kernel SVM, whatever learner is scored.

    Its `settings` are by default those of the state's `SVM`, if it has one.
    A shortlist with nothing worth its cost is drawn again, a few times, before the loop may stop.
    Leaving out `kinds` that are never allowed saves the time of scoring them.
    """
    require_regions(state, "`paper_voi`")
    bags = state.bags.regions
    annotations = state.annotations
    kernel = state.space.feature_map.kernel
    if settings is None:
        settings = (state.learner if isinstance(state.learner, SVM) else SVM()).settings(kernel)
    if settings.kernel is None:
        settings = settings._replace(kernel=kernel)
    sizes = sizes_for(bags, annotations, state.method.capacity, growing=True)
    fit = msk.fit_in_full(bags, annotations, settings, capacity=sizes)
    seconds, allowed = (PerQuestion(*values[: len(KINDS)]) for values in (seconds, allowed))
    compiled = tuple(kind in kinds for kind in KINDS)

    def drawn(key: PRNGKeyArray) -> PerQuestion:
        found = risk_drops(
            fit, bags, annotations, allowed, key, risk, options, compiled, settings.normalised
        )
        return jax.tree.map(jnp.subtract, found, seconds)

    def draw_again(values: PerQuestion, key: PRNGKeyArray) -> tuple[PerQuestion, None]:
        is_worth_it = (flattened(values) > 0).any()
        return switch(is_worth_it.astype(int), [partial(drawn, key), lambda: values]), None

    def looking_ahead() -> PerQuestion:
        values = jax.tree.map(lambda rows: jnp.full(rows.shape, -jnp.inf, jnp.float32), allowed)
        keys = jax.random.split(key, _DRAWS if options.shortlist else 1)
        if not is_concrete(fit.model.seen):
            return jax.lax.scan(draw_again, values, keys)[0]
        return functools.reduce(lambda *turn: draw_again(*turn)[0], keys, values)

    # With nothing to tell apart there is no risk, so VG's loop needs a start: ask at random.
    at_random = partial(baselines.random, state, seconds, allowed, key)
    return switch((fit.model.seen.sum() >= 2).astype(int), [at_random, looking_ahead])
