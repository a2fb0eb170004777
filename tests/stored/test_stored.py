"""What a release stored opens whole. Each folder here is a format version; never regenerate one."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from miml_jax import load_dataset, load_run
from miml_jax.labelling.run import load_labelling, open_run
from miml_jax.labelling.sources import Sources
from miml_jax.store.costs import load_costs
from tests.toy import blobs

FIRST = Path(__file__).parent / "1"
EXPECTED = dict(np.load(FIRST / "expected.npz"))
BAGS, TRUTH = blobs()


def test_bags_of_a_table():
    dataset = load_dataset(FIRST / "table.bags")
    assert (dataset.names[23], dataset.classes) == ("bag 23", ("a", "b", "c"))
    np.testing.assert_equal((*dataset.bags, *dataset.truth), (*BAGS, *TRUTH))


def test_bags_of_pictures():
    dataset = load_dataset(FIRST / "pictures.bags")
    assert (dataset.folder, sum(dataset.recipe.groups)) == ("images", 503)
    np.testing.assert_array_equal(dataset.region_maps[0], EXPECTED["map"])
    np.testing.assert_allclose(dataset.superpixels.pixels.sum(1), dataset.pixels.sum(1), rtol=1e-5)


@pytest.mark.parametrize("learner", ["ridge", "msk", "mtml", "miles"])
def test_a_run_predicts_as_it_did(learner):
    model = load_run(FIRST / learner).model
    np.testing.assert_allclose(model.posteriors(BAGS.features), EXPECTED[learner], atol=1e-3)
    np.testing.assert_allclose(model.bag_posteriors(BAGS), EXPECTED[f"{learner}_bags"], atol=1e-3)


def test_a_cost_model_predicts_as_it_did():
    seconds = load_costs(FIRST / "cost").model.whole(np.abs(BAGS.features[:, 0]))
    np.testing.assert_allclose(seconds, EXPECTED["cost"], rtol=1e-3)


def test_answers_say_what_they_did(tmp_path):
    run = shutil.copytree(FIRST / "answers", tmp_path / "run")
    with open_run(run, Sources(str(FIRST / "images"))) as (store, pool):
        answers, known = store.answers(), load_labelling(pool, store).known
    assert [answer.kind for answer in answers[::2]] == ["tag", "region", "segmentation"]
    assert [answer.undone for answer in answers] == [False] * 5 + [True]
    assert {(answer.person, answer.seconds) for answer in answers} == {("ann", 4.0)}
    np.testing.assert_array_equal(known.tags, EXPECTED["tags"])
    assert (known.regions >= 0).sum() >= 10
