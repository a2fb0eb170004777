import numpy as np
import pytest
from sklearn.cluster import AffinityPropagation
from sklearn.metrics import f1_score

from miml_jax.bags import NO_ANSWER, NO_CLASS, UNLABELLED
from miml_jax.mtml.affinity import affinity_propagation
from miml_jax.mtml.clusters import Clusters, cluster_similarity, otsu
from miml_jax.mtml.instances import f_scores, settle
from miml_jax.mtml.own_weights import likeness, own_weights
from miml_jax.mtml.pool import Column, InstancePool


@pytest.mark.parametrize(("seed", "real"), [(0, 60), (1, 60), (2, 45)])
def test_affinity_propagation_finds_scikit_learns_clusters(seed, real):
    random = np.random.default_rng(seed)
    points = 3 * random.normal(size=(5, 3))[np.arange(60) % 5] + random.normal(size=(60, 3))
    similarity = -np.sum((points[:, None] - points) ** 2, axis=-1)
    preference = float(np.median(similarity))
    peer = AffinityPropagation(
        damping=0.7, affinity="precomputed", preference=preference, random_state=0
    )
    peer.fit(similarity[:real, :real])
    exemplars, converged = affinity_propagation(similarity, np.arange(60) < real, preference)
    assert converged and (exemplars[real:] == -1).all()
    np.testing.assert_array_equal(exemplars[:real], peer.cluster_centers_indices_[peer.labels_])


def test_duplicates_share_an_exemplar():
    side = np.arange(60) % 2
    similarity = 1.0 * (side == side[:, None])
    exemplars, _ = affinity_propagation(similarity, np.ones(60, bool), 0.5)
    np.testing.assert_array_equal(exemplars, side)


def test_cluster_similarity_is_the_mean_over_pairs():
    gram = np.random.default_rng(0).random((3, 3))
    clusters = Clusters(None, np.array([[0.5, 0.5, 0], [0, 0, 1]]), None)
    assert cluster_similarity(clusters, gram, clusters)[0, 1] == pytest.approx(gram[:2, 2].mean())


def test_otsu_splits_at_the_gap_and_ignores_padding():
    assert otsu(np.array([0.1, 0.75, 0.2, 1.0, 9.0]), np.array([3.0, 1, 2, 1, 0])) == 0.75


def test_the_strongest_claim_wins_but_known_labels_stay_and_no_class_is_left_empty():
    pool = InstancePool(None, None, None, np.array([-1, -1, -1, 1, -1]), None)
    claims = [([0, 1, 2, 3], [0.9, 0.2, 0.5, 1.0]), ([1], [0.3]), ([0, 2], [0.1, 0.4])]
    labels = settle(pool, [Column(*map(np.array, claim)) for claim in claims])
    assert labels.tolist() == [0, 1, 2, 1, UNLABELLED]


def test_f_scores_are_scikit_learns_on_the_known_regions():
    random = np.random.default_rng(0)
    labels = random.choice([UNLABELLED, 0, 1, 2], 99)
    truth = random.choice([NO_CLASS, NO_ANSWER, 0, 1, 2], 99)
    has_truth = truth != NO_ANSWER
    expected = f1_score(truth[has_truth], labels[has_truth], labels=[0, 1, 2], average=None)
    np.testing.assert_allclose(f_scores(labels, truth, 4), [*expected, np.nan])


def test_a_cluster_trusts_the_base_kernel_in_which_it_is_tight():
    between = np.array([[[0.9, 0.1], [0.1, 0.1]], [[0.3, 0.3], [0.3, 0.8]]])
    weights = np.asarray(own_weights(np.array([0.5, 0.5]), between, np.ones(2)))
    np.testing.assert_allclose(weights[0], np.array([0.9 / 0.5, 1]) / 2.8, rtol=1e-5)
    assert weights[1, 1] > weights[1, 0]
    expected = (weights[0] + weights[1]) @ between[:, 0, 1] / 2
    assert likeness(weights, between, weights)[0, 1] == pytest.approx(expected)
