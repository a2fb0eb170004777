"""The loop where the instances are pixels, on made-up features."""

import jax
import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

import miml_jax as miml
from miml_jax.active import loop, pixel_kernel, refine, voi
from miml_jax.active.batch import choose_batch
from miml_jax.active.named import pixel_strategy
from miml_jax.bags import NO_ANSWER, NO_CLASS, UNLABELLED, tagged, unannotated
from miml_jax.questions import PIXEL_KINDS, RULES, Question
from miml_jax.questions.observations import padding
from tests.toy import pixel_blobs

RANDOM = np.random.default_rng(0)
KEY = jax.random.key(0)
IS_FILTER = np.arange(6) >= 4
BAGS, WHOLE_TRUTH = pixel_blobs()
FEATURES, TRUTH, NOISE = BAGS.features, WHOLE_TRUTH.regions, 0.2
ANNOTATOR = miml.simulated_annotator(WHOLE_TRUTH, 0)


def start(known=None, **options):
    return miml.start(BAGS, known or unannotated(BAGS, 4), rank=160, **options)


def clicked(state, places):
    for bag, pixel in places:
        state = loop.tell(state, Question("point", bag, pixel), TRUTH[bag, pixel])
    return state


def accuracy(state, where=...):
    return np.mean((np.asarray(state.model().posteriors(FEATURES)).argmax(axis=-1) == TRUTH)[where])


def test_clicks_give_the_gaussian_process_of_scikit_learn():
    places = [tuple(np.argwhere(label == TRUTH)[turn]) for label in range(4) for turn in (0, 5, 9)]
    state, rows = clicked(start(), places), tuple(np.transpose(places))
    share, gamma = pixel_kernel.PRIOR
    scales = (2 * gamma * np.where(IS_FILTER, share, 1 - share)) ** -0.5
    exact = GaussianProcessRegressor(RBF(scales), alpha=NOISE, optimizer=None)
    expected = exact.fit(FEATURES[rows], np.eye(4)[TRUTH[rows]]).predict(FEATURES[0])
    outputs = state.instances[0] @ state.belief.weights
    np.testing.assert_allclose(outputs[:, :4], expected, atol=5e-3)


def test_a_region_observes_only_the_mean_of_its_pixels():
    state = loop.tell(start(), Question("region", 0, 1), 0)
    clicks = state.belief.counts[0]  # two, less the chance that the person has slipped
    mean, noise = np.mean(state.instances[0, 16:32], axis=0), NOISE / clicks
    assert 1.9 < clicks <= 2
    np.testing.assert_allclose(state.belief.weights[:, 0], mean / (mean @ mean + noise), atol=1e-4)
    assert (state.annotations.regions == UNLABELLED).all()
    assert loop.candidates(state)["region"][0].tolist() == [True, False, True, True]


def test_the_evidence_is_the_normal_density_at_its_best_scale():
    labels, x = np.array([0, 1, 1, 0, 1, -1, -1]), RANDOM.normal(size=(7, 2))
    targets, found, expected = labels[:5] - 0.5, [], []
    for gamma in (0.1, 2.0):
        gram = np.exp(-gamma * np.sum((x[:, None] - x) ** 2, axis=-1))
        found.append(pixel_kernel.log_evidence(gram, labels, np.full(7, 0.3)))
        own = gram[:5, :5] + 0.3 * np.eye(5)
        scale = targets @ np.linalg.solve(own, targets) / 5
        expected.append(multivariate_normal(cov=scale * own).logpdf(targets))
    assert np.diff(found) == pytest.approx(np.diff(expected), abs=1e-3)


@pytest.mark.parametrize(("telling", "least", "most"), [(0, 0.0, 0.1), (5, 0.6, 1.0)])
def test_the_mix_goes_to_the_part_that_tells_the_classes_apart(telling, least, most):
    x = RANDOM.normal(size=(128, 6)).astype(np.float32) / 2
    labels = 1 * (np.abs(x[:, telling]) > 0.35)
    rows = padding(128, 6)._replace(features=x, bags=0 * labels, labels=labels)
    assert least < pixel_kernel.learn_mix(rows, NOISE, IS_FILTER).share < most


def test_the_state_is_a_function_of_the_answers():
    stepwise = clicked(start(), [(bag, pixel) for pixel in range(0, 64, 11) for bag in range(12)])
    at_once = miml.tell(start(), stepwise.observations)
    assert np.sum(stepwise.kernel_rows.bags >= 0) == 64
    later = miml.tell(start(), stepwise.observations, keep_kernel=True)
    assert not np.allclose(later.weights, at_once.weights, atol=0.01)
    np.testing.assert_array_equal(miml.refit_kernel(later).weights, at_once.weights)
    np.testing.assert_array_equal(stepwise.belief.weights, at_once.belief.weights)


@pytest.mark.slow
@pytest.mark.parametrize("count", [12, 3])
def test_tags_alone_teach_pixels(count):
    known = tagged(BAGS, [set(row) - {3} for row in TRUTH], 4)
    known.tags[count:] = 0
    state = start(known)
    assert accuracy(state, TRUTH < 3) > 0.95
    roomy = jax.jit(miml.revise)(state, known)
    np.testing.assert_allclose(roomy.weights, state.belief.weights, atol=5e-3)


def test_voi_finds_the_rare_class_and_does_not_stop_before():
    state = clicked(start(), [tuple(place) for place in np.argwhere(TRUTH < 3)[::25]])
    dear = dict.fromkeys(PIXEL_KINDS, 1e10)
    question = loop.ask(state, voi.voi, KEY, dear, PIXEL_KINDS)
    assert question is not None
    assert loop.ask(state, voi.voi, KEY, kinds=["example"]).region == 3
    for _ in range(3):
        state = clicked(state, [loop.ask(state, voi.unceasing, KEY, kinds=["point"])[1:]])
    assert accuracy(state, TRUTH == 3) > 0.9
    assert loop.ask(state, voi.voi, KEY, dear, PIXEL_KINDS) is None


def test_void_points_are_not_asked_again_and_teach_no_class():
    state = clicked(start(), [(0, 0), (0, 40)])
    question = loop.ask(state, voi.unceasing, KEY, kinds=["point"])
    after = loop.tell(state, question, NO_ANSWER)
    np.testing.assert_allclose(after.belief.weights, state.belief.weights, atol=1e-6)
    assert not loop.candidates(after)["point"][question[1:]]


@pytest.mark.slow
def test_examples_come_first_for_any_strategy_that_scores_them():
    for strategy in (voi.voi, miml.strategies.margin, miml.strategies.random):
        state, steps = clicked(start(), [(0, 0)]), miml.simulate
        asked = [step.question for step in steps(state, ANNOTATOR, strategy, 36)]
        assert sorted((kind, index) for kind, _, index in asked[:3]) == [
            ("example", k) for k in (1, 2, 3)
        ]
    assert miml.ask(state, lambda *_: {"point": 1.0}, KEY).kind == "point"
    for bag in range(3):
        state = miml.tell(state, Question("example", bag, 1), NO_CLASS)
    assert miml.ask(state, lambda *_: {"point": 2.0, "example": np.eye(4)[1]}, KEY).kind == "point"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["voi", "random", "margin", "balanced-margin", "herding", "miu"])
def test_every_strategy_fills_a_batch_of_every_kind_without_repeats(name):
    state = clicked(start(), [(0, 0), (0, 40)])
    for kind in PIXEL_KINDS:
        seconds = RULES[kind].seconds
        batch = choose_batch(state, pixel_strategy(name), KEY, 3 * seconds, kinds=[kind])
        assert [question.kind for question in set(batch)] == [kind] * 3


def test_whole_masks_take_away_the_tilt_towards_rare_classes():
    state = clicked(start(), [(0, 0), (1, 40)])
    assert refine.share_of_masks(state.observations, state.annotations.regions) == 0
    state = miml.tell(state, Question("segmentation", 0), TRUTH[0])
    assert refine.share_of_masks(state.observations, state.annotations.regions) > 0.95


def rows_at(places, labels, bag=0):
    count = len(labels)
    own = np.eye(4, 6)[labels], np.full(count, bag), np.array(places), np.full(count, -1)
    return miml.Observations(*own, np.array(labels), np.ones(count), *padding(count, 0)[-3:])


@pytest.mark.slow
def test_a_later_row_at_a_place_replaces_an_earlier_one_with_the_tag_that_it_brought():
    state = miml.tell(start(), rows_at([[99, 5], [99, 6], [99, 5]], [0, 1, 2]))
    state = miml.tell(state, rows_at([[99, 6], [0, 3]], [3, 3]))
    real = state.observations.bags >= 0
    assert state.observations.labels[real].tolist() == [2, 3, 3]
    assert (
        state.annotations.tags[0].tolist() == [0, 0, 1, 1] and state.annotations.regions[0, 3] == 3
    )
    for wrong in (
        rows_at([[1, 1]], [0], bag=12),
        rows_at([[1, 1]], [0])._replace(labels=np.array([4])),
    ):
        with pytest.raises(miml.InputError, match="does not fit"):
            miml.tell(state, wrong)
        assert jax.jit(miml.tell)(state, wrong).status != miml.Status.OK


@pytest.mark.slow
def test_the_host_enlarges_the_table_and_a_capacity_is_reported():
    rows = rows_at(np.column_stack([np.arange(1500), np.full(1500, 99)]), np.arange(1500) % 4)
    assert miml.tell(start(), rows).belief.counts.sum() == pytest.approx(1500)
    assert miml.tell(start(capacity=300), rows).status == miml.Status.OVER_CAPACITY


def test_the_order_of_the_images_changes_neither_the_model_nor_the_gains():
    order, places = RANDOM.permutation(12), [(bag, pixel) for pixel in (0, 40) for bag in range(12)]
    state = clicked(start(), places)
    other = miml.start(miml.take(BAGS, order), unannotated(BAGS, 4), rank=160)
    for bag, pixel in places:
        other = miml.tell(
            other, Question("point", order.tolist().index(bag), pixel), TRUTH[bag, pixel]
        )
    np.testing.assert_allclose(
        *(one.model().posteriors(FEATURES) for one in (state, other)), atol=5e-3
    )
    np.testing.assert_allclose(
        miml.gains(state).point[order], miml.gains(other).point, rtol=0.02, atol=1e-9
    )


def test_simulated_examples_fall_on_images_by_their_size():
    truth = WHOLE_TRUTH._replace(totals=np.where(np.arange(12) == 0, 21.0, 3.0))
    nothing, question = unannotated(BAGS, 4), Question("example", 5, 0)
    clicks = np.array(
        [miml.simulated_annotator(truth, seed)(nothing, question) for seed in range(300)]
    )
    assert (TRUTH[*clicks.T] == 0).all() and np.mean(clicks[:, 0] == 0) == pytest.approx(
        0.5, abs=0.1
    )


@pytest.mark.slow
def test_a_scan_asks_all_kinds_maps_over_seeds_and_has_a_gradient():
    empty = start()
    score = miml.held_out_score(empty, BAGS, WHOLE_TRUTH, miml.scores.soft_accuracy)

    def outcome(noise, seed):
        state = miml.revise(
            empty._replace(settings=miml.ridge.Settings(noise=noise)), unannotated(BAGS, 4)
        )
        annotator = miml.simulated_annotator(WHOLE_TRUTH, seed, 0.2)
        last, steps = miml.run(
            state, jax.random.key(seed), annotator, miml.strategies.random, steps=30
        )
        return score(last), (steps, last.kernel_rows.bags >= 0)

    slopes, (steps, chosen_by) = jax.vmap(jax.grad(outcome, has_aux=True), (None, 0))(
        0.2, np.arange(2)
    )
    assert set(steps.question.kind.ravel().tolist()) == set(range(7)) and not steps.status.any()
    assert (np.abs(slopes) > 0).all() and (chosen_by.sum(axis=1) >= 16).all()
    on_host = miml.simulate(
        empty, miml.simulated_annotator(WHOLE_TRUTH, 1, 0.2), miml.strategies.random, 1e4, 1
    )
    for step, *question in zip(
        on_host, *(rows[1, :12].tolist() for rows in steps.question), strict=False
    ):
        assert step.question == (PIXEL_KINDS[question[0]], *question[1:])


@pytest.mark.parametrize("strategy", [miml.paper_voi, miml.strategies.oracle(ANNOTATOR)])
def test_strategies_of_regions_alone_say_so(strategy):
    with pytest.raises(miml.InputError, match="needs bags of regions"):
        miml.ask(start(), strategy, KEY)


def told_by(state, person, places, said=lambda label: label):
    for bag, pixel in places:
        rows = miml.observe(state, Question("point", bag, pixel), said(TRUTH[bag, pixel]))
        state = miml.tell(state, rows._replace(people=rows.people + person))
    return state


def test_answers_that_vouch_for_each_other_are_outweighed_and_their_person_is_found():
    honest = told_by(start(), 0, [(bag, pixel) for bag in range(12) for pixel in (3, 9, 40, 50)])
    places = np.argwhere(TRUTH < 2)[5::50][:10].tolist()
    both = told_by(honest, 1, places, lambda label: 1 - label)
    assert both.weighing.error_rates[0] < 0.05 and both.weighing.error_rates[1] > 0.7
    assert accuracy(both) > accuracy(honest) - 0.01
    assert both.belief.counts.sum() < honest.belief.counts.sum() + 2
    assert told_by(honest, 1, places).weighing.error_rates[1] < 0.05


def test_whoever_brings_a_class_that_nobody_else_has_named_is_trusted():
    honest = told_by(start(), 0, np.argwhere(TRUTH < 2)[::15].tolist())
    both = told_by(honest, 1, np.argwhere(TRUTH == 2)[::25].tolist())
    assert both.weighing.error_rates[1] < 0.1 and accuracy(both, TRUTH == 2) > 0.95


def test_no_tag_is_sought_for_a_missing_class_once_images_keep_showing_the_same():
    places = [(b, p) for b, p in np.argwhere(TRUTH < 3).tolist() if p % 16 == 0]
    gains = voi.gains(clicked(start(), places))
    assert gains.tag.max() < gains.point.max() / 2


def test_strokes_choose_which_pixels_a_class_has_and_hardly_how_many():
    before = np.float32(RANDOM.normal(size=(4000, 3)) * 3 + [3, 0, 0])
    after = before + np.float32(RANDOM.normal(size=before.shape) * 0.3 + [0, 1.2, 0])
    offsets = refine._restraint(before, after, before < 99, np.ones(4000), np.array([0, 0.1, 0]))
    first, free, held = (np.sum(x.argmax(axis=1) == 1) for x in (before, after, after + offsets))
    assert free > 1.3 * first and held == pytest.approx(1.1 * first, rel=0.03)
    assert offsets[0] == offsets[2] == 0
