"""What holds for the set kernel SVM and for least squares alike."""

import jax
import numpy as np
import pytest

import miml_jax as miml
from miml_jax import ridge
from miml_jax.bags import ABSENT, NO_CLASS, PRESENT, Annotations, labels, pack, take, unannotated
from miml_jax.learners import LEARNERS
from miml_jax.msk import learner as msk
from miml_jax.msk.examples import Sizes
from tests.toy import accuracy, blobs, tags_only

BAGS, TRUTH = blobs()
TEST = blobs(seed=1)
ROOM = Sizes(96, 64, 96, 96)


@pytest.fixture(params=["msk", "ridge"])
def fit(request):
    if request.param == "ridge":
        return ridge.fit
    return lambda bags, known: msk.fit(bags, known, capacity=ROOM)


def mixed():
    known = tags_only(TRUTH)
    known.regions[:6, 0] = TRUTH.regions[:6, 0]
    return known._replace(tags=np.where(np.arange(24)[:, None] % 2, TRUTH.tags, TRUTH.tags.clip(0)))


@pytest.mark.parametrize("known", [TRUTH, tags_only(TRUTH), mixed()])
def test_learns_regions_from_any_mix_of_labels(fit, known):
    model = fit(BAGS, known)
    assert accuracy(model, *TEST) > 0.95
    assert np.mean((model.bag_posteriors(TEST[0]) > 0.5) == (TEST[1].tags == PRESENT)) > 0.9


def test_order_and_padding_change_nothing(fit):
    known, order = mixed(), np.random.default_rng(0).permutation(24)

    def moved(array, fill):
        padding = np.full_like(array[:, :1], fill)
        return np.concatenate([array[:, :1:-1], padding, array[:, :2]], axis=1)[order]

    bags = type(BAGS)(*map(moved, BAGS, (7.0, False, 0.0)))
    other = fit(bags, Annotations(known.tags[order], moved(known.regions, 1)))
    expected = fit(BAGS, known).posteriors(TEST[0].features)
    np.testing.assert_allclose(other.posteriors(TEST[0].features), expected, atol=5e-3)


def test_negative_bags_teach_none_of_the_classes(fit):
    features, known = BAGS.features.copy(), tags_only(TRUTH)
    features[:6] = 8 + 0.5 * np.random.default_rng(0).normal(size=(6, 4, 6))
    known = known._replace(
        tags=np.where(np.arange(24)[:, None] < 6, ABSENT, known.tags).astype("i1")
    )
    said = labels(fit(BAGS._replace(features=features), known).posteriors(features))
    assert (said[:6] == NO_CLASS).all() and (said[6:] >= 0).all()


@pytest.mark.parametrize("count", [0, 1, 2, 4])
def test_very_few_labels_give_probabilities(fit, count):
    known = unannotated(BAGS, 3)
    known.regions[:count, 0] = TRUTH.regions[:count, 0]
    posteriors = np.asarray(fit(BAGS, known).posteriors(BAGS.features))
    np.testing.assert_allclose(posteriors.sum(axis=-1), 1, atol=1e-4)
    assert (posteriors[:count, 0].argmax(axis=-1) == TRUTH.regions[:count, 0]).all()


@pytest.mark.parametrize("case", ["identical", "duplicates", "constant", "outlier", "large"])
def test_awkward_features(fit, case):
    features = BAGS.features.copy()
    if case == "identical":
        features[:] = 3.0
    elif case == "duplicates":
        features[:, 2:] = features[:, :2]
    elif case == "constant":
        features[..., 0] = 5.0
    elif case == "outlier":
        features[0, 0] = 1e30
    else:
        features = 1e4 * features + 1e5
    bags = BAGS._replace(features=features)
    model = fit(bags, mixed())
    assert np.isfinite(model.posteriors(features)).all()
    assert case == "identical" or accuracy(model, bags, TRUTH) > 0.9


def test_ridge_vmaps_over_annotations_and_takes_a_plain_function_as_kernel():
    settings = ridge.Settings(lambda x, y: (1 + x @ y.T / 20) ** 2)
    both = jax.tree.map(lambda *rows: np.stack(rows), TRUTH, tags_only(TRUTH))
    models = jax.vmap(lambda known: ridge.fit(BAGS, known, settings, capacity=(256, 256)))(both)
    assert accuracy(take(models, 0), *TEST) > 0.95 and accuracy(take(models, 1), *TEST) > 0.95


def test_ridge_on_region_labels_is_kernel_ridge_regression():
    from sklearn.kernel_ridge import KernelRidge

    points, classes = BAGS.features[:, 0], TRUTH.regions[:, 0]  # eight of each class
    bags = pack(points[:, None])
    model = ridge.fit(bags, unannotated(bags, 3)._replace(regions=classes[:, None]))
    peer = KernelRidge(ridge.Settings().noise, kernel="precomputed")
    peer.fit(model.kernel(points, points), np.eye(3)[classes])
    outputs = peer.predict(model.kernel(TEST[0].features[:, 1], points))
    expected = jax.nn.softmax(ridge.Settings().sharpness * outputs)
    np.testing.assert_allclose(model.posteriors(TEST[0].features[:, 1]), expected, atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_fits_under_jit_and_vmap_as_on_the_host(learner):
    def posteriors(annotations):
        return miml.fit(BAGS, annotations, learner, capacity=96).posteriors(TEST[0].features)

    cases = mixed(), tags_only(TRUTH)
    together = jax.jit(jax.vmap(posteriors))(jax.tree.map(lambda *rows: np.stack(rows), *cases))
    for traced, annotations in zip(together, cases, strict=True):
        np.testing.assert_allclose(traced, posteriors(annotations), atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ridge", "paper-msk"])
def test_too_small_a_capacity_is_a_status_and_a_warning(learner, caplog):
    assert miml.fit(BAGS, TRUTH, learner, capacity=96).status == miml.Status.OK
    assert miml.fit(BAGS, TRUTH, learner, capacity=16).status == miml.Status.OVER_CAPACITY
    assert caplog.messages == [miml.Status.OVER_CAPACITY.message]
