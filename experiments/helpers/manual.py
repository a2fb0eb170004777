"""Fills the manual's tables and draws its plots, from the result files.

A page has `<!-- table NAME -->` and `<!-- end -->` around the table that a script writes as NAME.
The curves that scripts write as NAME become `docs/images/NAME.png`.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from experiments.helpers import plots, records
from experiments.helpers.records import ROOT, Record

FILES, IMAGES = ROOT / "docs/results/files", ROOT / "docs/images"
_BLOCK = re.compile(r"<!-- table (\w+) -->\n.*?<!-- end -->", re.S)


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def published() -> list[Record]:
    return [records.load(path) for path in sorted(FILES.glob("*.json"))]


def _counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'s' * (count != 1)}"


def _method(record: Record) -> str:
    command = " ".join([f"experiments.{record.script}", *record.flags])
    facts = [_counted(len(record.seeds), "seed")] * bool(record.seeds)
    facts += [f"{_counted(record.cores, 'core')} of {record.processor}", f"JAX {record.jax}"]
    return f"`{command}` at {record.commit}: {', '.join(facts)}."


def filled(text: str, given: Iterable[Record]) -> str:
    """Each table is followed by a line on how it was made."""
    by_table = {name: record for record in given for name in record.tables}

    def block(found: re.Match[str]) -> str:
        record = by_table[name := found[1]]
        parts = f"<!-- table {name} -->", records.as_markdown(record.tables[name]), _method(record)
        return "\n\n".join([*parts, "<!-- end -->"])

    return _BLOCK.sub(block, text)


def outdated_plots(given: Iterable[Record]) -> dict[Path, list[plots.Curve]]:
    """A plot carries a digest of its curves, as its pixels differ with matplotlib's version."""
    found = dict[Path, list[plots.Curve]]()
    for name, curves in (plot for record in given for plot in record.plots.items()):
        found.setdefault(IMAGES / f"{name}.png", []).extend(curves)

    def shows(path: Path, curves: list[plots.Curve]) -> bool:
        with Image.open(path) as image:
            return image.info.get("Source") == plots.digest(curves)

    return {path: own for path, own in found.items() if not (path.exists() and shows(path, own))}


def fill_pages() -> None:
    for path, curves in outdated_plots(given := published()).items():
        plots.figure_of(curves).savefig(path, dpi=100, metadata={"Source": plots.digest(curves)})
    for page in pages():
        page.write_text(filled(page.read_text("utf-8"), given), "utf-8")
