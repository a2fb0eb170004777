"""One contract for every strategy, and the loop around them."""

import jax
import numpy as np
import pytest

import miml_jax as miml
from miml_jax.active import learn, loop, voi
from miml_jax.active.annotator import simulated_annotator, starting_tags
from miml_jax.active.batch import choose_batch
from miml_jax.active.beliefs import pool_beliefs
from miml_jax.active.named import STRATEGIES, named_strategy
from miml_jax.active.simulation import simulate, states_at
from miml_jax.active.tag_lift import tag_lift
from miml_jax.bags import NO_ANSWER, NO_CLASS, PRESENT, Annotations, pack, take, unannotated
from miml_jax.questions import KINDS, Question, flat_seconds, open_questions, with_answer
from tests.toy import blobs

BAGS, TRUTH = blobs()
ANNOTATOR = simulated_annotator(TRUTH, 0)
KEY = jax.random.key(0)
NOTHING = unannotated(BAGS, 3)


@pytest.fixture(scope="module")
def state():
    return learn.start(BAGS, starting_tags(TRUTH, 0))


@pytest.fixture(
    params=[pytest.param(x, marks=[pytest.mark.slow] * (x == "paper-voi")) for x in STRATEGIES]
)
def strategy(request):
    return named_strategy(request.param, ANNOTATOR, risk=1e4)  # so that none stops early


@pytest.mark.parametrize("kind", KINDS)
def test_honours_kinds(state, strategy, kind):
    allowed = open_questions(BAGS, state.annotations, [kind])
    question = loop.ask(state, strategy, KEY, flat_seconds(BAGS, [1e-3] * 3), [kind])
    assert question.kind == kind and allowed.at(question)


@pytest.mark.parametrize("case", ["no label", "one label", "one class", "identical", "one region"])
def test_hard_starts_give_scores_and_a_question(strategy, case):
    bags, known = BAGS, starting_tags(TRUTH, 0)
    if case == "identical":
        bags = BAGS._replace(features=np.ones_like(BAGS.features))
    elif case == "one region":
        mask = BAGS.mask & (np.arange(4) < np.arange(24)[:, None] % 4 + 1)
        bags = BAGS._replace(mask=mask, areas=np.float32(mask / mask.sum(1, keepdims=True)))
    else:
        known = NOTHING
        for bag in {"no label": [], "one label": [0], "one class": [0, 3, 6]}[case]:
            known = with_answer(known, Question("region", bag, 0), 0)
    state, allowed = learn.start(bags, known), open_questions(bags, known)
    scores = strategy(state, flat_seconds(bags), allowed, KEY)
    for values, may in zip(scores, allowed, strict=True):
        values = np.asarray(values)[may]
        assert not np.isnan(values).any() and np.isfinite(values.max())
    assert case == "identical" or allowed.at(loop.ask(state, strategy, KEY))


def test_a_run_keeps_to_its_budget_and_can_be_resumed(strategy):
    start = learn.start(BAGS, NOTHING)
    steps = list(simulate(start, ANNOTATOR, strategy, 110))
    assert 0 < steps[-1].spent <= 110
    middle = steps[len(steps) // 2].state
    resumed = learn.start(BAGS, jax.tree.map(np.array, middle.annotations))
    assert loop.ask(resumed, strategy, KEY) == loop.ask(middle, strategy, KEY)


@pytest.mark.parametrize(
    "name", [name for name in STRATEGIES if name not in ("random", "balanced-margin", "paper-voi")]
)
def test_it_asks_about_the_unknown_look_where_random_questions_would_not(name):
    """A tenth of the regions are a new look of class 0, between the other two classes.

    VG's rule prefers answers that confirm it, and is held against refitting in its own tests.
    """
    features, regions, classes = BAGS.features.copy(), TRUTH.regions.copy(), TRUTH.regions
    between = (features[classes == 1].mean(axis=0) + features[classes == 2].mean(axis=0)) / 2
    features[14:, 3] = between + 0.2 * features[14:, 3] - 0.2 * features[14:, 3].mean(0)
    regions[14:, 3] = 0
    tags = np.where((regions[..., None] == np.arange(3)).any(axis=1), PRESENT, -1).astype(np.int8)
    bags, truth = BAGS._replace(features=features), Annotations(tags, regions)
    known = Annotations(
        tags.clip(0), np.where(np.arange(24)[:, None] < 6, regions, -1).astype("i4")
    )
    start, person = learn.start(bags, known), simulated_annotator(truth, 0)
    strategy, is_new = named_strategy(name, person, ["region"], 1e4), np.zeros_like(bags.mask)
    is_new[14:, 3] = True
    first = loop.ask(start, strategy, KEY, kinds=["region"])
    assert is_new[first.bag, first.region] and is_new.sum() / np.sum(known.regions < 0) < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("name", ["voi", "paper-voi"])
def test_a_run_compiles_nothing_after_its_first_answers(state, name, caplog):
    bags, truth = blobs(noise=2.0)
    strategy = named_strategy(name, ANNOTATOR, risk=1e4)
    start, cheap = learn.start(bags, starting_tags(truth, 0)), flat_seconds(bags, [3, 3, 1e5])
    for kind in KINDS:
        loop.tell(start, Question(kind, 0, 0), ANNOTATOR(NOTHING, Question(kind, 0, 0)))
    steps = simulate(start, simulated_annotator(truth, 0), strategy, 60, seconds=cheap)
    next(steps)
    with jax.log_compiles():
        assert len(list(steps)) > 10
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text


@pytest.mark.parametrize("name", ["voi", "paper-voi"])
def test_stops_when_no_question_is_worth_its_cost(state, name):
    assert loop.ask(state, named_strategy(name, ANNOTATOR, risk=1e-3), KEY) is None


def test_voi_buys_the_kind_that_is_cheap(state):
    for index, kind in enumerate(KINDS):
        prices = np.where(np.arange(3) == index, 0.01, 1.0) * [3, 10, 50]
        assert loop.ask(state, voi.voi, KEY, flat_seconds(BAGS, prices)).kind == kind


def test_voi_finds_every_class_from_nothing_and_expects_less_as_it_goes():
    start, seconds = learn.start(BAGS, NOTHING), flat_seconds(BAGS)
    *_, last = simulate(start, ANNOTATOR, voi.voi, 60)
    assert (last.state.belief.counts[:3] > 0).all()
    first, later = (
        voi.next_minute(s, seconds, open_questions(BAGS, s.annotations))
        for s in (start, last.state)
    )
    assert 1 >= first > later > 0


def test_voi_learns_to_avoid_regions_that_give_no_answer():
    features, regions = BAGS.features.copy(), TRUTH.regions.copy()
    features[:, 3] = 6 + 1.5 * np.random.default_rng(0).normal(size=(24, 6))
    regions[:, 3] = NO_ANSWER
    truth = Annotations(TRUTH.tags, regions)
    start = learn.start(BAGS._replace(features=features), starting_tags(truth, 0))
    strategy = named_strategy("voi", ANNOTATOR, risk=1e6)
    steps = list(simulate(start, simulated_annotator(truth, 0), strategy, 200, kinds=["region"]))
    assert len(steps) == 20 and sum(step.answer == NO_ANSWER for step in steps) <= 4


def test_voi_weighs_classes_by_their_risk(state):
    for label in range(3):
        gains = voi.gains(state, np.where(np.arange(3) == label, 1.0, 1e-3)).region
        assert TRUTH.regions.ravel()[np.argmax(gains)] == label


def test_gains_do_not_depend_on_the_order_of_bags(state):
    order = np.random.default_rng(0).permutation(24)
    shuffled = voi.gains(learn.start(take(BAGS, order), take(state.annotations, order)))
    for got, expected in zip(shuffled, take(voi.gains(state), order), strict=True):
        np.testing.assert_allclose(got, expected, rtol=0.02, atol=1e-3 * expected.max())


def test_a_batch_fits_and_does_not_buy_duplicates():
    twice = np.arange(24) // 2  # every bag has a twin
    start = learn.start(take(BAGS, twice), NOTHING)
    chosen = {}
    for condition in (True, False):
        batch = choose_batch(start, voi.voi, KEY, 35, kinds=["region"], condition=condition)
        assert len(batch) == len(set(batch)) == 3
        chosen[condition] = {(question.bag // 2, question.region) for question in batch}
    assert len(chosen[True]) == 3 > len(chosen[False])


def test_a_batch_never_overlaps_a_segmentation(strategy, state):
    batch = choose_batch(state, strategy, KEY, 120)
    assert 0 < sum(flat_seconds(BAGS).at(question) for question in batch) <= 120
    assert len(set(batch)) == len(batch)
    for question in batch:
        assert question.kind != "segmentation" or [q.bag for q in batch].count(question.bag) == 1


def test_a_mark_counts_only_the_answers_complete_by_then(state):
    steps = list(
        simulate(state, ANNOTATOR, named_strategy("random", ANNOTATOR), 30, kinds=["region"])
    )
    seen = [at for _, at in states_at(state, steps, [0, 19, 20, 99])]
    assert list(map(id, seen)) == list(map(id, [state, *(step.state for step in steps)]))


def test_the_annotator_names_each_tag_once_and_errs_as_told():
    known, said = NOTHING, []
    while NO_CLASS not in said:
        said.append(int(ANNOTATOR(known, Question("tag", 1))))
        known = with_answer(known, Question("tag", 1), said[-1])
    assert sorted(said[:-1]) == np.flatnonzero(TRUTH.tags[1] == PRESENT).tolist()
    truth = blobs(1000)[1]
    wrong = simulated_annotator(truth, 0, 0.1).said_regions != truth.regions
    assert wrong.mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("name", ["margin", "herding"])
def test_choices_match_scikit_activeml_on_single_instances(name):
    peer = pytest.importorskip("skactiveml.pool")
    from skactiveml.base import SkactivemlClassifier

    from miml_jax.kernels import RBF
    from miml_jax.ridge import Settings

    bags, truth = blobs(noise=1.5)
    points, classes = bags.features.reshape(-1, 6), truth.regions.ravel()
    bags = pack(points[:, None])
    state = learn.start(bags, unannotated(bags, 3), Settings(RBF(0.05)))
    labels, strategy = np.full(len(points), np.nan), named_strategy(name, ANNOTATOR)

    class Ours(SkactivemlClassifier):
        def fit(self, X, y, sample_weight=None):
            return self

        def predict_proba(self, X):
            return np.asarray(state.model().posteriors(X), float)

    for step in range(12):
        if step < 3:
            index = np.flatnonzero(classes == step)[0]
        else:
            if name == "margin":
                sampler = peer.UncertaintySampling("margin_sampling")
                (index,) = sampler.query(points, labels, Ours(), fit_clf=False)
            else:
                sampler = peer.MaxHerding(normalize_samples=False, metric_dict={"gamma": 0.05})
                (index,) = sampler.query(points, labels)
            plain = lambda *given: strategy(*given, discount=False)  # noqa: E731
            assert loop.ask(state, plain, KEY, kinds=["region"]).bag == index
        labels[index] = classes[index]
        state = loop.tell(state, Question("region", int(index), 0), classes[index])


def test_tags_stay_worth_asking_while_they_keep_naming_new_classes():
    def lift(sightings):
        known = unannotated(BAGS, 3)
        for label, count in enumerate(sightings):
            known.tags[label : 3 * count : 3, label] = PRESENT
        state = learn.start(BAGS._replace(features=np.ones_like(BAGS.features)), known)
        return tag_lift(state, pool_beliefs(state))

    assert lift([0, 0, 0]) == lift([1, 1, 0]) == 1
    assert lift([1, 1, 1]) < 0.5 and lift([8, 8, 0]) < 0.2  # all are found, or one is not there


def test_a_large_bag_is_valued_by_its_doubtful_instances():
    random = np.random.default_rng(0)
    bags = miml.pack([random.normal(size=(count, 2)) for count in (3000, 3, 3)])
    state = miml.start(bags, miml.tagged(bags, [[], [0], [1]], 2, complete=False), rank=16)
    gains = miml.gains(state)
    assert (gains.region[0] > 0).sum() == 128 and gains.segmentation[0] > gains.region[0].max()
