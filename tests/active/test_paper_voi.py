"""VG's value of information against refitting with scikit-learn."""

import itertools

import jax
import numpy as np
import pytest
from sklearn.svm import SVC

from miml_jax import kernels
from miml_jax.active import paper_voi
from miml_jax.active.risk import bag_risks
from miml_jax.bags import NO_CLASS, PRESENT, Annotations, unannotated
from miml_jax.msk import learner as msk
from miml_jax.questions import Question, open_questions, with_answer
from tests.toy import blobs

BAGS, TRUTH = blobs(10, 2, noise=1.8)
RISK = np.float32([50, 20, 90])
KERNEL = kernels.RBF(0.03)
GRAM = np.asarray(KERNEL(*[BAGS.features.reshape(20, 6)] * 2), float)
KNOWN = unannotated(BAGS, 3)
for _bag in range(3):
    KNOWN = with_answer(KNOWN, Question("segmentation", _bag), TRUTH.regions[_bag])
    KNOWN = with_answer(KNOWN, Question("tag", _bag + 3), TRUTH.regions[_bag + 3, 0])


@pytest.fixture(scope="module")
def fit():
    return msk.fit_in_full(BAGS, KNOWN, msk.Settings(KERNEL, 3.0, tolerance=1e-5))


@pytest.fixture(scope="module")
def drops(fit):
    everything = paper_voi.Options(0, 0, 0, burn_in=5, samples=300)
    allowed = open_questions(BAGS, KNOWN)
    return paper_voi.risk_drops(fit, BAGS, KNOWN, allowed, jax.random.key(0), RISK, everything)


def refit(fit, new=()):
    """Posteriors `[bag, region, class]` with `new` (weights over all regions, class) examples."""
    singles = len(fit.examples.labels) - len(fit.weights)
    rows = [np.eye(20)[point] for point in fit.examples.points[:singles]]
    rows += [
        np.kron(np.eye(10)[bag], w) for bag, w in zip(fit.examples.bags, fit.weights, strict=True)
    ]
    weights = np.array([*rows, *(row for row, _ in new)])
    classes = np.array([*fit.examples.labels, *(label for _, label in new)])
    wins = np.zeros((20, 3, 3))
    for pair, (a, b) in zip((0, 1, 3), itertools.combinations(range(3), 2), strict=True):
        both = np.isin(classes, (a, b))
        w, machine = weights[both], SVC(kernel="precomputed", tol=1e-8)
        machine.fit(w @ GRAM @ w.T, classes[both] == a, np.asarray(fit.bounds)[classes[both]])
        slope, intercept = (float(part[pair]) for part in fit.machines.sigmoid)
        wins[:, a, b] = 1 / (1 + np.exp(-slope * machine.decision_function(GRAM @ w.T) - intercept))
        wins[:, b, a] = 1 - wins[:, a, b]
    p = np.array([np.linalg.solve(np.diag((r**2).sum(0)) - r * r.T + 1, np.ones(3)) for r in wins])
    return (p / p.sum(axis=1, keepdims=True)).reshape(10, 2, 3)


def total_risk(posteriors, known):
    """Eq. 2 to 5, term by term."""
    total = 0.0
    for p, tags, regions in zip(posteriors, *map(np.asarray, known), strict=True):
        shown = 1 - np.prod(1 - p, axis=0)
        total += np.sum((RISK * (1 - shown))[tags == 1]) + np.sum(
            (RISK * shown * (1 - shown))[tags == 0]
        )
        if (tags == -1).all():
            total += RISK.mean() * (1 - np.prod(1 - shown))
        for row, label in zip(p, regions, strict=True):
            total += (
                RISK[label] * (1 - row[label]) if label >= 0 else np.sum(RISK * row * (1 - row))
            )
    return total


def drop(fit, question, answer, new):
    after = total_risk(refit(fit, new), with_answer(KNOWN, question, answer))
    return total_risk(refit(fit), KNOWN) - after


def test_risk_is_the_sum_of_its_terms(fit):
    posteriors = refit(fit)
    np.testing.assert_allclose(fit.model.posteriors(BAGS.features), posteriors, atol=2e-3)
    known = Annotations(KNOWN.tags.at[9].set(-1), KNOWN.regions)
    got = bag_risks(np.pad(posteriors, ((0, 0), (0, 0), (0, 1))), BAGS.mask, known, RISK).sum()
    assert got == pytest.approx(total_risk(posteriors, known), rel=1e-4)


@pytest.mark.parametrize(("bag", "region"), [(3, 1), (6, 0), (7, 1), (9, 0)])
def test_region_drops_equal_refitting(fit, drops, bag, region):
    question, row = Question("region", bag, region), np.eye(20)[2 * bag + region]
    expected = sum(
        chance * drop(fit, question, label, [(row, label)])
        for label, chance in enumerate(refit(fit)[bag, region])
    )
    assert drops.at(question) == pytest.approx(expected, rel=0.02, abs=0.3)


def tag_drop(fit, bag, normalised=True):
    question, p = Question("tag", bag), refit(fit)[bag]
    shown = (1 - np.prod(1 - p, axis=0)) * (np.asarray(KNOWN.tags[bag]) != PRESENT)
    nothing = np.prod(1 - shown)
    expected = nothing * drop(fit, question, NO_CLASS, [])
    for label, chance in enumerate((1 - nothing) * shown / shown.sum()):
        row = np.kron(np.eye(10)[bag], p[:, label] / (p[:, label].sum() if normalised else 1))
        expected += chance * drop(fit, question, label, [(row, label)])
    return expected


@pytest.mark.parametrize("bag", [3, 4, 5])
def test_tag_drops_equal_refitting(fit, drops, bag):
    assert drops.tag[bag] == pytest.approx(tag_drop(fit, bag), rel=0.02, abs=0.3)


@pytest.mark.slow
def test_the_look_ahead_leaves_a_tags_weights_unnormalised_when_asked(fit):
    options, allowed = paper_voi.Options(0, 0, 0), open_questions(BAGS, KNOWN)
    arguments = BAGS, KNOWN, allowed, jax.random.key(0), RISK, options, (True, False, False)
    found = paper_voi.risk_drops(fit, *arguments, normalised=False).tag[3:6]
    expected = [tag_drop(fit, bag, normalised=False) for bag in (3, 4, 5)]
    assert np.array(found) == pytest.approx(expected, rel=0.02, abs=0.3)
    assert np.array(found) != pytest.approx([tag_drop(fit, bag) for bag in (3, 4, 5)], rel=0.05)


@pytest.mark.parametrize("bag", [6, 8])
def test_segmentation_drops_approach_the_gibbs_chains_exact_mean(fit, drops, bag):
    rows = np.eye(20)[2 * bag : 2 * bag + 2]
    second = np.array([refit(fit, [(rows[0], a)])[bag, 1] for a in range(3)])  # given the first
    first = np.array([refit(fit, [(rows[1], b)])[bag, 0] for b in range(3)])
    joint = np.linalg.matrix_power(second @ first, 200)[0][:, None] * second
    values = np.array(
        [
            drop(fit, Question("segmentation", bag), labels, list(zip(rows, labels, strict=True)))
            for labels in itertools.product(range(3), repeat=2)
        ]
    )
    mean = joint.ravel() @ values
    spread = np.sqrt(joint.ravel() @ (values - mean) ** 2)
    assert drops.segmentation[bag] == pytest.approx(mean, abs=0.25 * spread + 0.3)


@pytest.mark.slow
def test_given_the_truth_a_drop_is_that_of_the_true_answer(fit):
    given = BAGS, KNOWN, open_questions(BAGS, KNOWN), jax.random.key(0), RISK
    found = paper_voi.risk_drops(fit, *given, paper_voi.Options(0, 0, 0, 0, 1), truth=TRUTH)
    rows, labels = np.eye(20)[12:14], np.asarray(TRUTH.regions[6])
    for question, answer, new in (
        (Question("region", 6, 1), labels[1], [(rows[1], labels[1])]),
        (Question("segmentation", 6), labels, list(zip(rows, labels, strict=True))),
    ):
        assert found.at(question) == pytest.approx(drop(fit, question, answer, new), 0.02, 0.5)


def test_without_shortcuts_every_open_question_is_scored(drops):
    for scores, is_open in zip(drops, open_questions(BAGS, KNOWN), strict=True):
        np.testing.assert_array_equal(np.isfinite(scores), is_open)
