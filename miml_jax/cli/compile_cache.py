"""Keeps compiled programs between commands, within a size, and drops those that are damaged.

JAX's own limit lists the whole folder at every write, and it never rewrites a damaged entry.
"""

import contextlib
import glob
import os
import re
import warnings
from pathlib import Path
from typing import Any

LIMIT = 2**30  # bytes
_DAMAGED = re.compile(r"Error reading persistent compilation cache entry for '([^'/]+)'")
_show_warning = warnings.showwarning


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


def _drop_if_damaged(message: Warning | str, *details: Any) -> None:
    """JAX names the function alone, so all its entries go."""
    if not (found := _DAMAGED.match(str(message))):
        return _show_warning(message, *details)
    for path in _folder().glob(f"{glob.escape(found[1])}-*"):
        with contextlib.suppress(OSError):
            path.unlink()
    return None


def enable_compile_cache() -> None:
    """Unless the user has chosen a cache already."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        trim(_folder(), LIMIT)
        jax.config.update("jax_compilation_cache_dir", str(_folder()))
        warnings.showwarning = _drop_if_damaged  # type: ignore[assignment]
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
