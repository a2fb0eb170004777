"""What the published models have in common: their files, and how they take an image."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from miml_jax.errors import InputError

FILES = ("config.json", "model.safetensors")
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)  # ImageNet's


def fetch(model: str, advice: str, revision: str | None = None) -> Path:
    """The folder of a `model`'s files. The `advice` says how to use a copy of them instead."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def path_of(file: str) -> str:
        cached = try_to_load_from_cache(model, file, revision=revision)
        return (
            cached if isinstance(cached, str) else hf_hub_download(model, file, revision=revision)
        )

    try:
        return Path([path_of(file) for file in FILES][-1]).parent
    except Exception as error:  # the hub's client raises those of its HTTP library, which varies
        raise InputError(
            f"{model} could not be fetched from Hugging Face ({type(error).__name__}). "
            f"Connect once; or copy its {' and '.join(FILES)} to a folder and {advice}."
        ) from error


def cubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """The weights of PyTorch's bicubic resize, whose kernel is not Pillow's or JAX's."""
    a = -0.75
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    values = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))
    weights = np.zeros((new, old), np.float32)
    np.add.at(weights, (np.arange(new)[:, None], taps.clip(0, old - 1).astype(int)), values)
    return weights
