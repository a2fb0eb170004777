"""Lists the public names on the manual's API page, for mkdocstrings to describe."""

from typing import Any

import miml_jax


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri != "api.md":
        return markdown
    names = [f"{home}.{name}" for name, home in miml_jax._HOME_OF.items()]
    entries = [f"::: miml_jax.{name}" for name in names]
    entries += [f"::: miml_jax.{name}" for name in ("kernels", "quality", "scores")]
    entries += [f"::: miml_jax.ridge.{name}" for name in ("Settings", "fit", "capacity_for")]
    for module in ("network", "strategies"):
        public = ", ".join(getattr(miml_jax, module).__all__)
        entries.append(f"::: miml_jax.{module}\n    options:\n      members: [{public}]")
    return "\n\n".join([markdown, *entries])
