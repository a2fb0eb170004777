import numpy as np
import pytest

import miml_jax as miml
from miml_jax.bags import ABSENT, PRESENT, UNKNOWN, UNLABELLED, Annotations
from miml_jax.msk.rounds import weighting_helps
from tests.toy import blobs, tags_only

BAGS, TRUTH = blobs(150)


@pytest.mark.parametrize(
    ("weighted", "equal", "helps"), [(3, 1, False), (1, 3, True), (1.1, 1, True)]
)
def test_the_nsk_is_chosen_only_where_it_is_clearly_better_on_unseen_bags(weighted, equal, helps):
    noise = np.random.default_rng(0).normal(size=TRUTH.tags.shape)

    def bag_posteriors(rest, is_weighted):
        is_unseen = rest.tags == UNKNOWN
        assert is_unseen.all(axis=1).sum() == 50
        return np.where(is_unseen, TRUTH.tags + noise * (weighted if is_weighted else equal), 0)

    assert weighting_helps(tags_only(TRUTH), bag_posteriors) == helps


def test_the_choice_gives_the_model_of_those_rounds(monkeypatch):
    bags, truth = blobs(noise=1.5)
    for helps, rounds in ((False, 0), (True, 3)):
        monkeypatch.setattr("miml_jax.msk.learner.weighting_helps", lambda *_, x=helps: np.array(x))
        chosen, fixed = (
            miml.fit(bags, tags_only(truth), "paper-msk", rounds=r) for r in (None, rounds)
        )
        np.testing.assert_allclose(
            *(m.posteriors(bags.features) for m in (chosen, fixed)), atol=0.01
        )


@pytest.mark.parametrize(("count", "helps"), [(1, False), (2, True)])
def test_a_slight_loss_in_ranking_bags_drops_the_weights_only_where_bags_have_one_tag(count, helps):
    tags = np.tile(np.where(np.arange(4) < count, PRESENT, ABSENT).astype(np.int8), (300, 1))

    def bag_posteriors(rest, weighted):
        misranked = weighted & (np.arange(300) % 16 == 0)
        return np.where(misranked[:, None], -tags, tags)

    known = Annotations(tags, np.full((300, 3), UNLABELLED, np.int32))
    assert weighting_helps(known, bag_posteriors) == helps
