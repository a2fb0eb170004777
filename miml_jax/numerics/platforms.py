"""The one place that tells a CPU from an accelerator. Tests take both branches through it."""

from pathlib import Path

import jax


def _platform() -> str:
    return jax.default_backend()


def is_cpu() -> bool:
    return _platform() == "cpu"


def block_size(on_cpu: int) -> int:
    """A size that suits a CPU's cache, or one that keeps an accelerator busy."""
    return on_cpu if is_cpu() else 32 * on_cpu


def has_bfloat16() -> bool:
    """Whether products are quicker in bfloat16. A CPU without its instructions would emulate it."""
    described = Path("/proc/cpuinfo")
    flags = set(described.read_text().split()) if described.exists() else set()
    return not is_cpu() or bool(flags & {"avx512_bf16", "amx_bf16"})
