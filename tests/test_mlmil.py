import itertools

import jax
import numpy as np

import miml_jax as miml
from miml_jax import mlmil
from miml_jax.bags import ABSENT, NO_CLASS, PRESENT, labels
from miml_jax.io.dataset import Recipe
from miml_jax.store.checkpoint import Run, load_run, save_run
from tests.toy import accuracy, blobs, tags_only


def test_with_one_class_and_no_company_the_marginals_are_those_of_enumeration():
    association = np.float32(np.random.default_rng(0).normal(size=(1, 4, 2)) - [1.5, 0])
    field = mlmil.Field(np.zeros((2, 2)), np.float32(1.2), np.float32([0.7]), np.zeros((1, 1)))
    tag, regions, total = 0.0, np.zeros(3), 0.0
    for *hidden, y in itertools.product([0, 1], [0, 1], [0, 1], [-1, 1]):
        potential = association[0, range(3), hidden].sum() + y * (
            1.2 * (2 * (0 in hidden) - 1) + 0.7
        )
        weight = np.exp(potential)
        total = total + weight
        tag = tag + weight * (y > 0)
        regions = regions + weight * np.equal(hidden, 0)
    found = mlmil.marginals(field, association, np.array([[True, True, True, False]]))[-1]
    np.testing.assert_allclose(jax.nn.sigmoid(found.tags[0]), [tag / total], rtol=1e-4)
    np.testing.assert_allclose(np.exp(found.regions[0, :3, 0]), regions / total, rtol=1e-4)


def test_it_names_regions_from_tags_and_is_stored(tmp_path):
    (bags, truth), (new, new_truth) = blobs(), blobs(seed=1)
    features, tags = bags.features.copy(), truth.tags.copy()
    features[:4], tags[:4] = features[:4] + 9, ABSENT
    known = tags_only(truth._replace(tags=tags))
    model = miml.fit(bags._replace(features=features), known, "mlmil")
    assert accuracy(model, new, new_truth) > 0.95
    assert np.mean(labels(model.joint_posteriors(new)) == new_truth.regions) > 0.95
    assert np.mean((model.bag_posteriors(new) > 0.5) == (new_truth.tags == PRESENT)) > 0.9
    assert (labels(model.posteriors(features[:4])) == NO_CLASS).all()
    recipe = Recipe("table", "table")
    save_run(tmp_path, Run("mlmil", model, ("a", "b", "c"), np.zeros((3, 3), "u1"), recipe, 6))
    np.testing.assert_allclose(
        load_run(tmp_path).model.bag_posteriors(new), model.bag_posteriors(new)
    )
