"""The flags that say how pixels are described, which all commands that learn from images share."""

from collections.abc import Iterable

from absl import flags

from miml_jax.errors import InputError
from miml_jax.sources.backbones import BACKBONES

NAMES = ("features", "weights", "scale", "cache")


def define_describing(values: flags.FlagValues, cache: str) -> None:
    """`cache` says where features are kept by default."""
    backbones = f"{', '.join(BACKBONES)}, or your own as module:function"
    flags.DEFINE_string("features", None, f"The backbone: {backbones}. Default: dinov2.", values)
    flags.DEFINE_string("weights", None, "Folder with DINOv2's files, if no download.", values)
    flags.DEFINE_float(
        "scale",
        None,
        "How much images are enlarged for the backbone. Default, or 0: by each image's size.",
        flag_values=values,
    )
    flags.register_validator(
        "scale", lambda x: not x or 0.02 <= x <= 8, "It must lie between 0.02 and 8.", values
    )
    flags.DEFINE_string(
        "cache", None, f"Folder for the images' features. Default: {cache}.", values
    )


def refuse(values: flags.FlagValues, names: Iterable[str], owner: str) -> None:
    """Flags that would be ignored are an error."""
    for name in names:
        if values[name].present:
            raise InputError(f"--{name} goes with {owner}.")
