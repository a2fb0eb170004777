import huggingface_hub
import numpy as np
import pytest

from miml_jax.errors import InputError
from miml_jax.sources.image_files import ImageFile
from miml_jax.sources.suggestions import Suggester, View, view_around
from miml_jax.vision.backbones import sam

# What transformers' Sam2Model gives for the image below: the three masks' qualities, and their
# logits at three places. The first click is in the disc, and the second excludes a place outside.
QUALITIES = [0.8527, 0.8745, 0.9906], [0.959, 0.8966, 0.9923]
LOGITS = (
    [[1.321, 1.717, -0.608], [2.466, 2.324, -12.864], [12.119, 12.582, -14.565]],
    [[2.148, 2.248, -1.053], [4.247, 2.627, -13.429], [11.633, 9.952, -15.377]],
)


def test_masks_match_the_reference_and_the_first_suggestion_is_the_disc(monkeypatch):
    if not isinstance(huggingface_hub.try_to_load_from_cache(sam.MODEL, "model.safetensors"), str):
        pytest.skip("needs SAM's weights: ask the page for one suggested outline, with a network")
    monkeypatch.setattr(sam, "has_bfloat16", lambda: False)
    y, x = np.mgrid[:1024, :1024]
    image = np.stack([x * 3 % 256 // 2, y // 8, (x // 90 + y // 70) % 2 * 90], -1).astype(np.uint8)
    image[disc := (y - 400) ** 2 + (x - 600) ** 2 < 150**2] = 240, 200, 40
    suggester, file = Suggester(lambda *_: image), ImageFile(None, "", (1024, 1024))
    clicks = np.array([(400, 600), (900, 100)])
    first, *others = suggester.outlines(file, clicks[:1], np.array([True]))
    assert len(others) == 2 and np.mean(first.pixels == disc[first.box()]) > 0.98
    assert first.pixels.sum() == pytest.approx(disc.sum(), rel=0.02)
    encoded, shares = suggester._encoded(file, View(0, 0, 1024, 1024)), (clicks + 0.5) / 1024
    for second, qualities, logits in zip(
        (sam.NO_CLICK, sam.EXCLUDES), QUALITIES, LOGITS, strict=True
    ):
        meanings = np.array([sam.INCLUDES, second, *[sam.NO_CLICK] * 13])
        found = sam.decode(
            suggester.load(), encoded, np.resize(np.float32(shares), (15, 2)), meanings
        )
        np.testing.assert_allclose(found.qualities[1:], qualities, atol=2e-3)
        np.testing.assert_allclose(
            found.logits[1:, [100, 64, 200], [150, 150, 30]], logits, atol=0.03
        )


def test_a_view_holds_its_click_away_from_its_edges_and_a_small_image_whole():
    assert view_around(np.array([5, 190]), (120, 200)) == (0, 0, 120, 200)
    for place in np.random.default_rng(0).integers(300, 2700, (50, 2)):
        view = view_around(place, (3000, 4000))
        assert view[2:] == (1024, 1024) and (abs(place - view[:2] - 512) <= 256).all()


def test_a_folder_without_weights_is_named(tmp_path):
    with pytest.raises(InputError, match=r"does not hold the config\.json and model\.safetensors"):
        sam.load_weights(tmp_path)
