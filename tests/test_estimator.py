import pickle

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC

from miml_jax.errors import InputError
from miml_jax.learners.estimator import BagClassifier

CENTRES = np.array([[3, 0, 0], [0, 3, 0], [0, 0, 3], [0, 0, 0]])  # the last is clutter


def ragged(shown, seed=0, noise=0.4):
    """Bags of 5 to 8 instances that take turns among `shown`, and the instances' classes."""
    random = np.random.default_rng(seed)
    classes = [np.resize(some, random.integers(5, 9)) for some in shown]
    scales = np.array([1, 1e3, 1e-3])
    return [
        (CENTRES[c] + noise * random.normal(size=(len(c), 3))) * scales for c in classes
    ], classes


BINARY = [[0, 3, 3], [3]] * 20, np.array(["yes", "no"] * 20)
THREE = [[0, 3], [1, 3], [2, 3]] * 14, np.array([7, -1, 2] * 14)
SETS = [[0, 1], [1, 2], [0, 2], [0], [1], [2], [3]] * 6
MULTI = SETS, np.array([np.isin(range(3), some) for some in SETS], int)


@pytest.mark.slow
@pytest.mark.parametrize(("shown", "y"), [BINARY, THREE, MULTI])
def test_cross_validates_on_every_kind_of_target(shown, y):
    scores = cross_val_score(BagClassifier(), ragged(shown)[0], y, cv=3, error_score="raise")
    assert scores.mean() > 0.9


@pytest.mark.parametrize(("shown", "y"), [BINARY, THREE])
def test_labels_agree_with_probabilities(shown, y):
    model = BagClassifier().fit(ragged(shown)[0], y)
    new = ragged(shown * 4, seed=1, noise=1.5)[0]  # more than one block
    probabilities = model.predict_proba(new)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assert (model.classes_[probabilities.argmax(axis=1)] == model.predict(new)).all()
    np.testing.assert_allclose(model.predict_proba(new[-1:]), probabilities[-1:], atol=1e-5)


def test_ranks_bags_as_scikit_learn_does_on_the_set_kernel():
    bags, y = ragged(BINARY[0], noise=1.5)[0], BINARY[1]
    flat = np.concatenate(bags)
    standard = [(bag - flat.mean(axis=0)) / flat.std(axis=0) for bag in bags]
    gram = np.array([[rbf_kernel(a, b, gamma=1 / 6).mean() for a in standard] for b in standard])
    c = 10 / (1 - rbf_kernel(np.concatenate(standard), gamma=1 / 6).mean())
    expected = SVC(C=c, kernel="precomputed").fit(gram, y).decision_function(gram)
    no, yes = BagClassifier().fit(bags, y).predict_proba(bags).T
    assert np.corrcoef(np.log(yes / no), expected)[0, 1] > 0.9999


def test_a_rare_label_gets_its_share_of_the_probability():
    bags = ragged([[3]] * 40)[0]
    model = BagClassifier(strength=0.01).fit(bags, np.arange(40) < 6)
    assert 0.05 < model.predict_proba(ragged([[3]] * 40, seed=1)[0])[:, 1].mean() < 0.3


def test_grid_search_finds_the_usable_width():
    search = GridSearchCV(BagClassifier(), {"sharpness": [1e5, 1]}, scoring="neg_log_loss", cv=2)
    assert search.fit(ragged(BINARY[0])[0], BINARY[1]).best_params_ == {"sharpness": 1}


def test_one_versus_rest_wraps_it():
    model = OneVsRestClassifier(BagClassifier()).fit(ragged(SETS)[0], MULTI[1])
    assert model.score(ragged(SETS, seed=1)[0], MULTI[1]) > 0.9


def test_instances_are_named_from_bag_labels_alone():
    model = pickle.loads(pickle.dumps(BagClassifier().fit(ragged(SETS)[0], MULTI[1])))
    new, classes = ragged(SETS, seed=1)
    said, truth = model.predict_instances(new), np.concatenate(classes)
    assert [len(row) for row in said] == [len(bag) for bag in new]
    assert np.mean(np.concatenate(said) == np.where(truth == 3, -1, truth)) > 0.95


def test_the_witness_of_a_positive_bag_is_found():
    model = BagClassifier().fit(ragged(BINARY[0])[0], BINARY[1])
    new, classes = ragged(BINARY[0], seed=1)
    said = np.concatenate(model.predict_instances(new))
    assert np.mean((said == "yes") == (np.concatenate(classes) == 0)) > 0.9


def test_bad_input_names_its_cause():
    bags, y = ragged(BINARY[0])[0], BINARY[1]
    with pytest.raises(NotFittedError):
        BagClassifier().predict(bags)
    for options, given, labels, message in [
        ({}, bags, y[1:], "40 bags, but labels for 39"),
        ({}, bags, np.zeros(40, int), "Every bag has the label 0"),
        ({}, bags, np.linspace(0, 1, 40), "continuous"),
        ({}, np.zeros((40, 3)), y, "a bag is"),
        ({}, [*bags[1:], np.full((1, 3), np.nan)], y, "Bag 39 has a feature that is NaN"),
        ({"kernel": "chi2"}, bags, y, "negative"),
        ({"kernel": "poly"}, bags, y, "kernel is one of"),
        ({"strength": 0}, bags, y, "strength"),
        ({"rounds": -1}, bags, y, "rounds"),
    ]:
        with pytest.raises(InputError, match=message):
            BagClassifier(**options).fit(given, labels)
    with pytest.raises(InputError, match="2 features"):
        BagClassifier().fit(bags, y).predict([np.zeros((4, 2))])


@pytest.mark.slow
@pytest.mark.parametrize("absent", [0, -1])
@pytest.mark.parametrize("columns", [2, 3])
def test_label_matrices_are_scored_as_for_any_classifier(columns, absent):
    bags, y = ragged(MULTI[0])[0], np.where(MULTI[1][:, :columns], 1, absent)
    model = BagClassifier().fit(bags, y)
    assert model.score(bags, y) == 1 and get_scorer("roc_auc")(model, bags, y) == 1
