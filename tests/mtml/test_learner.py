from functools import partial

import jax
import numpy as np
import pytest

from experiments.helpers.generated_bags import generate_bags
from miml_jax.bags import ABSENT, NO_CLASS, PRESENT, UNKNOWN, labels, take, unannotated
from miml_jax.errors import InputError
from miml_jax.learners import LEARNERS
from miml_jax.msk import learner as msk
from miml_jax.mtml import learner
from miml_jax.mtml.instances import f_scores
from miml_jax.mtml.mixture import learn_kernel
from miml_jax.mtml.pool import gather
from miml_jax.mtml.start import starting_posteriors
from tests.toy import accuracy, blobs, tags_only

BAGS, TRUTH = blobs()
TAGS, TEST = tags_only(TRUTH), blobs(seed=1)


@pytest.mark.parametrize("annotations", [TAGS, TRUTH, TAGS._replace(tags=TAGS.tags.clip(0))])
@pytest.mark.parametrize("name", ["mtml", "ovr", "structured", "miles", "msk"])
def test_learns_from_tags_regions_or_only_the_tags_that_are_present(name, annotations):
    model = LEARNERS[name].fit(BAGS, annotations)
    posteriors = np.asarray(model.posteriors(TEST[0].features))
    assert posteriors.sum(axis=-1).max() <= 1 + 1e-6
    assert np.mean(labels(posteriors) == TEST[1].regions) > 0.9
    assert np.mean((model.bag_posteriors(TEST[0]) > 0.5) == (TEST[1].tags == PRESENT)) > 0.9


def test_clusters_find_most_instances_and_the_review_the_rest():
    found = [learner.label_instances(BAGS, TAGS, learner.Settings(reviews=n)) for n in (0, 8)]
    before, after = (f_scores(each.labels, TRUTH.regions.ravel(), 3).mean() for each in found)
    assert 0.6 < before <= after == 1
    np.testing.assert_array_equal(starting_posteriors(BAGS, TAGS).argmax(axis=-1), TRUTH.regions)


def test_the_set_kernel_starts_from_the_clusters_where_tags_are_complete():
    def weights(name, annotations):
        return LEARNERS[name].fit(BAGS, annotations).coefficients

    started = msk.fit(BAGS, TAGS, start=starting_posteriors(BAGS, TAGS)).coefficients
    np.testing.assert_array_equal(weights("msk", TAGS), started)
    assert not np.array_equal(weights("paper-msk", TAGS), started)
    loose = TAGS._replace(tags=TAGS.tags.clip(0))
    np.testing.assert_array_equal(weights("msk", loose), weights("paper-msk", loose))


def test_known_labels_are_kept_and_untagged_bags_stay_unlabelled():
    annotations = jax.tree.map(np.copy, TAGS)
    annotations.regions[0, 0], annotations.tags[-3:] = (TRUTH.regions[0, 0] + 1) % 3, UNKNOWN
    found = learner.fit(BAGS, annotations).instance_labels
    assert found[0, 0] == annotations.regions[0, 0] and (found[-3:] < 0).all()


def test_negative_bags_teach_none_of_the_classes():
    features, annotations = BAGS.features.copy(), jax.tree.map(np.copy, TAGS)
    features[:6], annotations.tags[:6] = features[:6] / 4 + 8, ABSENT
    said = labels(learner.fit(BAGS._replace(features=features), annotations).posteriors(features))
    assert (said[:6] == NO_CLASS).all() and (said[6:] >= 0).all()


@pytest.mark.slow
def test_one_device_gives_the_same_model_as_two(monkeypatch):
    two = learner.fit(BAGS, TAGS)
    first = jax.local_devices()[:1]
    monkeypatch.setattr(jax, "local_devices", lambda: first)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-4), learner.fit(BAGS, TAGS), two)


def test_a_budget_of_support_vectors_changes_little():
    whole, cut = (learner.fit(BAGS, TAGS, learner.Settings(support=n)) for n in (999, 16))
    assert np.any(whole.scorer.weights, axis=1).sum() > len(cut.scorer.points) == 16
    assert (
        np.abs(whole.posteriors(TEST[0].features) - cut.posteriors(TEST[0].features)).mean() < 0.03
    )


def test_the_informative_group_of_features_gets_the_weight():
    features = BAGS.features.copy()
    features[..., :3] = np.random.default_rng(0).normal(size=(24, 4, 3))
    bags = BAGS._replace(features=features)
    weights = learn_kernel(bags, gather(bags, TAGS), (3, 3), 1.0).weights
    assert weights.sum() == pytest.approx(1) and weights[1] > weights[0] >= 0


@pytest.mark.parametrize("name", ["mtml", "structured", "miles"])
@pytest.mark.parametrize("case", ["identical", "outlier", "large", "huge c", "one tag", "ragged"])
def test_awkward_input_gives_probabilities(name, case):
    bags, annotations = jax.tree.map(np.copy, (BAGS, TAGS))
    if case == "identical":
        bags.features[:] = 3
    elif case == "outlier":
        bags.features[0, 0] = 1e30
    elif case == "large":
        bags.features[:] = 1e4 * bags.features + 1e5
    elif case == "one tag":
        annotations.tags[1:] = UNKNOWN
    elif case == "ragged":
        bags.mask[:12, 2:] = False
    model = LEARNERS[name].fit(
        bags, annotations, learner.Settings(c=1e5 if case == "huge c" else 1.0)
    )
    assert np.isfinite(model.posteriors(bags.features)).all()
    assert np.isfinite(model.bag_posteriors(bags)).all()
    if case == "one tag":
        assert (
            annotations.tags[0, model.posteriors(bags.features)[0].argmax(axis=-1)] == PRESENT
        ).all()
    elif case != "identical":
        assert accuracy(model, bags, TRUTH) > 0.9


def test_a_class_with_one_tagged_bag_is_still_learned():
    rows = np.flatnonzero((TAGS.tags[:, 2] == ABSENT) | (np.arange(24) == 2))
    annotations = unannotated(BAGS, 3)
    annotations.tags[rows] = take(TAGS, rows).tags
    found = learner.fit(BAGS, annotations).instance_labels
    assert (found[2] == 2).any() and (TRUTH.regions[found == 2] == 2).all()


@pytest.mark.parametrize(
    ("annotations", "settings", "cause"),
    [
        (unannotated(BAGS, 3), {}, "No bag has a tag"),
        (TAGS, {"groups": (2, 2)}, "do not split 6 features"),
        (TAGS, {"sharing": 2}, "sharing is 2"),
        (TAGS, {"c": 0}, "c is 0"),
    ],
)
def test_refusals_name_the_cause(annotations, settings, cause):
    with pytest.raises(InputError, match=cause):
        learner.fit(BAGS, annotations, learner.Settings(**settings))


@pytest.mark.slow
def test_clutter_is_none_of_the_classes_and_a_missing_tag_is_not():
    (bags, truth), (new, new_truth) = (generate_bags(n, 7, noise=0.8, seed=n) for n in (150, 60))
    tags = np.where(np.random.default_rng(0).random(truth.tags.shape) < 0.2, ABSENT, truth.tags)
    said = labels(learner.fit(bags, tags_only(truth)._replace(tags=tags)).posteriors(new.features))
    is_clutter = new_truth.regions == NO_CLASS
    assert np.mean(said[is_clutter] == NO_CLASS) > 0.9
    assert np.mean((said == new_truth.regions)[~is_clutter]) > 0.85
