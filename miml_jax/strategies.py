"""The strategies. Each is `(state, seconds, allowed, key) -> a score for every question`."""

from miml_jax.active.baselines import balanced_margin, herding, margin, miu, random
from miml_jax.active.method import Constants as VoiConstants
from miml_jax.active.oracle import oracle
from miml_jax.active.paper_voi import Options as PaperOptions
from miml_jax.active.paper_voi import paper_voi
from miml_jax.active.voi import unceasing as unceasing_voi
from miml_jax.active.voi import voi

__all__ = [
    "PaperOptions",
    "VoiConstants",
    "balanced_margin",
    "herding",
    "margin",
    "miu",
    "oracle",
    "paper_voi",
    "random",
    "unceasing_voi",
    "voi",
]
