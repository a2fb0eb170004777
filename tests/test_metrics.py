import numpy as np
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from miml_jax.learners import metrics
from tests.toy import blobs


def test_scores_match_scikit_learn():
    _, truth = blobs()
    random = np.random.default_rng(0)
    posteriors = random.dirichlet(np.ones(3), truth.regions.shape)
    pixels = random.integers(0, 9, posteriors.shape)
    of_bags = posteriors.max(axis=1).round(1)  # with ties
    scores = metrics.score(posteriors, of_bags, truth, pixels)

    true = np.tile(np.arange(3), truth.regions.size)
    said = np.repeat(posteriors.argmax(-1), 3)
    recall = recall_score(true, said, average="macro", sample_weight=pixels.ravel())
    assert scores["class_accuracy"] == pytest.approx(recall)
    assert scores["accuracy"] == pytest.approx(np.average(true == said, weights=pixels.ravel()))
    assert scores["bag_auroc"] == pytest.approx(roc_auc_score(truth.tags > 0, of_bags))
    by_region = roc_auc_score(truth.regions.ravel(), posteriors.reshape(-1, 3), multi_class="ovr")
    assert scores["region_auroc"] == pytest.approx(by_region)


def test_a_class_that_is_neither_true_nor_predicted_has_no_iou():
    table = metrics.confusion(np.array([0, 0, 0, 1, -1]), np.array([0, 1, -3, 1, 2]), 3)
    assert table.tolist() == [[1, 1, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(metrics.overlap_scores(table)["iou"], [1 / 3, 1 / 2, np.nan])
    assert metrics.table_scores(table)["mean_iou"] == pytest.approx(5 / 12)
