"""Keeps compiled programs between commands, within a size.

JAX's own limit lists the whole folder at every write.
"""

import contextlib
import os
import warnings
from pathlib import Path

LIMIT = 2**30  # bytes


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "miml-jax", "compiled")


def trim(folder: Path, limit: int) -> None:
    """Removes the entries that were used longest ago."""
    with contextlib.suppress(OSError):  # another command may be at it too
        entries = [(path.stat(), path) for path in folder.iterdir()]
        total = 0
        for status, path in sorted(entries, key=lambda one: -max(one[0].st_atime, one[0].st_mtime)):
            if (total := total + status.st_size) > limit:
                path.unlink()


def enable_compile_cache() -> None:
    """Unless the user has chosen a cache already."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        trim(_folder(), LIMIT)
        jax.config.update("jax_compilation_cache_dir", str(_folder()))
        # A damaged entry only means that its program is compiled again.
        warnings.filterwarnings("ignore", "Error reading persistent compilation cache entry")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def compile_quickly() -> None:
    """XLA's older emitters, which JAX 0.11 drops, compile sooner, and their code is as quick."""
    import jax

    given = os.environ.get("XLA_FLAGS", "")
    if jax.__version_info__ < (0, 11) and "fusion_emitters" not in given:
        os.environ["XLA_FLAGS"] = f"--xla_cpu_use_fusion_emitters=false {given}"
