"""The one place that tells a CPU from an accelerator. Tests take both branches through it."""

import jax


def _platform() -> str:
    return jax.default_backend()


def is_cpu() -> bool:
    return _platform() == "cpu"


def block_size(on_cpu: int) -> int:
    """A size that suits a CPU's cache, or one that keeps an accelerator busy."""
    return on_cpu if is_cpu() else 64 * on_cpu
