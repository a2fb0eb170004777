import huggingface_hub
import jax
import numpy as np
import pytest

from miml_jax.errors import InputError
from miml_jax.vision.backbones import dinov2

# What transformers' Dinov2Model gives for three patches of the image below.
REFERENCE = [
    [2.0785, -2.2624, -0.9242, -1.8105],
    [-0.5577, 1.539, -1.639, -4.8574],
    [-0.3424, 0.8076, 0.2038, -2.5592],
]


def test_tokens_match_the_reference_and_compile_once():
    weights = huggingface_hub.try_to_load_from_cache(dinov2.MODELS["dinov2"], "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip("needs DINOv2's weights: run miml prepare once, with a network")
    transformer = dinov2.load_transformer(half=False)
    y, x = np.mgrid[:238, :364]
    image = np.stack([x * 7 % 256, y * 5 % 256, (x // 40 + y // 30) % 2 * 255], -1)
    tokens = dinov2.patch_tokens(transformer, image.astype(np.uint8))
    np.testing.assert_allclose(tokens[[0, 8, 16], [0, 11, 25], :4], REFERENCE, atol=2e-3)
    halved = dinov2.patch_tokens(dinov2.load_transformer(half=True), image.astype(np.uint8))
    lengths = np.linalg.norm(halved, axis=-1) * np.linalg.norm(tokens, axis=-1)
    assert 0.999 < np.mean(np.sum(halved * tokens, axis=-1) / lengths) < 1
    for _ in jax.local_devices():  # they take turns, and each has its own program
        dinov2.patch_tokens(transformer, image.astype(np.uint8))
    compiled = dinov2.layers.layer._cache_size()
    assert dinov2.patch_tokens(transformer, np.zeros((900, 8, 3), np.uint8)).shape == (111, 4, 384)
    assert dinov2.layers.layer._cache_size() == compiled


def test_offline_the_message_says_how_to_go_on(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"--weights FOLDER.*--features textons"):
        dinov2.load_transformer()


def test_a_folder_without_weights_is_named(tmp_path):
    with pytest.raises(InputError, match=r"does not hold the config\.json and model\.safetensors"):
        dinov2.load_transformer(tmp_path)
