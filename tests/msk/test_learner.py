import jax
import numpy as np
import pytest
from jax.extend.core import subjaxprs
from sklearn.calibration import CalibratedClassifierCV
from sklearn.svm import SVC

from miml_jax import kernels
from miml_jax.bags import PRESENT, noisy_or, pack, tagged, unannotated
from miml_jax.msk import examples
from miml_jax.msk import learner as msk
from miml_jax.svm.coupling import couple
from miml_jax.svm.one_vs_one import pair_classes
from tests.test_learners import BAGS, ROOM, TEST, TRUTH, mixed
from tests.toy import accuracy, blobs, tags_only


def test_decisions_and_probabilities_match_scikit_learn():
    bags, truth = blobs(150, 2, noise=2.0)
    points, classes = bags.features.reshape(-1, 6), truth.regions.ravel()
    new = blobs(seed=1, noise=2.0)[0].features.reshape(-1, 6)
    model = msk.fit(bags, truth, msk.Settings(kernels.RBF(0.02), 1.0, tolerance=1e-4))
    peer = SVC(gamma=0.02, class_weight="balanced", decision_function_shape="ovo", tol=1e-6)
    expected = peer.fit(points, classes).decision_function(new)
    real = pair_classes(4)[1] < 3
    np.testing.assert_allclose(model.decisions(new)[real].T, expected, atol=3e-3)
    wins = np.zeros((3, 3, len(new)))
    for a, b in [(0, 1), (0, 2), (1, 2)]:
        both = np.isin(classes, (a, b))
        calibrated = CalibratedClassifierCV(peer, ensemble=False).fit(points[both], classes[both])
        wins[a, b], wins[b, a] = calibrated.predict_proba(new).T
    assert np.abs(model.posteriors(new) - couple(wins, np.ones(3, bool)).T).mean() < 0.03


def test_one_class_is_the_binary_nsk():
    random = np.random.default_rng(0)
    instances = [random.normal(size=(random.integers(1, 6), 3)) for _ in range(30)]
    for bag in instances[:15]:
        bag[0] += 3
    bags, kernel = pack(instances), kernels.RBF(0.2)
    known = tagged(bags, [[0]] * 15 + [[]] * 15, 1)
    model = msk.fit(bags, known, msk.Settings(kernel, 10.0, tolerance=1e-4))
    gram = np.asarray(kernels.normalised_set_kernel(kernel, bags, bags))
    peer = SVC(C=10, kernel="precomputed", tol=1e-6).fit(gram, known.tags[:, 0] == PRESENT)
    expected = model.sigmoid(peer.decision_function(gram))
    np.testing.assert_allclose(model.bag_posteriors(bags)[:, 0], expected, atol=3e-3)


def test_reweighting_finds_the_tagged_regions():
    known = tags_only(TRUTH)
    fit = msk.fit_in_full(BAGS, known, capacity=ROOM)
    labels = fit.examples.labels[ROOM.singles :]
    on_target = np.sum(fit.weights * (TRUTH.regions[fit.examples.bags] == labels[:, None]), axis=1)
    assert on_target[labels < 3].min() > 0.9  # the NSK has 0.5 in bags of two classes


def test_eq_1_as_printed_leaves_weights_unnormalised():
    posteriors = np.array([[0.6, 0.2, 0.2, 0], [0.1, 0.1, 0.8, 0]], np.float32)
    tags, allowed = np.array([1, 0, -1]), np.array([True, True])
    np.testing.assert_allclose(
        msk.tag_weights(posteriors, tags, 0, allowed, False), [0.75, 0.5], 1e-5
    )
    np.testing.assert_allclose(msk.tag_weights(posteriors, tags, 0, allowed), [0.6, 0.4], 1e-5)


def test_a_huge_c_stays_finite():
    bags, _ = blobs(noise=4.0)
    model = msk.fit(bags, mixed(), msk.Settings(c=np.float32(1e5)), capacity=ROOM)
    assert np.isfinite(model.posteriors(bags.features)).all()


@pytest.mark.slow
def test_the_low_rank_path_nears_the_exact_one_as_its_rank_grows(monkeypatch):
    exact, gaps = msk.fit(BAGS, mixed(), capacity=ROOM).posteriors(TEST[0].features), []
    monkeypatch.setattr(msk, "EXACT_POINTS", 0)
    for rank in (3, 32):  # of 96 regions
        monkeypatch.setattr(msk, "_RANK", rank)
        mapped = msk.fit(BAGS, mixed(), capacity=ROOM._replace(sets=ROOM.sets + rank))
        assert len(mapped.points) == rank
        gaps.append(np.abs(mapped.posteriors(TEST[0].features) - exact).mean())
    assert 0 < gaps[1] < min(0.01, gaps[0] / 2) and accuracy(mapped, *TEST) > 0.95


@pytest.mark.parametrize("supervision", ["tags", "regions"])
def test_no_array_comes_near_the_square_of_a_large_pool(supervision):
    bags, truth = blobs(5000, 20)
    known = tags_only(truth) if supervision == "tags" else truth
    room = examples.capacity_for(bags, known)
    assert room.singles + room.sets <= examples.MAX_EXAMPLES

    def largest(jaxpr):
        sizes = [v.aval.size for equation in jaxpr.eqns for v in equation.outvars]
        return max([0, *sizes, *map(largest, subjaxprs(jaxpr))])

    traced = jax.make_jaxpr(lambda *given: msk.fit(*given, capacity=room))(bags, known)
    assert 10**6 < largest(traced.jaxpr) < 100_000**2 / 50


def test_a_growing_run_needs_few_capacities():
    bags, truth = blobs(200, classes=10)
    known, rooms = unannotated(bags, 10), set()
    for bag in range(0, 200, 5):
        known.tags[:bag], known.regions[: bag // 2, 0] = (
            truth.tags[:bag],
            truth.regions[: bag // 2, 0],
        )
        rooms.add(room := examples.capacity_for(bags, known, growing=True))
        assert all(np.array(room) >= np.array(examples.count(bags, known)))
    assert len(rooms) <= 4


@pytest.mark.slow
def test_large_bags_do_not_show_every_class():
    (bags, truth), (new, expected) = blobs(regions=40, noise=2.0), blobs(24, 40, seed=1, noise=2.0)
    model, present = msk.fit(bags, tags_only(truth)), expected.tags == PRESENT
    plain = np.asarray(noisy_or(model.posteriors(new.features), new.mask))
    assert np.mean(plain[~present] > 0.5) > 0.5
    assert np.mean((model.bag_posteriors(new) > 0.5) == present) > 0.9


def test_without_complete_tags_bags_follow_eq_3():
    known = tags_only(TRUTH)
    model = msk.fit(BAGS, known._replace(tags=known.tags.clip(0)), capacity=ROOM)
    expected = noisy_or(model.posteriors(TEST[0].features), TEST[0].mask)
    np.testing.assert_allclose(model.bag_posteriors(TEST[0]), expected, atol=1e-5)
