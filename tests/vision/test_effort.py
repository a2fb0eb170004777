import numpy as np
import pytest
from PIL import Image

from miml_jax.sources.regions import effort


def blocks(count, size=96):
    colours = np.random.default_rng(0).integers(0, 256, (count, count, 3), np.uint8)
    return colours.repeat(size // count, 0).repeat(size // count, 1)


def test_clutter_has_more_edges_and_less_uniform_colour():
    plain, busy = effort.paper_features(blocks(2)), effort.paper_features(blocks(12))
    assert busy["edge_density"][0] > 3 * plain["edge_density"][0] > 0
    assert busy["colour_uniformity"][0] < plain["colour_uniformity"][0] / 2


def test_stripes_fill_one_orientation():
    stripes = np.repeat(blocks(12)[:1], 96, axis=0)
    across, down = (effort.paper_features(x)["hog"] for x in (stripes, stripes.swapaxes(0, 1)))
    assert across[0] + across[8] == pytest.approx(1 / 3)
    assert down[4] == pytest.approx(1 / 3)


@pytest.mark.parametrize("shape", [(1, 1), (32, 32), (8, 2000)])
def test_any_image_gives_histograms_of_the_same_lengths(shape):
    parts = effort.paper_features(np.full((*shape, 3), 255, np.uint8))
    assert [len(part) for part in parts.values()] == [189, 32, 21, 96]
    assert all((part >= 0).all() and np.isfinite(part).all() for part in parts.values())


def test_token_edges_count_changes_between_neighbours():
    tokens = np.zeros((4, 4, 2))
    tokens[:, :2, 0] = tokens[:, 2:, 1] = 3
    parts = effort.token_features(tokens)
    np.testing.assert_allclose(parts["dinov2_edges"][[0, -1]], [20 / 24, 4 / 24])
    np.testing.assert_allclose(parts["dinov2"], [0.5**0.5] * 2, rtol=1e-6)


def test_the_cache_follows_content_and_a_broken_file_is_named(tmp_path, monkeypatch, caplog):
    Image.fromarray(blocks(4)).save(tmp_path / "a.png")
    (tmp_path / "bad.png").write_bytes(b"no picture")
    first = effort.effort_features(tmp_path, ["bad.png", "a.png"], "paper", cache=tmp_path / "kept")
    assert first.readable.tolist() == [False, True]
    assert "bad.png" in caplog.text
    (tmp_path / "a.png").rename(tmp_path / "b.png")
    monkeypatch.delattr(effort, "paper_features")
    again = effort.effort_features(tmp_path, ["b.png"], "paper", cache=tmp_path / "kept")
    np.testing.assert_array_equal(again.features[0], first.features[1])
    assert again.groups == first.groups
