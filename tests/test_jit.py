"""Every public function means the same under `jit`, with its arguments passed in or closed over."""

import functools

import jax
import numpy as np
import pytest

import miml_jax as miml
from miml_jax import Question, quality, scores, strategies
from miml_jax.pixels import Outlines
from miml_jax.vision.pixel_features import TokenGrid
from tests.toy import blobs, pixel_blobs

KEY = jax.random.key(0)
# They make values from files, lists or Python's own types, or are types, modules or a generator.
ON_THE_HOST = {"prepare", "load_dataset", "load_run", "pack", "tagged", "simulate"}
ON_THE_HOST |= {"train", "write_onnx"}


def coded(state, question):
    return (
        question._replace(kind=state.kinds.index(question.kind))
        if isinstance(question.kind, str)
        else question
    )


def scored_by(strategy):
    def scores_of(state, truth):
        return strategy(state, miml.flat_seconds(state.bags), opened(state), KEY)

    return scores_of


def opened(state):
    return miml.open_questions(state.bags, state.annotations)


def learned(state):
    return state.annotations, state.model().posteriors(state.bags.features[0])


def played(function, **options):
    def outcome(state, truth):
        annotator = miml.simulated_annotator(truth, 0)
        after, info = function(state, KEY, annotator, strategies.margin, **options)
        return learned(after), info.question, info.spent

    return outcome


REGION = Question("region", 2, 1)
OF_A_POOL = {
    "start": lambda state, truth: learned(miml.start(state.bags, state.annotations, rank=32)),
    "revise": lambda state, truth: learned(miml.revise(state, miml.starting_tags(truth, 1))),
    "refit_kernel": lambda state, _: learned(miml.refit_kernel(state)),
    "tell": lambda state, truth: learned(miml.tell(state, REGION, truth.region_labels[2, 1])),
    "observe": lambda state, truth: miml.observe(state, REGION, truth.region_labels[2, 1]),
    "guess": lambda state, _: miml.guess(state, REGION),
    "ask": lambda state, _: coded(state, miml.ask(state, strategies.unceasing_voi, KEY)),
    "choose_batch": lambda state, _: miml.choose_batch(state, strategies.margin, KEY, 25.0, size=2),
    "step": played(miml.step),
    "run": played(miml.run, steps=2),
    "gains": lambda state, _: miml.gains(state),
    "next_minute": lambda s, _: miml.next_minute(s, miml.flat_seconds(s.bags), opened(s)),
    "pool_beliefs": lambda state, _: miml.pool_beliefs(state),
    "open_questions": lambda state, _: opened(state),
    "flat_seconds": lambda state, _: miml.flat_seconds(state.bags).updated(REGION, 2).at(REGION),
    "held_out_score": lambda state, truth: miml.held_out_score(state, state.bags, truth)(state),
    "simulated_annotator": lambda s, truth: miml.simulated_annotator(truth, 3, 0.3)(
        s.annotations, REGION
    ),
    "starting_tags": lambda _, truth: miml.starting_tags(truth, 3),
    "unannotated": lambda state, _: miml.unannotated(state.bags, 2),
    "take": lambda state, _: miml.take(state.bags, np.array([1, 0])),
    "labels": lambda state, _: miml.labels(miml.pool_beliefs(state)[..., :-1]),
    "expected_total": lambda state, _: miml.expected_total(state.bags.areas, state.bags.areas),
    "scores": lambda state, truth: [
        getattr(scores, name)(miml.pool_beliefs(state)[..., :-1], scores.label_counts(truth))
        for name in scores.__all__
        if name != "label_counts"
    ],
    "quality": lambda state, _: quality.calibrated(miml.pool_beliefs(state)[..., :-1], 0.5),
    **{
        name: scored_by(getattr(strategies, name))
        for name in (
            "voi",
            "unceasing_voi",
            "margin",
            "balanced_margin",
            "herding",
            "miu",
            "random",
        )
    },
}
OF_REGIONS = {
    "fit": lambda s, _: miml.fit(s.bags, s.annotations, "paper-msk").posteriors(s.bags.features),
    "ridge": lambda s, _: miml.ridge.fit(s.bags, s.annotations).posteriors(s.bags.features),
    "kernels": lambda s, _: miml.kernels.default_kernel(s.bags)(*s.bags.features[:2]),
    "oracle": lambda s, truth: scored_by(strategies.oracle(miml.simulated_annotator(truth, 0)))(
        s, 0
    ),
    "paper_voi": scored_by(functools.partial(miml.paper_voi, kinds=["tag"])),
}
OF_AN_IMAGE = {
    "filters": lambda model, image, grid: miml.filters(image),
    "pixel_features": lambda model, image, grid: miml.pixel_features(image, grid),
    "paint": lambda model, image, grid: miml.paint(model, image, grid),
}
# What differs most between the two kinds of pool.
ON_PIXELS_TOO = (
    "start",
    "revise",
    "refit_kernel",
    "tell",
    "ask",
    "step",
    "herding",
    "held_out_score",
)
SLOW = {"paper_voi", "fit", "choose_batch", "run", "oracle"}


@functools.cache
def pool(instances):
    bags, truth = pixel_blobs() if instances == "pixels" else blobs(12)
    known = miml.starting_tags(truth, 0)
    known.regions[:6, ::3] = truth.regions[:6, ::3]
    return miml.start(bags, known, rank=32), truth


def same_under_jit(function, *arguments):
    expected = jax.tree.leaves(function(*arguments))
    for found in (jax.jit(function)(*arguments), jax.jit(lambda: function(*arguments))()):
        for one, other in zip(jax.tree.leaves(found), expected, strict=True):
            np.testing.assert_allclose(np.float32(one), np.float32(other), rtol=0.02, atol=2e-3)


@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.slow] * (x in SLOW)) for x in OF_A_POOL | OF_REGIONS],
)
def test_on_regions(name):
    same_under_jit((OF_A_POOL | OF_REGIONS)[name], *pool("regions"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_PIXELS_TOO)
def test_on_pixels(name):
    same_under_jit(OF_A_POOL[name], *pool("pixels"))


@pytest.mark.parametrize("name", OF_AN_IMAGE)
def test_on_an_image(name):
    random, kernel = np.random.default_rng(0), miml.kernels.RBF(0.3)
    grid = TokenGrid(*random.random((2, 4, 3)), np.array([2, 2]), np.zeros(25), np.full(25, 30.0))
    model = miml.ridge.Model(
        kernel, random.random((5, 28)), random.normal(size=(5, 3)), np.ones(3, bool)
    )
    same_under_jit(
        OF_AN_IMAGE[name], model, random.integers(256, size=(20, 30, 3), dtype="u1"), grid
    )


def test_the_hand():
    truth, nearby = pixel_blobs()[1], np.random.default_rng(0).integers(4, size=(12, 64, 5, 5))
    outlines = Outlines(nearby, np.full(12, 70.0), *np.full((2, 12, 64), 9.0))
    same_under_jit(lambda *given: miml.hand(*given)[1:], truth._replace(outlines=outlines), 3)


def test_only_the_answer_may_be_traced():
    state, _ = pool("regions")
    assert (
        jax.jit(lambda answer: miml.tell(state, REGION, answer))(1).annotations.regions[2, 1] == 1
    )


def test_no_public_function_is_left_out():
    public = {*miml.__all__, *strategies.__all__} - {"strategies", "network"}
    functions = {name for name in public if name.islower()} - ON_THE_HOST
    assert functions == {*OF_A_POOL, *OF_REGIONS, *OF_AN_IMAGE, "hand"}
