"""The loop under jit, vmap and scan does what it does on the host."""

import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import miml_jax as miml
from miml_jax import Question, Status, strategies
from miml_jax.bags import NO_ANSWER
from miml_jax.cost.models import Flat
from miml_jax.learners.metrics import pixel_scores
from miml_jax.questions import KINDS
from tests.toy import accuracy, blobs

BAGS, TRUTH = blobs(noise=1.5)
ANNOTATOR = miml.simulated_annotator(TRUTH, 0)
KEY = jax.random.key(0)
PRICES = Flat(3.0, 4.0, 9.0)  # at which every kind is asked


@pytest.fixture(scope="module")
def state():
    return miml.start(BAGS, miml.starting_tags(TRUTH, 0))


def asked(steps):
    rows = np.column_stack(tuple(steps.question)).tolist()
    return [Question(KINDS[kind], bag, region) for kind, bag, region in rows if kind >= 0]


@pytest.mark.parametrize("name", ["unceasing_voi", "random", "margin", "herding", "miu", "oracle"])
def test_a_scan_asks_what_the_host_loop_does(state, name):
    strategy = getattr(strategies, name)
    strategy = strategy(ANNOTATOR) if name == "oracle" else strategy
    last, steps = miml.run(state, KEY, ANNOTATOR, strategy, 70, seconds=PRICES)
    on_host = list(miml.simulate(state, ANNOTATOR, strategy, 70, seconds=PRICES))
    assert asked(steps) == [step.question for step in on_host] and len(on_host) > 6
    assert 67 < last.spent == steps.seconds.sum() == on_host[-1].spent <= 70
    assert steps.status[-1] == Status.OUT_OF_BUDGET and last.status == Status.OK
    np.testing.assert_allclose(last.weights, on_host[-1].state.weights, atol=1e-4)


def test_a_run_is_ask_and_tell_and_is_scored_as_on_the_host(state):
    test, truth = blobs(seed=1, noise=2.0)
    pixels = np.random.default_rng(0).random((24, 4, 3)) * np.eye(3)[truth.regions] + 0.1

    def both(posteriors, counts):
        return [f(posteriors, counts) for f in (miml.scores.class_accuracy, miml.scores.mean_iou)]

    score = miml.held_out_score(state, test, pixels, both)
    _, steps = miml.run(state, KEY, ANNOTATOR, strategies.unceasing_voi, steps=5, score=score)
    states = [state]
    for question, answer in zip(asked(steps), steps.answer, strict=True):
        assert miml.ask(states[-1], strategies.unceasing_voi, KEY) == question
        said = answer if question.kind == "segmentation" else answer[0]
        states.append(miml.tell(states[-1], question, said))
    times = np.array([0, steps.spent[1] - 0.01, steps.spent[1], 1e4])
    expected = [
        pixel_scores(states[i].model().posteriors(test.features), pixels) for i in (0, 1, 2, 5)
    ]
    for name, curve in zip(("class_accuracy", "mean_iou"), steps.score_at(times), strict=True):
        np.testing.assert_allclose(curve, [scores[name] for scores in expected], atol=1e-5)


@pytest.mark.slow
def test_vmap_over_seeds_prices_and_settings_matches_single_runs():
    def one(seed, price, noise):
        settings = miml.ridge.Settings(noise=noise)
        state = miml.start(BAGS, miml.starting_tags(TRUTH, seed), settings)
        annotator = miml.simulated_annotator(TRUTH, seed, wrong=0.2)
        options = {"seconds": PRICES._replace(tag=price), "steps": 16}
        return miml.run(
            state, jax.random.key(seed), annotator, strategies.unceasing_voi, 40, **options
        )[1]

    cases = np.arange(3), np.float32([3, 30, 4]), np.float32([0.4, 0.1, 1.0])
    together = jax.jit(jax.vmap(one))(*cases)
    assert len({len(asked(miml.take(together, i))) for i in range(3)}) > 1
    assert (together.status[:, -1] == Status.OUT_OF_BUDGET).all()
    for index, case in enumerate(zip(*cases, strict=True)):
        assert asked(miml.take(together, index)) == asked(one(*(x.item() for x in case)))


@pytest.mark.slow
def test_runs_spread_over_devices():
    program = """
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
import miml_jax as miml
from tests.toy import blobs
bags, truth = blobs()
state, annotator = miml.start(bags, miml.unannotated(bags, 3)), miml.simulated_annotator(truth, 0)
runs = jax.vmap(lambda key: miml.run(state, key, annotator, miml.strategies.random, 60)[1].spent)
keys, split = jax.random.split(jax.random.key(0), 4), jax.P("runs")
mesh = jax.sharding.Mesh(jax.devices(), "runs")
spread = jax.shard_map(runs, mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
spent = jax.jit(spread)(keys)
assert len(spent.devices()) == 2 and np.array_equal(spent, runs(keys)) and np.ptp(spent[:, 0])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.mark.slow
def test_start_ask_guess_and_tell_trace(state):
    def turn(annotations):
        first = miml.start(BAGS, annotations)
        question = miml.ask(first, miml.voi, KEY, kinds=["region"])
        after = miml.tell(first, question, miml.guess(first, question))
        return question[1:], after.annotations, miml.open_questions(BAGS, after.annotations)

    jax.tree.map(
        np.testing.assert_equal,
        *jax.device_get([f(state.annotations) for f in (turn, jax.jit(turn))]),
    )
    told = jax.vmap(miml.tell, (None, 0, None))(
        state, Question("region", *np.array([[2, 5], [0, 1]])), 1
    )
    assert np.argwhere(told.annotations.regions == 1).tolist() == [[0, 2, 0], [1, 5, 1]]
    never = jax.jit(lambda s: miml.ask(s, partial(miml.voi, risk=1e-3), KEY))(state)
    assert never.kind == -1 and jax.jit(miml.tell)(state, never, 0).status == Status.OK


@pytest.mark.slow
def test_an_overrun_is_not_received_and_a_second_run_goes_on(state):
    options = {"kinds": ["region"], "charged": Flat(region=25.0), "steps": 5}
    middle, steps = miml.run(state, KEY, ANNOTATOR, strategies.random, 60, **options)
    assert steps.status.tolist() == [Status.OK] * 2 + [Status.OUT_OF_BUDGET] * 3
    last, _ = miml.run(middle, KEY, ANNOTATOR, strategies.random, 100, **options)
    assert last.spent == 100 and (last.annotations.regions >= 0).sum() == 4


@pytest.mark.slow
def test_ones_own_annotator_is_not_asked_again_what_it_cannot_tell(state):
    def unsure(annotations, question, key):
        assert question.kind == "tag"
        return NO_ANSWER

    _, steps = miml.run(state, KEY, unsure, strategies.margin, kinds=["tag"], steps=26)
    assert sorted(question.bag for question in asked(steps)) == list(range(24))
    assert steps.status[-1] == Status.NOTHING_OPEN
    on_host = miml.simulate(state, unsure, strategies.margin, 1e3, kinds=["tag"])
    assert [step.question for step in on_host] == asked(steps)


@pytest.mark.parametrize(
    ("value", "status"), [(np.nan, Status.NAN_SCORES), (-1.0, Status.NOT_WORTH_ASKING)]
)
def test_a_strategy_that_asks_nothing_is_explained(state, value, status, caplog):
    def constant(state, seconds, allowed, key):
        return jax.tree.map(lambda price: value * price, seconds)

    assert miml.run(state, KEY, ANNOTATOR, constant, 9)[1].status.tolist() == [status] * 4
    assert caplog.messages == [status.message]
    if status == Status.NAN_SCORES:
        with pytest.raises(miml.InputError, match="NaN for every"):
            list(miml.simulate(state, ANNOTATOR, constant, 9))
    else:
        assert not list(miml.simulate(state, ANNOTATOR, constant, 9))
        assert caplog.messages == [status.message] * 2


def test_what_cannot_be_scanned_says_why(state):
    def in_numpy(state, seconds, allowed, key):
        return jax.tree.map(np.asarray, seconds)

    with pytest.raises(miml.InputError, match="`simulate` also takes NumPy"):
        miml.run(state, KEY, ANNOTATOR, in_numpy, 9)
    with pytest.raises(miml.InputError, match="Pass `steps`"):
        jax.vmap(partial(miml.run, state, KEY, ANNOTATOR, miml.voi))(jnp.ones(2))
    with pytest.raises(miml.InputError, match="seconds above 0"):
        miml.run(state, KEY, ANNOTATOR, miml.voi, 9, seconds=Flat(tag=0.0))


@pytest.mark.slow
def test_a_run_ends_when_its_capacity_is_full():
    small = miml.start(BAGS, miml.unannotated(BAGS, 3), capacity=6)
    last, steps = miml.run(
        small, KEY, ANNOTATOR, strategies.random, kinds=["segmentation"], steps=4
    )
    assert steps.status.tolist() == [Status.OK] + [Status.OVER_CAPACITY] * 3
    assert last.status == Status.OVER_CAPACITY and last.spent == 100


@pytest.mark.parametrize("strategy", [strategies.margin, partial(miml.paper_voi, risk=1e4)])
@pytest.mark.slow
def test_the_svm_drives_the_loop(state, strategy):
    learner, kinds = miml.SVM(rounds=1), ["region"]
    first = miml.start(BAGS, state.annotations, learner=learner, capacity=16)
    strategy = partial(strategy, kinds=kinds) if isinstance(strategy, partial) else strategy
    last, steps = miml.run(first, KEY, ANNOTATOR, strategy, 60, kinds=kinds)
    on_host = miml.simulate(first, ANNOTATOR, strategy, 60, kinds=kinds)
    assert asked(steps) == [step.question for step in on_host] and last.spent == 60
    alone = miml.fit(BAGS, last.annotations, "paper-msk", rounds=1, capacity=16)
    posteriors = last.model().posteriors(BAGS.features)
    np.testing.assert_allclose(posteriors, alone.posteriors(BAGS.features), atol=0.01)
    np.testing.assert_allclose(miml.pool_beliefs(last)[..., :-1], posteriors, atol=0.01)
    assert accuracy(last.model(), BAGS, TRUTH) > 0.8


@pytest.mark.slow
def test_a_shortlist_of_bags_finds_a_question_nearly_as_good_as_the_best():
    bags, truth = blobs(count=100, classes=6, noise=1.5)
    state = miml.start(bags, miml.starting_tags(truth, 0), rank=32)
    gains, seconds = miml.gains(state), miml.flat_seconds(bags)
    for kind in KINDS:
        question = miml.ask(state, strategies.unceasing_voi, KEY, kinds=[kind])
        assert gains.at(question) > 0.8 * getattr(gains, kind).max()
    only = jax.tree.map(np.zeros_like, seconds).updated(Question("region", 7, 1), 1)
    score = strategies.unceasing_voi(state, seconds, jax.tree.map(np.bool_, only), KEY)
    assert score.region[7, 1] == pytest.approx(float(gains.region[7, 1]) / 10, rel=0.2)


@pytest.mark.slow
def test_a_strategys_integer_settings_are_compiled_in(state):
    strategy = jax.tree_util.Partial(strategies.unceasing_voi, shortlist=4)
    _, steps = miml.run(state, KEY, ANNOTATOR, strategy, 30)
    assert asked(steps) == [step.question for step in miml.simulate(state, ANNOTATOR, strategy, 30)]
    assert steps.spent[-1] > 27
